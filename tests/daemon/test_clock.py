"""Clocks that jump ahead or back."""

import asyncio
import random
from datetime import UTC, datetime, timedelta

import pytest
from apscheduler.schedulers import base as apscheduler_base

from monitor.daemon import timers
from monitor.daemon.lease import LeaderLease
from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.storage import clock, queue, schema, spend
from tests.support.pipeline import START_TIME, list_message_texts


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


async def run_with_offset(pipeline, offset_seconds):
    """Run once with a clock that is wrong by `offset_seconds`, and then correct it."""
    assert await pipeline.run_once(advance_seconds=offset_seconds)
    pipeline.now -= offset_seconds


@pytest.mark.parametrize("offset", [10 * MINUTE, 72 * HOUR, 30 * DAY, -72 * HOUR])
async def test_one_poll_with_a_wrong_clock_loses_no_turn(pipeline, offset):
    pipeline.add_turn("before", HOUR)
    pipeline.add_turn("active", 6 * MINUTE, "A", "a")
    await pipeline.run_once()
    await run_with_offset(pipeline, offset)
    await pipeline.run_once(advance_seconds=MINUTE)
    assert pipeline.project.read_until == pipeline.now
    assert pipeline.list_session_states() == ["judged", "open"]

    pipeline.add_turn("active", 0, "B", "b")
    pipeline.add_turn("after", -MINUTE)
    await pipeline.run_once(advance_seconds=HOUR)
    assert pipeline.list_session_states() == ["judged"] * 3
    assert list_message_texts(pipeline.list_records()[1]) == ["A", "a", "B", "b"]


async def test_session_that_closed_early_keeps_its_verdict_and_its_cost_moves_back(pipeline):
    pipeline.add_turn("active", MINUTE)
    await pipeline.run_once()
    await run_with_offset(pipeline, 72 * HOUR)
    await pipeline.run_once()
    await pipeline.run_once(advance_seconds=HOUR)
    assert (pipeline.list_session_states(), pipeline.openai.call_count) == (["judged"], 1)
    with pipeline.db.begin_read() as tx:
        spend_by_day = spend.load_daily_spend(tx, 0)
    assert {day: amount.calls for day, amount in spend_by_day.items()} == {
        START_TIME // DAY * DAY: 1
    }


async def test_first_poll_with_a_clock_ahead_is_repeated(pipeline):
    pipeline.add_turn("t", 20 * HOUR)
    pipeline.add_turn("before the lookback", 3 * DAY)
    await run_with_offset(pipeline, 72 * HOUR)
    await pipeline.run_once(advance_seconds=MINUTE)
    assert [session.thread_id for session in pipeline.list_sessions()] == ["t"]


async def test_jump_that_real_time_has_passed_before_the_next_poll_loses_nothing(pipeline):
    await pipeline.run_once()
    await run_with_offset(pipeline, 72 * HOUR)
    pipeline.add_turn("t", -HOUR)
    await pipeline.run_once(advance_seconds=5 * DAY)
    assert pipeline.list_session_states() == ["judged"]


async def test_watermark_that_an_earlier_release_left_ahead_is_rewound(pipeline):
    pipeline.add_turn("before", HOUR)
    await pipeline.run_once()
    pipeline.now += 2 * DAY
    pipeline.add_turn("missed", 40 * HOUR)
    future_times = dict.fromkeys(("read_until", "swept_at", "newest_trace_at"), pipeline.now + DAY)
    with pipeline.db.begin_write() as tx:
        tx.execute(schema.projects.update().values(future_times))
    await pipeline.run_once()
    assert pipeline.list_session_states() == ["judged"] * 2


@pytest.mark.parametrize("seed", range(3))
async def test_random_clock_errors_lose_no_session(pipeline, seed):
    rng = random.Random(seed)
    pipeline.update_settings(sample_rate=0)
    await pipeline.run_once()
    for index in range(8):
        elapsed_seconds = rng.choice([MINUTE, HOUR, 2 * DAY])
        pipeline.now += elapsed_seconds
        pipeline.add_turn(f"t{index}", rng.uniform(0, elapsed_seconds))
        await run_with_offset(pipeline, rng.choice([0, 0, 2 * HOUR, 3 * DAY, 20 * DAY, -3 * DAY]))
    await pipeline.run_once(advance_seconds=HOUR)
    assert pipeline.list_session_states() == ["unsampled"] * 8


async def test_leases_and_pause_of_a_process_that_died_with_a_clock_ahead_expire(pipeline):
    pipeline.update_settings(daily_budget_usd=0)
    pipeline.add_turn("t", HOUR)
    await pipeline.run_once()
    (session,) = pipeline.list_sessions()
    pipeline.now += 72 * HOUR
    assert LeaderLease(pipeline.app_context, pipeline.project).acquire_lease()
    with pipeline.db.begin_write() as tx:
        queue.lease_sessions(tx, [session.id], "dead", pipeline.now + 20)
        spend.pause_calls_until(tx, pipeline.now + 1)
    pipeline.now -= 72 * HOUR

    assert LeaderLease(pipeline.app_context, pipeline.project).acquire_lease()
    pipeline.update_settings(daily_budget_usd=1)
    run = asyncio.create_task(pipeline.run_once())
    while not run.done():
        await asyncio.wait([run], timeout=0.05)
        pipeline.now += 5
    assert pipeline.list_session_states() == ["judged"]


async def test_time_after_a_gap_is_confirmed_by_traces_or_after_a_day(pipeline):
    def get_confirmed_time():
        project = pipeline.project
        with pipeline.db.begin_read() as tx:
            return clock.get_confirmed_time(tx, project, pipeline.now)

    await pipeline.run_once()
    assert get_confirmed_time() == START_TIME
    await pipeline.run_once(advance_seconds=10 * DAY)
    await pipeline.run_once(advance_seconds=2 * HOUR)
    assert get_confirmed_time() == START_TIME
    pipeline.add_turn("t", MINUTE)
    await pipeline.run_once()
    assert get_confirmed_time() == pipeline.now - MINUTE
    await pipeline.run_once(advance_seconds=21.5 * HOUR)
    await pipeline.run_once(advance_seconds=0.5 * HOUR)
    assert get_confirmed_time() == pipeline.now


async def test_schedule_continues_after_the_wall_clock_jumps_ahead_and_back(monkeypatch):
    class OffsetDatetime(datetime):
        offset = timedelta()

        @classmethod
        def now(cls, tz=UTC):
            return datetime.now(tz) + cls.offset

    async def run_job():
        job_ran.set()

    monkeypatch.setattr(timers, "datetime", OffsetDatetime)
    monkeypatch.setattr(apscheduler_base, "datetime", OffsetDatetime)
    monkeypatch.setattr(timers, "WATCHDOG_INTERVAL_SECONDS", 0.02)
    job_ran = asyncio.Event()
    scheduler = timers.IntervalScheduler()
    scheduler.add_job("job", run_job, interval=0.02, first_delay=0)
    scheduler.start()
    try:
        for offset_days in (0, 3650, 3650, 0, 0, -3, -3):
            OffsetDatetime.offset = timedelta(days=offset_days)
            job_ran.clear()
            await asyncio.wait_for(job_ran.wait(), 10)
    finally:
        scheduler.stop()
