"""Types of the `console_url` and `digest_schedule` settings, and parsing of the schedule."""

import re
from datetime import UTC, datetime, tzinfo
from typing import Annotated
from urllib.parse import urlsplit
lazy from zoneinfo import ZoneInfo

from pydantic import AfterValidator
lazy from apscheduler.triggers.base import BaseTrigger
lazy from apscheduler.triggers.combining import OrTrigger
lazy from apscheduler.triggers.cron import CronTrigger

from monitor.domain.destinations import DISABLED, is_http_url

DEFAULT_DIGEST_SCHEDULE = "0 8 * * mon"
MAX_CONSOLE_URL_LENGTH = 500

#: In cron's order. APScheduler numbers the days from Monday, so it is given names only.
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_WEEKDAY_RANGE_PATTERN = re.compile(r"(?:\*|(\w+)(?:-(\w+))?)(?:/([1-7]))?")
_ZONE_PREFIX_PATTERN = re.compile(r"(?:CRON_)?TZ=(\S+)\s+(.*)")
_SCHEDULE_HINT = (
    "expected minute, hour, day, month, weekday and an optional time zone, "
    f"such as `0 8 * * mon Europe/Berlin`, or `{DISABLED}`"
)


def parse_schedule(schedule: str) -> BaseTrigger | None:
    """Return the trigger for a cron expression with an optional time zone, or None for `none`.

    Raises ValueError if `schedule` is invalid or matches no date.
    """
    if schedule.strip().lower() == DISABLED:
        return None
    prefix_match = _ZONE_PREFIX_PATTERN.fullmatch(schedule.strip())
    fields = [*prefix_match[2].split(), prefix_match[1]] if prefix_match else schedule.split()
    if len(fields) not in (5, 6):
        raise ValueError(_SCHEDULE_HINT)
    minute, hour, day, month, weekday = fields[:5]
    zone = _load_time_zone(fields[5]) if len(fields) == 6 else UTC
    try:
        weekdays = _expand_weekdays(weekday)
        # As in cron, a date matches either field if both are restricted.
        is_union = not day.startswith("*") and not weekday.startswith("*")
        day_fields = [(day, "*"), ("*", weekdays)] if is_union else [(day, weekdays)]
        trigger = OrTrigger(
            [
                CronTrigger(
                    minute=minute,
                    hour=hour,
                    day=days,
                    month=month,
                    day_of_week=names,
                    timezone=zone,
                )
                for days, names in day_fields
            ]
        )
    except ValueError:
        raise ValueError(f"a field is invalid or out of range; {_SCHEDULE_HINT}") from None
    try:
        first_time = trigger.get_next_fire_time(None, datetime.now(UTC))
    except ValueError, OverflowError:
        first_time = None
    if first_time is None:
        raise ValueError(f"no date matches the day and month; {_SCHEDULE_HINT}")
    return trigger


def _load_time_zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise ValueError(f"the sixth field is not an IANA time zone; {_SCHEDULE_HINT}") from None


def _expand_weekdays(field: str) -> str:
    """Convert cron's weekday `field`, in which 0 and 7 are Sunday, to a list of names."""
    indexes: set[int] = set()
    for part in field.lower().split(","):
        match = _WEEKDAY_RANGE_PATTERN.fullmatch(part)
        if match is None:
            raise ValueError(part)
        first_name, last_name, step = match.groups()
        first = _parse_weekday(first_name) if first_name else 0
        last = _parse_weekday(last_name) if last_name else first if first_name and not step else 6
        indexes.update(range(first, last + (8 if last < first else 1), int(step or 1)))
    return ",".join(sorted({_WEEKDAYS[index % 7] for index in indexes}))


def _parse_weekday(name: str) -> int:
    return int(name) if re.fullmatch(r"[0-7]", name) else _WEEKDAYS.index(name)


def _validate_schedule(schedule: str) -> str:
    if schedule != DEFAULT_DIGEST_SCHEDULE:  # Most commands then do not import APScheduler.
        parse_schedule(schedule)
    return schedule


def _validate_console_url(url: str) -> str:
    url = url.strip().rstrip("/")
    if (
        not is_http_url(url)
        or len(url) > MAX_CONSOLE_URL_LENGTH
        or re.search(r"[?#<>|()]", url)
        or "@" in urlsplit(url).netloc
    ):
        raise ValueError(
            "expected a URL such as https://monitor.example.com, without credentials or a query"
        )
    return url


DigestSchedule = Annotated[str, AfterValidator(_validate_schedule)]
ConsoleUrl = Annotated[str, AfterValidator(_validate_console_url)]
