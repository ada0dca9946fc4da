"""The period of a page: its parsing from `since` and `until`, and its display in the picker."""

import math
from datetime import UTC, datetime

from msgspec import Struct

from monitor.domain.durations import DAY, parse_duration
from monitor.domain.errors import MonitorError
from monitor.web.filters import format_time
from monitor.web.urls import format_time_parameter, parse_time_parameter

PRESET_PERIODS = ("1h", "24h", "7d", "30d", "90d", "all")
_DAY_PATTERN = "{0.day} {0:%b %Y}"


class QueryPeriod(Struct, frozen=True):
    """The period [start, end). `start` is -inf for all time, and `end` is inf without `until`."""

    start: float
    #: The value of the `since` parameter, or its default.
    text: str
    end: float
    #: The value of the `until` parameter, or "".
    end_text: str
    #: The time of the request.
    now: float

    @property
    def parameters(self) -> dict[str, str]:
        """The query parameters that select this period."""
        return {"since": self.text, "until": self.end_text}

    @property
    def is_preset(self) -> bool:
        return self.text in PRESET_PERIODS and not self.end_text

    @property
    def includes_now(self) -> bool:
        return self.end >= self.now

    @property
    def label(self) -> str:
        """The period in words. If it consists of whole days, the last day is inclusive."""
        has_start, has_end = math.isfinite(self.start), math.isfinite(self.end)
        if (has_start and self.start % DAY) or (has_end and self.end % DAY):
            first = format_time(self.start) if has_start else ""
            last = format_time(self.end) if has_end else ""
        else:
            first = format_time(self.start, _DAY_PATTERN) if has_start else ""
            last = format_time(self.end - DAY, _DAY_PATTERN) if has_end else ""
        if first and last:
            return first if first == last else f"{first} to {last}"
        return f"Since {first}" if first else f"Up to {last}" if last else "All time"

    @property
    def first_day(self) -> str:
        """The ISO date of the period's start, or "" for all time."""
        return _format_date(self.start) if self.start >= 0 else ""

    @property
    def last_day(self) -> str:
        """The ISO date of the period's last second, or else of today."""
        return _format_date(self.end - 1) if math.isfinite(self.end) else self.today

    @property
    def today(self) -> str:
        return _format_date(self.now)


def parse_query_period(since: str, until: str, now: float, default_since: str) -> QueryPeriod:
    """Parse the parameters `since` and `until`. Raises `MonitorError` if the period is invalid.

    Without `since`, the period is `default_since` (a duration or `all`) before its end.
    """
    text, end_text = since.strip(), until.strip()
    end = parse_time_parameter("until", end_text, now) if end_text else math.inf
    if not text and end < now and default_since != "all":
        text = format_time_parameter(end - parse_duration(default_since))
    text = text or default_since
    start = parse_time_parameter("since", text, now)
    if start >= now:
        raise MonitorError(f"since must be in the past, got {text[:50]!r}.")
    if end <= start:
        raise MonitorError(
            f"until={end_text[:50]} must be later than since={text[:50]}. Set an earlier since."
        )
    return QueryPeriod(start, "all" if start == -math.inf else text, end, end_text, now)


def _format_date(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).date().isoformat()
