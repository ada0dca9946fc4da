"""Grouping of rows, each with one message or one exchange, into conversations."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from monitor.domain.conversation import parse_thread_id
from monitor.sources.files.conversations import Conversation, ConversationParser, decode_json_cell
from monitor.sources.files.fields import FieldMap, normalize_name
from monitor.sources.files.records import InvalidRecord, Record, format_location
from monitor.transcripts.message_formats import has_content, to_text

#: Columns that describe one message, even if they have the same value in every row.
_MESSAGE_COLUMNS = frozenset(
    {"", "messageid", "name", "toolcalls", "toolcallid", "parts", "metadata", "labels"}
)


def is_row(field_map: FieldMap, keys: Collection[str]) -> bool:
    """Return whether a record with `keys` is one message, or one request with its reply."""
    fields = field_map.find_keys(keys)
    return _is_exchange(field_map, keys) or (
        "role" in fields and ("content" in fields or "parts" in keys or "tool_calls" in keys)
    )


def _is_exchange(field_map: FieldMap, keys: Collection[str]) -> bool:
    fields = field_map.find_keys(keys)
    is_message = "role" in fields and "content" in fields and "request" not in field_map.columns
    return "request" in fields and "reply" in fields and not is_message


class RowGrouper:
    """Collects the rows of one file. The rows of a conversation need not be adjacent."""

    def __init__(self, path: Path, field_map: FieldMap, parser: ConversationParser) -> None:
        self._path = path
        self._field_map = field_map
        self._parser = parser
        self._rows_by_id = defaultdict[str, list[Record]](list)
        self._rows_without_id: list[Record] = []

    def has_id(self, value: Any) -> bool:
        """Return whether `value` has a conversation id, and is not a whole conversation."""
        fields = self._field_map.find_keys(value) if isinstance(value, dict) else {}
        return "id" in fields and ("role" in fields or "content" in fields)

    def add_row(self, row: Record) -> None:
        # A row whose conversation id is blank must not be grouped by its message id.
        keys = self._field_map.find_keys(row.value).get("id", ())
        thread_id = parse_thread_id(to_text(row.value[keys[0]]).strip()) if keys else None
        (self._rows_by_id[thread_id] if thread_id else self._rows_without_id).append(row)

    def iter_conversations(self) -> Iterator[Conversation | InvalidRecord]:
        """Yield each conversation, or one error for it if any of its rows is invalid."""
        groups = list(self._rows_by_id.values())
        if self._has_only_message_ids():
            self._rows_without_id += [rows[0] for rows in groups]
            groups = []
        orphans = []
        for row in self._rows_without_id:
            has_id_column = "id" in self._field_map.find_keys(row.value)
            if _is_exchange(self._field_map, row.value) and not has_id_column:
                groups.append([row])
            else:
                orphans.append(row)
        if orphans:
            yield self._build_error(
                orphans[0],
                f"{len(orphans):,} of the rows, starting with this one, have no conversation id; "
                "fill it in, or name its column with --column id=NAME",
            )
        for rows in groups:
            yield self._build_conversation(rows)

    def _has_only_message_ids(self) -> bool:
        """Return whether the only id column is `id`, and differs in every row."""
        return (
            len(self._rows_by_id) > 1
            and "id" not in self._field_map.columns
            and all(
                len(rows) == 1
                and not _is_exchange(self._field_map, rows[0].value)
                and normalize_name(self._field_map.find_keys(rows[0].value)["id"][0]) == "id"
                for rows in self._rows_by_id.values()
            )
        )

    def _build_conversation(self, rows: list[Record]) -> Conversation | InvalidRecord:
        first_row = rows[0]
        if invalid_row := next((row for row in rows if row.error_message), None):
            return self._build_error(invalid_row, invalid_row.error_message)
        rows = self._sort_by_index(rows)
        items = [(item, row.position) for row in rows for item in self._list_messages(row.value)]
        id_keys = self._field_map.find_keys(first_row.value).get("id")
        fields = {
            "id": first_row.value[id_keys[0]] if id_keys else None,
            "metadata": self._collect_metadata(rows),
            "labels": self._field_map.read_conversation(first_row.value)["labels"]
            if isinstance(first_row.value.get("labels"), dict)
            else None,
        }
        try:
            conversation = self._parser.build_conversation(
                fields, [item for item, _ in items], [position for _, position in items]
            )
        except ValueError as error:
            return self._build_error(first_row, str(error))
        if not any(map(has_content, conversation.messages)):
            return self._build_error(first_row, "every message of the conversation is empty")
        conversation.location = format_location(
            self._path, first_row.position, first_row.position_unit
        )
        return conversation

    def _sort_by_index(self, rows: list[Record]) -> list[Record]:
        """Order `rows` by their index column, if each has a number in it."""
        try:
            return sorted(
                rows, key=lambda row: float(self._field_map.get_value(row.value, "index"))
            )
        except TypeError, ValueError, OverflowError:
            return rows

    def _list_messages(self, row: dict[str, Any]) -> list[dict[str, Any]]:
        if not _is_exchange(self._field_map, row):
            return [
                {
                    key: decode_json_cell(value) if normalize_name(key) == "toolcalls" else value
                    for key, value in row.items()
                    # It may be the conversation's id, and equal message ids mean equal messages.
                    if normalize_name(key) != "id"
                }
            ]
        times = {key: row[key] for key in self._field_map.find_keys(row).get("timestamp", ())}
        return [
            {"role": role, "content": content, **times}
            for role, field in (("user", "request"), ("assistant", "reply"))
            if (content := self._field_map.get_value(row, field)) is not None
        ]

    def _collect_metadata(self, rows: list[Record]) -> dict[str, Any]:
        """Return the other columns that have one value in all of `rows`, apart from blanks."""
        metadata: dict[str, Any] = {}
        varying_keys = set()
        for row in rows:
            keys_by_field = self._field_map.find_keys(row.value)
            is_exchange = _is_exchange(self._field_map, row.value)
            field_keys = {
                key
                for field, keys in keys_by_field.items()
                if is_exchange or field not in ("request", "reply")
                for key in (keys[:1] if field == "id" else keys)
            }
            values = {
                key: value
                for key, value in row.value.items()
                if key not in field_keys and normalize_name(key) not in _MESSAGE_COLUMNS
            }
            if isinstance(fields := decode_json_cell(row.value.get("metadata")), dict):
                values |= fields
            for key, value in values.items():
                if value not in (None, "") and metadata.setdefault(key, value) != value:
                    varying_keys.add(key)
        return {key: value for key, value in metadata.items() if key not in varying_keys}

    def _build_error(self, row: Record, message: str) -> InvalidRecord:
        return InvalidRecord(self._path, row.position, message, row.position_unit)
