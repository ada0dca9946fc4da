"""Serialization of sessions as JSON Lines and CSV, in UTF-8."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from monitor.domain.json import encode_json
from monitor.domain.project import Project
from monitor.sessions.records import SessionRecord, serialize_session

#: The CSV columns before and after the signal columns.
_LEADING_COLUMNS = (
    "project",
    "thread_id",
    "started_at",
    "ended_at",
    "state",
    "reason",
    "revision",
    "handed_off",
    "sample_probability",
    "judge_version",
)
_TRAILING_COLUMNS = (
    "reasoning",
    "metadata",
    "messages",
    "tools",
    "failed_tools",
    "agent_input_tokens",
    "agent_output_tokens",
    "agent_cost_usd",
    "reply_seconds",
    "topic_id",
    "topic_name",
)
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def serialize_sessions_jsonl(records: Iterable[SessionRecord]) -> Iterator[bytes]:
    """Yield one line of JSON per record."""
    for record in records:
        yield msgspec.json.encode(serialize_session(record)) + b"\n"


def serialize_sessions_csv(
    projects: Sequence[Project], records: Iterable[SessionRecord]
) -> Iterator[bytes]:
    """Yield a header with a column for each signal of `projects`, then one row per record."""
    signal_names = dict.fromkeys(name for project in projects for name in project.signals)
    signal_names.pop("handed_off", None)  # It is one of the leading columns.
    yield serialize_csv_row([*_LEADING_COLUMNS, *signal_names, *_TRAILING_COLUMNS])
    for record in records:
        fields = serialize_session(record)
        signals = fields["signals"] or {}
        fields |= {f"agent_{name}": value for name, value in (fields["agent_usage"] or {}).items()}
        fields |= {f"topic_{name}": value for name, value in (fields["topic"] or {}).items()}
        yield serialize_csv_row(
            [
                *(fields[name] for name in _LEADING_COLUMNS),
                *(signals.get(name) for name in signal_names),
                *(fields.get(name) for name in _TRAILING_COLUMNS),
            ]
        )


def serialize_csv_row(values: Iterable[object]) -> bytes:
    """Return one CSV row. Containers and booleans are written as JSON."""
    buffer = io.StringIO()
    csv.writer(buffer).writerow(map(_format_cell, values))
    return buffer.getvalue().encode()


def _format_cell(value: object) -> object:
    if isinstance(value, dict | list | bool):
        return encode_json(value)
    # The apostrophe keeps a spreadsheet from evaluating the text as a formula.
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return value
