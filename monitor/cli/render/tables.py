"""Terminal tables that several commands share."""

from collections.abc import Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Table

from monitor.cli.terminal import render_plain_text
from monitor.domain.signals import SignalValue, format_signal_value

#: A confusion matrix with more values than this is not displayed.
MAX_MATRIX_VALUE_COUNT = 10
#: If the headings of a confusion matrix need more characters than this, columns are numbered.
MAX_MATRIX_HEADER_WIDTH = 55


def build_table(first_heading: str, *other_headings: str, numeric: bool = False) -> Table:
    """Return an empty table with these headings, which are sanitized. Long cells wrap.

    If `numeric` is true, the table is compact, and columns after the first are right-aligned.
    """
    padding = (0, 0, 0, 1) if numeric else (0, 1, 0, 1)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=padding, pad_edge=False)
    table.add_column(render_plain_text(first_heading), overflow="fold")
    for heading in other_headings:
        table.add_column(
            render_plain_text(heading), justify="right" if numeric else "left", overflow="fold"
        )
    return table


def render_confusion_matrix(
    signal_name: str, values: Sequence[SignalValue], matrix: Sequence[Sequence[int]]
) -> RenderableType | None:
    """Render `matrix`, which has a row for each label value and a column for each judge value.

    Values that occur in neither are omitted. Return None if all counts are zero.
    """
    indexes = [
        index
        for index, row in enumerate(matrix)
        if any(row) or any(other_row[index] for other_row in matrix)
    ]
    if not indexes:
        return None
    if len(indexes) > MAX_MATRIX_VALUE_COUNT:
        return render_plain_text(
            f"The confusion matrix of {signal_name} is too wide to show. Use --json to get it."
        )

    row_headings = column_headings = [format_signal_value(values[index]) for index in indexes]
    if len("  ".join(column_headings)) > MAX_MATRIX_HEADER_WIDTH:
        column_headings = [f"({number})" for number in range(1, len(indexes) + 1)]
        row_headings = [f"({number}) {text}" for number, text in enumerate(row_headings, 1)]
    table = build_table(f"{signal_name}\nlabel \\ judge", *column_headings, numeric=True)
    for row_index, heading in zip(indexes, row_headings, strict=True):
        cells = [
            render_plain_text(f"{count:,}" if count else ".", "bold" if index == row_index else "")
            for index, count in enumerate(matrix[row_index])
            if index in indexes
        ]
        table.add_row(render_plain_text(heading), *cells)
    return table
