"""Conversion of the API's `since` and `until` arguments."""

from datetime import date, timedelta

from monitor.api.errors import InvalidArgumentError
from monitor.domain.periods import Period, PeriodError, parse_period

#: A duration ago, a date or a time. A time without an offset is in UTC.
type TimeArgument = str | date | timedelta


def parse_period_arguments(
    since: TimeArgument | None, until: TimeArgument | None, now: float, default_since: str = "all"
) -> Period:
    """Return the period [since, until). Raises InvalidArgumentError."""
    try:
        return parse_period(
            _format_time("since", since), _format_time("until", until), now, default_since
        )
    except PeriodError as error:
        raise InvalidArgumentError(f"{error.parameter}: {error}.") from None


def _format_time(parameter: str, value: object) -> str | None:
    match value:
        case None | str():
            return value
        case date():
            return value.isoformat()
        case timedelta():
            return f"{value.total_seconds():f}s"
    raise PeriodError(
        parameter,
        f'expected a string such as "7d", a datetime or a timedelta, got {type(value).__name__}',
    )
