"""Recognition of the thread ids that a spreadsheet converts to numbers, dates or booleans."""

import math
import re

_MONTH_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
#: `e` and `t` count only after a digit, as in `1e5` and in an ISO 8601 time.
_CONVERTIBLE_TEXT = re.compile(
    rf"true|false|(?=.*\d)(?:[\d\s.,:/+%$€£()-]|(?<=\d)[etz]|[ap]m|{_MONTH_NAME})++", re.IGNORECASE
)
_NUMBER = re.compile(r"[+-]?\d+(?:[.,](?P<fraction>\d+))?(?P<exponent>e[+-]?\d+)?", re.IGNORECASE)
_DIGIT = re.compile(r"\d")
#: Spreadsheets keep 15 significant digits.
_MIN_RELATIVE_ERROR = 1e-14
_MAX_EXACT_NUMBER = 1e15


def is_spreadsheet_value(text: str) -> bool:
    """Return whether `text` resembles a number, date, time or boolean."""
    return _CONVERTIBLE_TEXT.fullmatch(text.strip()) is not None


def is_spreadsheet_rewrite(cell: str, original: str) -> bool:
    """Return whether a spreadsheet can have saved the text `original` as `cell`."""
    cell, original = " ".join(cell.split()).removeprefix("'"), " ".join(original.split())
    if cell == original.removeprefix("'"):
        return True
    if not (is_spreadsheet_value(cell) and is_spreadsheet_value(original)):
        return False
    number = _NUMBER.fullmatch(cell)
    # A comma in `original` may be read as a thousands separator.
    if not (number and _NUMBER.fullmatch(original)) or "," in original:
        # A conversion changes the format. In the same format, other digits are another id.
        return _DIGIT.sub("0", cell) != _DIGIT.sub("0", original)
    cell_value, original_value = (float(text.replace(",", ".")) for text in (cell, original))
    tolerance = 0.0
    if number["exponent"]:
        # Scientific notation is rounded to the displayed digits, as in 1.23E+19.
        tolerance = max(0.5 * 10.0 ** -len(number["fraction"] or ""), _MIN_RELATIVE_ERROR)
    elif abs(original_value) >= _MAX_EXACT_NUMBER or number["fraction"]:
        tolerance = _MIN_RELATIVE_ERROR
    return math.isclose(cell_value, original_value, rel_tol=tolerance)
