"""Splitting a file into records: JSON Lines, one JSON array, or indented JSON objects."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import msgspec
from msgspec import Raw

from monitor.domain import json
from monitor.domain.errors import MonitorError
from monitor.sources.files.records import PositionUnit, Record

#: The maximum length of a line, or of an array, which is held in memory as a whole.
MAX_JSON_CHARACTERS = 128_000_000

_SIZE_LIMIT_MESSAGE = (
    "a single JSON value exceeds 128 MB; write one conversation per line, as jq -c '.[]' does"
)

_INDENTED_OBJECT_BOUNDARY = re.compile(r"(?<=\n})\s*\n(?={)")


def iter_json_records(head: str, file: TextIO, path: Path) -> Iterator[Record]:
    """Yield the records of `file`, of which `head`, up to the end of a line, is already read.

    Raises `MonitorError`, which names `path`, if the file is an invalid or oversized array.
    """
    first_line = head.strip().partition("\n")[0].strip()
    is_complete_object = first_line.startswith("{") and first_line.endswith("}")
    if first_line.startswith(("[", "{")) and not is_complete_object:
        head += file.read(MAX_JSON_CHARACTERS)
        head += file.readline(MAX_JSON_CHARACTERS)
        is_document = first_line == "{" or (first_line[0] == "[" and first_line[-1] != "]")
        try:
            items = _split_document(head.strip())
        except ValueError as error:
            if is_document:
                raise MonitorError(f"{path}: {error}") from None
        else:
            for position, item in enumerate(items, 1):
                yield _decode_record(position, "item", bytes(item))
            return
    line_number = 0
    for source in (io.StringIO(head), file):
        for line in _iter_lines(source):
            line_number += 1
            if line is None:
                yield Record(line_number, "line", None, _SIZE_LIMIT_MESSAGE)
            elif line:
                yield _decode_record(line_number, "line", line.encode())


def _decode_record(position: int, unit: PositionUnit, data: bytes) -> Record:
    try:
        return Record(position, unit, json.decode_json(data))
    except ValueError as error:
        return Record(position, unit, None, f"not valid JSON ({error})")


def _iter_lines(file: TextIO) -> Iterator[str | None]:
    """Yield each stripped line, or None if the line is too long."""
    while line := file.readline(MAX_JSON_CHARACTERS):
        if len(line) >= MAX_JSON_CHARACTERS and not line.endswith("\n"):
            yield None
            _skip_rest_of_line(file)
        else:
            yield line.strip()


def _skip_rest_of_line(file: TextIO) -> None:
    while chunk := file.readline(MAX_JSON_CHARACTERS):
        if chunk.endswith("\n"):
            return


def _split_document(text: str) -> list[Raw]:
    """Return the items of an array, or each indented object. Raises `ValueError`."""
    if len(text) > MAX_JSON_CHARACTERS:
        raise ValueError(_SIZE_LIMIT_MESSAGE)
    if text.startswith("{"):
        text = f"[{_INDENTED_OBJECT_BOUNDARY.sub(',', text)}]"
    try:
        return msgspec.json.decode(json.sanitize_json(text.encode()), type=list[Raw])
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"the file is not valid JSON ({error}). "
            "Expected one array of conversations, or one conversation per line."
        ) from None
