from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.config.notification_settings import parse_schedule
from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.notifications.digest_feed import MAX_CATCH_UP_SECONDS, find_last_fire_time
from tests.notifications.helpers import START_TIME

#: 2026-03-16 08:00 UTC.
MONDAY = START_TIME + 5 * DAY - 2 * HOUR


def list_digest_times(harness):
    return [message["timestamp"][:16] for message in harness.webhook.messages]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("0 8 * * 1", "Mon 03-16 08:00"),
        ("0 8 * * 0", "Sun 03-15 08:00"),
        ("0 8 * * 7", "Sun 03-15 08:00"),
        ("0 8 * * 5-7", "Fri 03-13 08:00"),
        ("0 8 * * SAT-mon", "Sat 03-14 08:00"),
        ("0 8 * * */2", "Thu 03-12 08:00"),
        ("0 8 13 * 1", "Fri 03-13 08:00"),
        ("30 9 * * mon Europe/Berlin", "Mon 03-16 08:30"),
        ("CRON_TZ=America/New_York 0 8 * * 1", "Mon 03-16 12:00"),
    ],
)
def test_schedule_has_the_meaning_of_cron(schedule, expected):
    start = datetime.fromtimestamp(START_TIME, UTC)
    fire_time = parse_schedule(schedule).get_next_fire_time(None, start)
    assert f"{fire_time.astimezone(UTC):%a %m-%d %H:%M}" == expected


@pytest.mark.parametrize(
    "schedule", ["weekly", "0 25 * * 1", "0 8 * * 8", "0 8 * * 1 Mars/Base", "0 8 30 2 *"]
)
def test_invalid_schedule_error_has_an_example(schedule):
    with pytest.raises(ValueError, match="such as `0 8"):
        parse_schedule(schedule)


@given(st.integers(0, HOUR), st.integers(0, 400 * DAY), st.sampled_from([1, 5, 30]))
def test_last_fire_time_matches_arithmetic(offset, duration, step_minutes):
    after, now = START_TIME + offset, START_TIME + offset + duration
    expected = now - now % (step_minutes * MINUTE)
    actual = find_last_fire_time(parse_schedule(f"*/{step_minutes} * * * *"), after, now)
    assert actual == (expected if expected > after else None)


async def test_digest_is_sent_once_per_scheduled_time_and_once_after_downtime(harness):
    await harness.run_jobs()
    await harness.run_jobs(MONDAY - harness.now - 1)
    assert harness.webhook.messages == []
    await harness.run_jobs(1)
    harness.restart_notifier()
    await harness.run_jobs(MINUTE)
    # The clock moves back across the scheduled time.
    await harness.run_jobs(-HOUR)
    await harness.run_jobs(2 * HOUR)
    await harness.run_jobs(23 * DAY)
    await harness.run_jobs(MINUTE)
    assert list_digest_times(harness) == ["2026-03-16T08:00", "2026-04-06T08:00"]
    assert harness.slack.list_titles()[1] == "Weekly digest for support: 2026-03-30 to 2026-04-06"
    assert len(harness.slack.messages) == 2


async def test_digest_waits_for_the_source_and_then_reports_what_is_missing(harness):
    await harness.run_jobs()
    await harness.run_jobs(6 * DAY, is_source_read=False)
    assert harness.webhook.messages == []
    await harness.run_jobs(MAX_CATCH_UP_SECONDS, is_source_read=False)
    [message] = harness.webhook.messages
    assert "Incomplete: sessions after 2026-03-11 10:00 UTC" in message["data"]["markdown"]


async def test_schedule_none_sends_no_digest(harness):
    harness.restart_notifier(digest_schedule="none")
    await harness.run_jobs()
    await harness.run_jobs(14 * DAY)
    assert harness.webhook.messages == []
