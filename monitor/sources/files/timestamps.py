"""Parsing of the timestamps in files, and ordering by them."""

import re
from collections.abc import Sequence
from datetime import datetime
from itertools import accumulate, pairwise
from typing import Any

lazy from dateutil import parser as dateutil_parser

from monitor.domain.timestamps import parse_iso_timestamp, to_timestamp

#: The starts of the years 2000 and 2200.
_MIN_TIMESTAMP = 946_684_800
_MAX_TIMESTAMP = 7_258_118_400
_MAX_DATE_LENGTH = 100
#: MongoDB and Firestore export a timestamp as an object.
_WRAPPER_KEYS = ("$date", "$numberLong", "seconds", "_seconds")
_LEADING_YEAR = re.compile(r"\d{4}")
#: The zone name before an offset, because dateutil reverses the sign of "GMT+2" as POSIX does, and
#: a trailing comment such as " (Central European Time)".
_IGNORED_DATE_TEXT = re.compile(r"(?:GMT|UTC)(?=[+-])| \(.*\)$")


def sort_oldest_first(
    timestamps: Sequence[float | None], is_user: Sequence[bool], max_skew_seconds: float
) -> list[int]:
    """Return the indexes of messages in the order in which they were sent.

    The listed order is kept unless it is newest first, or a timestamp goes back by more than
    `max_skew_seconds`. `is_user` decides the order of messages with equal timestamps.
    """
    indexes = list(range(len(timestamps)))
    known_times = [timestamp for timestamp in timestamps if timestamp is not None]
    if all(first <= second for first, second in pairwise(known_times)):
        return indexes
    is_skew = all(
        latest_time - time <= max_skew_seconds
        for latest_time, time in zip(accumulate(known_times, max), known_times, strict=True)
    )
    if all(first >= second for first, second in pairwise(known_times)):
        starts_with_request = is_user[0] and not is_user[-1]
        if is_skew and starts_with_request and sum(is_user) == 1:
            return indexes
        # Whole turns may be listed newest first, each with its request before its reply.
        if not (starts_with_request and timestamps[1] in (None, timestamps[0])):
            return indexes[::-1]
    elif is_skew and known_times[0] <= known_times[-1]:
        return indexes
    filled_times = [known_times[0]]
    for timestamp in timestamps:
        filled_times.append(timestamp or filled_times[-1])
    return sorted(indexes, key=lambda index: filled_times[index + 1])


def parse_timestamp(value: Any) -> float:
    """Parse a Unix time (from seconds to nanoseconds), an ISO 8601 date or a free-form date.

    A date without a zone is in UTC. Raises `ValueError` with a message that continues a sentence,
    such as "is ambiguous".
    """
    while isinstance(value, dict) and (keys := [key for key in _WRAPPER_KEYS if key in value]):
        value = value[keys[0]]
    try:
        seconds = float(value)
    except TypeError, ValueError, OverflowError:
        seconds = _parse_date_text(str(value).strip())
    else:
        for _unit in ("milliseconds", "microseconds", "nanoseconds"):
            if seconds > _MAX_TIMESTAMP:
                seconds /= 1000
    if not _MIN_TIMESTAMP <= seconds <= _MAX_TIMESTAMP:
        raise ValueError("is not between the years 2000 and 2200")
    return seconds


def _parse_date_text(text: str) -> float:
    try:
        return parse_iso_timestamp(text)
    except ValueError:
        return to_timestamp(_parse_free_form_date(text))


def _parse_free_form_date(text: str) -> datetime:
    """Parse `text` twice, with different defaults and field orders, to detect any ambiguity."""
    may_be_day_first = not _LEADING_YEAR.match(text)
    text = _IGNORED_DATE_TEXT.sub("", text[:_MAX_DATE_LENGTH])
    try:
        month_first_result = dateutil_parser.parse(
            text,
            default=datetime(2001, 1, 1),  # noqa: DTZ001
            dayfirst=False,
            tzinfos=_resolve_utc_offset,
        )
        day_first_result = dateutil_parser.parse(
            text,
            default=datetime(2002, 3, 3),  # noqa: DTZ001
            dayfirst=may_be_day_first,
            tzinfos=_resolve_utc_offset,
        )
    except ValueError, OverflowError:
        raise ValueError("is not a date and time with a known zone") from None
    if month_first_result != day_first_result:
        raise ValueError("is ambiguous: it lacks a date, or its day and month could be swapped")
    return month_first_result


def _resolve_utc_offset(zone_name: str | None, offset_seconds: int | None) -> int:
    if zone_name and offset_seconds is None:
        raise ValueError("an abbreviation such as CST names several zones")
    return offset_seconds or 0
