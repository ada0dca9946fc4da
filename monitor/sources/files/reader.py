"""Detection of the format of each record in a file."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from monitor.domain.errors import MonitorError
from monitor.sources.files import json_records
from monitor.sources.files.conversations import Conversation, ConversationParser
from monitor.sources.files.csv_records import (
    MAX_HEADER_LINE_NUMBER,
    find_csv_header,
    iter_csv_records,
)
from monitor.sources.files.fields import FieldMap, normalize_name
from monitor.sources.files.records import InvalidRecord, Record, format_location
from monitor.sources.files.rows import RowGrouper, is_row
from monitor.sources.langsmith.exports import is_langsmith_run
from monitor.text_files import open_text_file

type TraceFormat = Literal["otlp", "langsmith"]
#: Receives a record of a trace file. Raises `ValueError` if it is invalid.
type TraceRecordHandler = Callable[[TraceFormat, dict[str, Any]], None]
type _RecordFormat = TraceFormat | Literal["conversation", "row"]

_OTLP_KEYS = ("resourceSpans", "resourceLogs", "resourceMetrics")
_MAX_WRAPPER_DEPTH = 3
_MAX_LISTED_KEYS = 12
_MAX_KEY_LENGTH = 30
_KNOWN_FORMATS = (
    'Expected conversations such as {"id": "t1", "messages": [...]}, ShareGPT, OTLP JSON, '
    "LangSmith runs, or a message per row as CSV or JSON Lines. Map other field names with "
    "--column, as in --column id=Case --column role=Party --column content=Said."
)


def read_conversations(
    path: Path,
    now: float,
    field_map: FieldMap | None = None,
    on_trace_record: TraceRecordHandler | None = None,
) -> Iterator[Conversation | InvalidRecord]:
    """Yield each conversation of `path`. One without timestamps is dated `now`.

    Spans and runs go to `on_trace_record`, and are invalid without it. Raises `MonitorError` if
    the file as a whole cannot be read, or has no record in a known format.
    """
    field_map = field_map or FieldMap()
    parser = ConversationParser(field_map, now)
    row_grouper = RowGrouper(path, field_map, parser)
    is_empty = True
    for record, record_format in _iter_classified_records(path, field_map):
        is_empty = False
        try:
            # A row that lacks a field invalidates its conversation, which would be incomplete.
            if record_format == "row" or (not record_format and row_grouper.has_id(record.value)):
                row_grouper.add_row(record)
            elif record.error_message:
                raise ValueError(record.error_message)
            elif record_format == "otlp" or record_format == "langsmith":
                if not on_trace_record:
                    raise ValueError("expected a conversation; only `monitor score` reads traces")
                on_trace_record(record_format, record.value)
            else:
                conversation = parser.parse_record(record.value)
                conversation.location = format_location(path, record.position, record.position_unit)
                yield conversation
        except ValueError as error:
            yield InvalidRecord(path, record.position, str(error), record.position_unit)
    yield from row_grouper.iter_conversations()
    if is_empty:
        yield InvalidRecord(path, 1, "the file contains no conversations")


def _iter_classified_records(
    path: Path, field_map: FieldMap
) -> Iterator[tuple[Record, _RecordFormat | None]]:
    """Yield each record with its format, once any record has a known one."""
    unknown_records: list[Record] | None = []
    for outer_record in _iter_records(path, field_map):
        for record in _unwrap_record(outer_record, field_map):
            record_format = _classify_record(record.value, field_map)
            if unknown_records is not None:
                if record_format is None:
                    unknown_records.append(record)
                    continue
                yield from ((unknown_record, None) for unknown_record in unknown_records)
                unknown_records = None
                if record_format in ("conversation", "row"):
                    _check_mapped_columns(path, record.value, field_map)
            yield record, record_format
    if unknown_records:
        first_record = unknown_records[0]
        detail = first_record.error_message or "not an object"
        if isinstance(first_record.value, dict):
            detail = f"a record with the fields {_format_keys(list(first_record.value))}"
        raise MonitorError(
            f"{path} is in no known format: {first_record.position_unit} {first_record.position} "
            f"is {detail}. {_KNOWN_FORMATS}"
        )


def _check_mapped_columns(path: Path, record: dict[str, Any], field_map: FieldMap) -> None:
    """Raise `MonitorError` if the first `record` lacks a field that `--column` names."""
    keys = list(record)
    if isinstance(items := field_map.find_message_list(record), list):
        keys += [key for item in items if isinstance(item, dict) for key in item]
    names = set(map(normalize_name, keys))
    for field, name in field_map.columns.items():
        if name and normalize_name(name) not in names:
            raise MonitorError(
                f"{path} has no field {name!r}, which --column {field}= names. "
                f"Its fields are {_format_keys(list(dict.fromkeys(keys)))}."
            )


def _format_keys(keys: Sequence[str]) -> str:
    return ", ".join(repr(key[:_MAX_KEY_LENGTH]) for key in keys[:_MAX_LISTED_KEYS]) or "(none)"


def _iter_records(path: Path, field_map: FieldMap) -> Iterator[Record]:
    def rank_header(names: Sequence[str]) -> tuple[bool, int]:
        fields = field_map.find_keys(names)
        is_complete = is_row(field_map, names) or "messages" in fields
        # An incomplete match does not count: a data cell such as `bot` is also a field name.
        return is_complete, len(names) + (len(fields) if is_complete else 0)

    with open_text_file(path) as file:
        lines = iter(lambda: file.readline(json_records.MAX_JSON_CHARACTERS), "")
        head = ""
        for line in lines:
            head += line
            if line.strip():
                break
        if not head.lstrip().startswith(("{", "[")):
            head += "".join(islice(lines, MAX_HEADER_LINE_NUMBER))
            header = find_csv_header(head, rank_header)
            # A comment or a broken line may precede JSON.
            has_json_line = "\n{" in head or "\n[" in head
            if header and (not has_json_line or is_row(field_map, header.names)):
                yield from iter_csv_records(head, file, header)
                return
        while head and not head.endswith("\n") and (rest := next(lines, "")):
            head += rest[-1]  # The line is too long, and only its end must be found.
        yield from json_records.iter_json_records(head, file, path)


def _classify_record(value: Any, field_map: FieldMap) -> _RecordFormat | None:
    if not isinstance(value, dict):
        return None
    if any(key in value for key in _OTLP_KEYS):
        return "otlp"
    if "messages" not in value and is_langsmith_run(value):
        return "langsmith"
    if field_map.find_message_list(value) is not None:
        return "conversation"
    return "row" if is_row(field_map, value) else None


def _unwrap_record(record: Record, field_map: FieldMap) -> Iterator[Record]:
    """Yield the items of a list such as `{"conversations": [...]}`, or else `record` itself."""
    items = _find_wrapped_list(record.value, field_map, _MAX_WRAPPER_DEPTH)
    if items is None:
        yield record
    else:
        yield from (Record(position, "item", item) for position, item in enumerate(items, 1))


def _find_wrapped_list(value: Any, field_map: FieldMap, max_depth: int) -> list[Any] | None:
    record_format = _classify_record(value, field_map)
    if not (max_depth and isinstance(value, dict)) or record_format not in (None, "conversation"):
        return None
    for child in [field_map.find_message_list(value)] if record_format else value.values():
        if isinstance(child, dict):
            if items := _find_wrapped_list(child, field_map, max_depth - 1):
                return items
        elif isinstance(child, list) and child:
            formats = {_classify_record(item, field_map) for item in child[:2]} - {None}
            if formats - {"row"} or (formats and _has_many_conversations(child, field_map)):
                return child
            if formats and record_format is None:
                return child
    return None


def _has_many_conversations(rows: list[Any], field_map: FieldMap) -> bool:
    """Distinguish the rows of several conversations from the messages of one."""
    keys = field_map.find_keys(rows[0]).get("id") if isinstance(rows[0], dict) else None
    if not keys or normalize_name(keys[0]) == "id":
        return False
    return any(isinstance(row, dict) and row.get(keys[0]) != rows[0][keys[0]] for row in rows)
