"""State that replicas share: the queue, the budget, the provider's rate limit and the leases."""

import asyncio

from monitor.daemon.lease import LeaderLease
from monitor.domain.durations import HOUR
from monitor.scoring.claims import ClaimManager
from monitor.scoring.worker import JudgeWorker
from monitor.sessions.core.lifecycle import MAX_CRASH_COUNT
from monitor.storage import queue, spend
from monitor.telemetry import Telemetry
from tests.support.pipeline import PROJECT


async def enqueue_sessions(pipeline, session_count):
    """Store `session_count` sessions that are closed and due, but not judged."""
    for index in range(session_count):
        pipeline.add_turn(f"t{index}", HOUR, f"Question {index}")
    pipeline.openai.fault = lambda _: "quota"
    await pipeline.run_once()
    pipeline.openai.fault = None
    pipeline.openai.call_count = 0
    pipeline.now += HOUR


def create_claim_manager(pipeline, judges):
    return ClaimManager(pipeline.app_context, judges, judges.backend, [pipeline.project])


async def test_workers_share_the_queue_and_the_budget(pipeline):
    await enqueue_sessions(pipeline, 60)
    pipeline.update_settings(daily_budget_tokens=30_000, judge_concurrency=8)
    async with pipeline.open_connections() as (judges, _, _):
        workers = [
            JudgeWorker(
                pipeline.app_context, judges, judges.backend, Telemetry(), [pipeline.project]
            )
            for _ in range(3)
        ]
        await asyncio.gather(*(worker.process_queue(exit_when_idle=True) for worker in workers))
    with pipeline.db.begin_read() as tx:
        assert 25_000 < spend.get_current_day_spend(tx, pipeline.now).tokens <= 30_000
    assert pipeline.openai.call_count == pipeline.list_session_states().count("judged") < 60


async def test_replicas_share_the_provider_rate_limit(pipeline):
    await enqueue_sessions(pipeline, 30)
    pipeline.update_settings(judge_calls_per_minute=300)
    async with pipeline.open_connections() as (judges, _, _):
        first_replica = create_claim_manager(pipeline, judges)
        second_replica = create_claim_manager(pipeline, judges)
        assert len(first_replica.claim_sessions(32, retry_limit=32)) == 5
        assert second_replica.claim_sessions(32, retry_limit=32) == []
        pipeline.now += 1
        assert len(second_replica.claim_sessions(32, retry_limit=32)) == 5
        first_replica.pause_calls(10)
        pipeline.now += 9
        assert second_replica.claim_sessions(32, retry_limit=32) == []


async def test_session_fails_after_exceeding_the_worker_crash_limit(pipeline):
    await enqueue_sessions(pipeline, 1)
    async with pipeline.open_connections() as (judges, _, _):
        for _ in range(MAX_CRASH_COUNT + 1):
            assert create_claim_manager(pipeline, judges).claim_sessions(1, retry_limit=1)
            pipeline.now += pipeline.settings.lease
    await pipeline.run_once()
    assert (pipeline.list_session_states(), pipeline.openai.call_count) == (["failed"], 0)
    with pipeline.db.begin_read() as tx:
        assert queue.count_queued_sessions(tx, pipeline.project.id) == 0


async def test_live_sessions_have_queue_priority_and_reserved_budget_over_backfill(pipeline):
    for index in range(60):
        pipeline.add_turn(f"old{index}", 72 * HOUR + index)
    await enqueue_sessions(pipeline, 10)
    pipeline.update_settings(daily_budget_tokens=40_000)
    await pipeline.run_backfill(96 * HOUR)
    async with pipeline.open_connections() as (judges, _, _):
        claims = create_claim_manager(pipeline, judges).claim_sessions(100, retry_limit=100)
    origins = [claim.session.origin for claim in claims]
    assert 10 < len(origins) < 70
    assert origins == ["live"] * 10 + ["backfill"] * (len(origins) - 10)
    with pipeline.db.begin_read() as tx:
        assert spend.get_current_day_spend(tx, pipeline.now).tokens < 35_000


def test_lease_has_one_holder_until_it_expires_or_is_released(pipeline):
    project = pipeline.app_context.configure_project(PROJECT, {})
    first_lease = LeaderLease(pipeline.app_context, project)
    second_lease = LeaderLease(pipeline.app_context, project)
    assert (first_lease.acquire_lease(), second_lease.acquire_lease()) == (True, False)
    pipeline.now += pipeline.settings.poll_interval
    assert (second_lease.acquire_lease(), first_lease.acquire_lease()) == (True, False)
    second_lease.release_lease()
    assert not second_lease.is_leader
    assert first_lease.acquire_lease()
