"""Time periods, and their parsing from `since` and `until` arguments."""

import math
import re
from contextlib import suppress
from typing import NamedTuple

from monitor.domain.durations import format_duration, parse_duration
from monitor.domain.timestamps import format_utc_minute, parse_iso_timestamp

#: 9999-01-01. A later time cannot be formatted in every time zone.
_MAX_TIMESTAMP = 253_370_764_800
#: `parse_duration` reads "10:30" as minutes and seconds, which a user rarely means.
_TIME_OF_DAY = re.compile(r"[\d:.]*:[\d:.]*")


class Period(NamedTuple):
    """The half-open range [since, until) of Unix times. An unbounded end is infinite."""

    since: float = -math.inf
    until: float = math.inf


class PeriodError(ValueError):
    """An invalid period. `parameter` is "since" or "until"."""

    def __init__(self, parameter: str, message: str) -> None:
        super().__init__(message)
        self.parameter = parameter


def parse_time(text: str, now: float) -> float:
    """Parse `now`, a duration before `now`, or an ISO 8601 date or time. Raises `ValueError`.

    A date is its 00:00. A value without an offset is in UTC.
    """
    text = text.strip()
    if text.lower() == "now":
        return now
    with suppress(ValueError, OverflowError):
        timestamp = parse_iso_timestamp(text.upper().removesuffix("UTC").rstrip())
        if 0 <= timestamp < _MAX_TIMESTAMP:
            return timestamp
    if text.isdigit() and len(text) < 4:
        return now - parse_duration(text)  # Its error suggests the units.
    if not _TIME_OF_DAY.fullmatch(text):
        with suppress(ValueError, OverflowError):
            return now - parse_duration(text)
    raise ValueError(
        f"{text[:40]!r} is not a duration, a date or a time; "
        "expected a value like 24h, 7d, 2026-03-04 or 2026-03-04T10:30Z"
    )


def parse_period(
    since: str | None, until: str | None, now: float, default_since: str = "all"
) -> Period:
    """Parse both ends with `parse_time`. `since` may also be `all`. Raises `PeriodError`.

    Without `since`, the period is the duration `default_since` before its end.
    """
    end = _parse_limit("until", until, now) if until else math.inf
    text = default_since if since is None else since
    if text.strip().lower() == "all":
        return Period(-math.inf, end)
    start = _parse_limit("since", text, min(now, end) if since is None else now)
    if start >= end:
        raise PeriodError(
            "since",
            f"the period starts at {format_utc_minute(start)}, which is not before its end at "
            f"{format_utc_minute(end)}",
        )
    return Period(start, end)


def _parse_limit(parameter: str, text: str, now: float) -> float:
    try:
        return parse_time(text, now)
    except ValueError as error:
        raise PeriodError(parameter, str(error)) from None


def describe_period(period: Period, now: float) -> str:
    """Describe `period` as in `last 7d`, `all time` or `2026-03-04 00:00 UTC to ...`."""
    since, until = period
    if until < math.inf:
        start = format_utc_minute(since) + " to" if since > -math.inf else "until"
        return f"{start} {format_utc_minute(until)}"
    if since == -math.inf:
        return "all time"
    # A date or a time has no fraction of a second, whereas the clock has.
    if since > now or (since % 60 == 0 and (now - since) % 60):
        return f"since {format_utc_minute(since)}"
    return f"last {format_duration(now - since)}"
