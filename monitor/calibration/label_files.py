"""Label file formats: JSON Lines, and CSV with a column for each signal."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from monitor.calibration.core.labels import MAX_QUOTED_NAME_LENGTH, InvalidLabelError
from monitor.domain import json
from monitor.domain.errors import MonitorError
from monitor.domain.signals import normalize_name
from monitor.sources.files import InvalidRecord, parse_timestamp
from monitor.text_files import read_text_file

#: The fields of a row other than its answers.
LABEL_METADATA_FIELDS = (
    "project",
    "thread_id",
    "started_at",
    "revision",
    "transcript",
    "labeller",
    "labelled_at",
    "note",
    "drawn",
    "draw",
    "export_state",
)
ANSWERS_KEY = "labels"
#: About 100,000 exported labels.
MAX_LABEL_FILE_BYTES = 64_000_000
#: The CSV header must be among this many first lines. A title may precede it.
MAX_HEADER_LINE_NUMBER = 10

_FIELD_ALIASES = frozendict(id="thread_id", thread="thread_id", labeler="labeller")
#: Distinguishes the column of a signal from a metadata field with the same name.
_SIGNAL_COLUMN_PREFIX = f"{ANSWERS_KEY}."
_CSV_DELIMITERS = ",;\t|"
#: Exports escape text that a spreadsheet would evaluate as a formula with a leading apostrophe.
_ESCAPED_FORMULA = re.compile(r"'+\s*[=+@-]")


class LabelRow(Struct, frozen=True):
    """One unvalidated record of a label file."""

    line_number: int
    fields: dict[str, Any]
    answers: dict[str, Any]
    #: In CSV, a signal that `answers` lacks has no column. In JSON, it has no answer.
    is_csv: bool = False

    def get_text(self, name: str) -> str:
        """Return the field as text: "" if it is missing, and JSON if it is not a string."""
        value = self.fields.get(name)
        if value is None:
            return ""
        return value if isinstance(value, str) else json.encode_json(value)

    def get_timestamp(self, name: str) -> float | None:
        """Return the field as a Unix time, or None if blank. Raise InvalidLabelError if invalid."""
        text = self.get_text(name).strip()
        if not text:
            return None
        try:
            return parse_timestamp(text)
        except ValueError as error:
            raise InvalidLabelError(f"{name} {error}; write it like 2026-03-04T15:30:00Z") from None


class _CsvHeader(Struct, frozen=True):
    line_number: int
    column_names: list[str]
    delimiter: str


def build_csv_rows(
    rows: Iterable[Mapping[str, Any]], signal_names: Collection[str]
) -> Iterator[list[Any]]:
    """Yield the CSV header, then the cells of each exported row."""
    # `export_state` follows the signals, so their column indexes are the same in every release.
    *leading_fields, last_field = LABEL_METADATA_FIELDS
    header = list(leading_fields)
    for name in signal_names:
        has_conflict = _normalize_field_name(name) in LABEL_METADATA_FIELDS
        header.append(_SIGNAL_COLUMN_PREFIX + name if has_conflict else name)
    yield [*header, last_field]
    for row in rows:
        cells = [row.get(name) for name in leading_fields]
        cells += [row[ANSWERS_KEY].get(name) for name in signal_names]
        cells.append(row.get(last_field))
        # Text that already looks escaped gets another apostrophe, because reading removes one.
        yield [f"'{cell}" if _is_escaped_formula(cell) else cell for cell in cells]


def read_labels(path: Path, signal_names: Collection[str]) -> Iterator[LabelRow | InvalidRecord]:
    """Read a JSON Lines or CSV file, and return an iterator over its valid and invalid records.

    If the entire file is unreadable, MonitorError is raised before the first record.
    """
    text = read_text_file(path, max_bytes=MAX_LABEL_FILE_BYTES)
    first_character = text.lstrip()[:1]
    if first_character == "[":
        raise MonitorError(
            f"{path} is a JSON array. Write one label per line, as jq -c '.[]' does."
        )
    lines = io.StringIO(text.replace("\0", "\ufffd")).readlines()
    if first_character in ("{", "") or path.suffix.lower() == ".jsonl":
        return _parse_json_lines(path, lines)
    return _parse_csv_lines(path, lines, signal_names)


def _parse_json_lines(path: Path, lines: Sequence[str]) -> Iterator[LabelRow | InvalidRecord]:
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.decode_json(line.encode())
        except ValueError as error:
            message = f"not valid JSON ({error}); write one label per line"
            yield InvalidRecord(path, line_number, message)
            continue
        fields = {}
        if isinstance(record, dict):
            fields = {_normalize_field_name(key): value for key, value in record.items()}
        if isinstance(fields.get(ANSWERS_KEY), dict):
            yield LabelRow(line_number, fields, fields[ANSWERS_KEY])
        else:
            example = '{"thread_id": "t1", "labels": {"resolution": "confirmed"}}'
            yield InvalidRecord(path, line_number, f"expected an object such as {example}")


def _parse_csv_lines(
    path: Path, lines: Sequence[str], signal_names: Collection[str]
) -> Iterator[LabelRow | InvalidRecord]:
    header = _find_csv_header(path, lines)
    signals_by_column = {
        column: name
        for name in signal_names
        for column in (name, _SIGNAL_COLUMN_PREFIX + name)
        if column not in LABEL_METADATA_FIELDS
    }
    unknown_columns = [
        repr(column[:MAX_QUOTED_NAME_LENGTH])
        for column in header.column_names
        if column and column not in LABEL_METADATA_FIELDS and column not in signals_by_column
    ]
    if unknown_columns:
        message = (
            f"ignored unknown columns {', '.join(unknown_columns)}; "
            f"the signals are {', '.join(signal_names)}"
        )
        yield InvalidRecord(path, header.line_number, message)

    next_index = header.line_number
    while next_index < len(lines):
        line_number = next_index + 1
        try:
            cells, line_count = _parse_csv_record(lines, next_index, header.delimiter)
        except csv.Error as error:
            yield InvalidRecord(path, line_number, f"not valid CSV ({error}); check its quotes")
            next_index += 1
            continue
        next_index += line_count
        if any(cell.strip() for cell in cells[len(header.column_names) :]):
            message = f"more cells than columns; quote cells that contain {header.delimiter!r}"
            yield InvalidRecord(path, line_number, message)
        elif any(cell.strip() for cell in cells):
            fields = dict(zip(header.column_names, cells, strict=False))
            answers = {
                signals_by_column[column]: cell
                for column, cell in fields.items()
                if column in signals_by_column
            }
            yield LabelRow(line_number, fields, answers, is_csv=True)


def _parse_csv_record(lines: Sequence[str], start: int, delimiter: str) -> tuple[list[str], int]:
    """Return the cells of the record at index `start`, and the number of lines that it spans.

    Each record has its own reader, so an unbalanced quote invalidates one line, not the remainder.
    """
    remaining_lines = (lines[index] for index in range(start, len(lines)))
    reader = csv.reader(remaining_lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    cells = [cell[1:] if _is_escaped_formula(cell) else cell for cell in next(reader)]
    return cells, reader.line_num


def _find_csv_header(path: Path, lines: Sequence[str]) -> _CsvHeader:
    """Return the first line that has `thread_id` and another column, with any known delimiter."""
    for line_number, line in enumerate(lines[:MAX_HEADER_LINE_NUMBER], 1):
        for delimiter in _CSV_DELIMITERS:
            names = [
                _normalize_field_name(cell.strip().strip('"')) for cell in line.split(delimiter)
            ]
            if "thread_id" not in names or len(names) < 2:
                continue
            [(name, occurrence_count)] = Counter(filter(None, names)).most_common(1)
            if occurrence_count > 1:
                raise MonitorError(
                    f"{path} has two columns for {name[:MAX_QUOTED_NAME_LENGTH]!r}. Remove one."
                )
            return _CsvHeader(line_number, names, delimiter)
    raise MonitorError(f"{path} needs a header with thread_id and a column for each signal.")


def _is_escaped_formula(cell: object) -> bool:
    return isinstance(cell, str) and _ESCAPED_FORMULA.match(cell) is not None


def _normalize_field_name(text: str) -> str:
    name = normalize_name(text)
    return _FIELD_ALIASES.get(name, name)
