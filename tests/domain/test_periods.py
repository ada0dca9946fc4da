import math

import pytest

from monitor.domain.durations import DAY, HOUR
from monitor.domain.periods import Period, PeriodError, describe_period, parse_period

#: 2026-03-02 00:00 UTC.
MIDNIGHT = 1_772_409_600
NOW = MIDNIGHT + 6 * HOUR + 0.25


@pytest.mark.parametrize(
    ("since", "until", "expected"),
    [
        (None, None, (NOW - 7 * DAY, math.inf)),
        ("ALL", "now", (-math.inf, NOW)),
        ("3d", "1d", (NOW - 3 * DAY, NOW - DAY)),
        ("2026-03-01", "2026-03-02", (MIDNIGHT - DAY, MIDNIGHT)),
        ("2026-03-02T01:00+01:00", "2026-03-02 02:00 UTC", (MIDNIGHT, MIDNIGHT + 2 * HOUR)),
        ("2026-03-02t00:00:00z", None, (MIDNIGHT, math.inf)),
        (None, "2026-03-02", (MIDNIGHT - 7 * DAY, MIDNIGHT)),
    ],
)
def test_period_is_parsed(since, until, expected):
    assert parse_period(since, until, NOW, "7d") == expected


@pytest.mark.parametrize(
    ("since", "until", "parameter", "message"),
    [
        ("7", None, "since", "give 7 a unit"),
        ("2026-02-30", None, "since", "not a duration, a date or a time"),
        ("10:30", None, "since", "not a duration, a date or a time"),
        ("-1d", None, "since", "not a duration, a date or a time"),
        ("0001-01-01", None, "since", "not a duration, a date or a time"),
        ("1d", "all", "until", "not a duration, a date or a time"),
        ("1d", "3d", "since", "not before its end"),
    ],
)
def test_invalid_period_names_its_parameter(since, until, parameter, message):
    with pytest.raises(PeriodError, match=message) as error:
        parse_period(since, until, NOW)
    assert error.value.parameter == parameter


@pytest.mark.parametrize(
    ("period", "expected"),
    [
        (Period(), "all time"),
        (Period(NOW - 7 * DAY), "last 7d"),
        (Period(MIDNIGHT), "since 2026-03-02 00:00 UTC"),
        (Period(until=MIDNIGHT), "until 2026-03-02 00:00 UTC"),
    ],
)
def test_period_is_described(period, expected):
    assert describe_period(period, NOW) == expected
