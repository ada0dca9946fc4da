"""Parsing and formatting of timestamps, which are seconds since the Unix epoch."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
lazy from email.utils import parsedate_to_datetime

#: The upper limit on a delay that a server requests.
MAX_RETRY_AFTER_SECONDS = 3600.0


def format_iso_timestamp(timestamp: float) -> str:
    """Format `timestamp` as ISO 8601 in UTC."""
    return datetime.fromtimestamp(timestamp, UTC).isoformat()


def format_utc_minute(timestamp: float) -> str:
    """Format `timestamp` as in `2026-03-04 10:30 UTC`."""
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M} UTC"


def to_timestamp(value: datetime) -> float:
    """Convert `value` to a timestamp. A naive datetime means UTC."""
    return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()


def parse_iso_timestamp(text: str) -> float:
    """Parse an ISO 8601 date or time, in UTC unless it has an offset. Raises `ValueError`."""
    return to_timestamp(datetime.fromisoformat(text))


def parse_retry_after(headers: Mapping[str, str], now: float) -> float | None:
    """Return the delay in seconds that a response requests, or None if it has no valid one.

    Reads `retry-after-ms`, then `retry-after` as seconds or as an HTTP date. `headers` must be
    case-insensitive or have lower-case keys. The result is from 0 to `MAX_RETRY_AFTER_SECONDS`.
    """
    retry_after = headers.get("retry-after", "")
    parsers: tuple[Callable[[], float], ...] = (
        lambda: float(headers.get("retry-after-ms", "")) / 1000,
        lambda: float(retry_after),
        lambda: to_timestamp(parsedate_to_datetime(retry_after)) - now,
    )
    for parse_delay in parsers:
        with suppress(ValueError, OverflowError):
            delay_seconds = parse_delay()
            if math.isfinite(delay_seconds):
                return min(max(delay_seconds, 0.0), MAX_RETRY_AFTER_SECONDS)
    return None
