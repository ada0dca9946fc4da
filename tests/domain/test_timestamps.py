import pytest

from monitor.domain.timestamps import (
    MAX_RETRY_AFTER_SECONDS,
    parse_iso_timestamp,
    parse_retry_after,
)


@pytest.mark.parametrize(
    "text", ["1970-01-02", "1970-01-02T00:00:00", "1970-01-02T00:00Z", "1970-01-02T02:00+02:00"]
)
def test_iso_timestamp_is_utc_unless_it_has_an_offset(text):
    assert parse_iso_timestamp(text) == 86_400


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({}, None),
        ({"retry-after": "soon"}, None),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "-1"}, 0),
        ({"retry-after": "999999"}, MAX_RETRY_AFTER_SECONDS),
        ({"retry-after": "Thu, 01 Jan 1970 00:01:00 GMT"}, 50),
        ({"retry-after": "9", "retry-after-ms": "250"}, 0.25),
    ],
)
def test_retry_after_is_parsed_and_clamped(headers, expected):
    assert parse_retry_after(headers, now=10) == expected
