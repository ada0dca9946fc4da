"""Parsing and formatting of durations such as `90s`, `15m` and `7d`."""

from typing import Annotated

from pydantic import BeforeValidator
from pytimeparse2 import parse

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_MAX_DURATION_SECONDS = 100 * 365 * DAY
# (suffix, seconds per unit, shortest duration that is formatted in the unit).
_DISPLAY_UNITS = (("d", DAY, 2 * DAY), ("h", HOUR, HOUR), ("m", MINUTE, MINUTE))


def parse_duration(text: str | float) -> float:
    """Return the duration `text` in seconds. Raises `ValueError` if it is invalid.

    A float is already in seconds. Any other non-zero number requires a unit, because a user who
    types `15` may mean minutes or days.
    """
    seconds = parse(text)
    if seconds and not isinstance(text, float) and _is_bare_number(str(text).strip()):
        raise ValueError(f"give {text} a unit, as in {text}s, {text}m, {text}h or {text}d")
    if not isinstance(seconds, int | float) or not 0 <= seconds < _MAX_DURATION_SECONDS:
        raise ValueError(f"{text!r} is not a duration; expected a value like 90s, 15m, 24h or 7d")
    return float(seconds)


def format_duration(seconds: float) -> str:
    """Format `seconds` in one unit with at most one decimal, as in `1.5h`."""
    for suffix, unit_seconds, min_seconds in _DISPLAY_UNITS:
        if seconds >= min_seconds:
            return f"{round(seconds / unit_seconds, 1):g}{suffix}"
    return f"{round(seconds, 1):g}s"


def _is_bare_number(text: str) -> bool:
    return text.replace(".", "").isdigit()


def _parse_duration_or_seconds(text: str | float) -> float:
    return parse_duration(f"{text}s" if _is_bare_number(str(text)) else text)


Duration = Annotated[float, BeforeValidator(parse_duration)]
#: A duration in which a bare number means seconds, as is conventional for a timeout.
DurationSeconds = Annotated[float, BeforeValidator(_parse_duration_or_seconds)]
