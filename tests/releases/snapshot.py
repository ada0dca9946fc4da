"""Compares values with the JSON files in snapshots/. `UPDATE_SNAPSHOTS=1` rewrites the files."""

import json
import os
from pathlib import Path

SNAPSHOT_DIRECTORY = Path(__file__).parent / "snapshots"
MAX_INLINE_LENGTH = 400


def format_json(value, depth=0):
    """Serialize `value`, with each container of up to MAX_INLINE_LENGTH characters on one line."""
    inline = json.dumps(value, ensure_ascii=False)
    if len(inline) <= MAX_INLINE_LENGTH or not isinstance(value, dict | list):
        return inline
    if isinstance(value, dict):
        brackets = "{}"
        items = [f"{json.dumps(key)}: {format_json(value[key], depth + 1)}" for key in value]
    else:
        brackets = "[]"
        items = [format_json(item, depth + 1) for item in value]
    indent = " " * depth
    body = ",\n".join(f"{indent} {item}" for item in items)
    return f"{brackets[0]}\n{body}\n{indent}{brackets[1]}"


def normalize_json(value):
    """Sort keys, and round floats to 9 decimals, because the last digits vary by platform."""
    text = json.dumps(value, sort_keys=True, default=str)
    return json.loads(text, parse_float=lambda number: round(float(number), 9))


def assert_matches_snapshot(name, value):
    path = SNAPSHOT_DIRECTORY / f"{name}.json"
    actual = format_json(normalize_json(value)) + "\n"
    if os.environ.get("UPDATE_SNAPSHOTS") == "1":
        path.write_text(actual, encoding="utf-8")
    assert actual.split("\n") == path.read_text(encoding="utf-8").split("\n"), (
        f"The output differs from {path.name}. "
        "If the format change is intended, run this test with UPDATE_SNAPSHOTS=1."
    )
