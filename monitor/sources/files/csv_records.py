"""Splitting a CSV file into records."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import TextIO

from msgspec import Struct

from monitor.sources.files.records import Record

#: The header must be among this many first lines. A title may precede it.
MAX_HEADER_LINE_NUMBER = 10
MAX_CELL_CHARACTERS = 16_000_000

_DELIMITERS = ",;\t|"
_MAX_HEADER_LENGTH = 100_000


class CsvHeader(Struct, frozen=True):
    line_number: int
    names: list[str]
    delimiter: str


def find_csv_header(
    head: str, rank_names: Callable[[Sequence[str]], tuple[bool, int]]
) -> CsvHeader | None:
    """Return the first line of `head` with the highest rank, or None if none has two cells."""
    candidates = [
        CsvHeader(line_number, [name.strip() for name in names], delimiter)
        for line_number, line in enumerate(head.split("\n")[:MAX_HEADER_LINE_NUMBER], 1)
        if len(line) < _MAX_HEADER_LENGTH
        for delimiter in _DELIMITERS
        for names in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        if len(names) > 1
    ]
    return max(candidates, key=lambda header: rank_names(header.names), default=None)


def iter_csv_records(head: str, file: TextIO, header: CsvHeader) -> Iterator[Record]:
    """Yield each row after `header` as a dict. `head` is the part of `file` read so far."""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    lines = islice(chain(io.StringIO(head), file), header.line_number, None)
    rows = csv.reader(
        (line.replace("\0", "\ufffd") for line in lines),
        delimiter=header.delimiter,
        strict=True,
        skipinitialspace=True,
    )
    column_count = len(header.names)
    while True:
        line_number = header.line_number + rows.line_num + 1
        try:
            cells = [cell.strip() for cell in next(rows)]
        except StopIteration:
            return
        except csv.Error as error:
            yield Record(line_number, "line", None, f"not valid CSV ({error}); check its quotes")
            continue
        if not any(cells) or cells == header.names:
            continue
        problem = ""
        if any(cells[column_count:]):
            problem = (
                f"the row has {len(cells)} cells and the header has {column_count}; "
                f"put quotes around each cell that contains {header.delimiter!r}"
            )
        cells += [""] * (column_count - len(cells))
        yield Record(line_number, "line", dict(zip(header.names, cells, strict=False)), problem)
