"""Backfills and rejudging on the flex tier, beside live sessions."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from monitor.domain.durations import DAY, HOUR
from monitor.judges.backends.openai import prompt_cache
from monitor.judges.startup import open_judges
from monitor.scoring.worker import JudgeWorker
from monitor.storage import spend
from monitor.telemetry import Telemetry
from tests.scoring.test_failure_isolation import WorkerHarness
from tests.support.openai import build_error_response
from tests.support.openai_providers import NO_FLEX_CAPACITY
from tests.support.pipeline import PROJECT

LONG_RATE_LIMIT = build_error_response(429, "Rate limit reached.", headers={"retry-after": "300"})


@pytest.fixture
async def harness(pipeline, monkeypatch):
    """Three backfilled sessions are queued, for a worker with two slots."""
    monkeypatch.setattr(prompt_cache, "WRITE_WAIT_SECONDS", 0)
    pipeline.update_settings(judge_concurrency=2, lease="1h")
    for index in range(3):
        pipeline.add_turn(f"old {index}", 3 * DAY + index * HOUR)
    await pipeline.run_backfill(7 * DAY)
    return WorkerHarness(pipeline)


@asynccontextmanager
async def run_worker(harness):
    context = harness.pipeline.app_context
    async with open_judges(context.settings, [PROJECT]) as judges:
        projects = context.list_projects()
        harness.worker = JudgeWorker(context, judges, judges.backend, Telemetry(), projects)
        task = asyncio.create_task(harness.worker.process_queue())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)


def is_flex(request):
    return request.body.get("service_tier") == "flex"


def get_pause_seconds(pipeline):
    with pipeline.db.begin_write() as tx:
        return max(0, spend.lock_spend(tx) - pipeline.now)


@pytest.mark.parametrize(
    ("fault", "database_url"),
    [("hang", "sqlite"), (LONG_RATE_LIMIT, "sqlite"), ("hang", "postgresql")],
    indirect=["database_url"],
)
async def test_stalled_flex_calls_do_not_delay_live_sessions(harness, fault):
    provider = harness.pipeline.openai
    provider.fault = lambda request: is_flex(request) and fault
    async with run_worker(harness):
        await harness.wait_until(lambda: provider.call_count == 2)
        await harness.queue_sessions("live", 3)
        await harness.wait_until(lambda: harness.count_states()["judged"] == 3)
    assert list(map(is_flex, provider.requests)) == [True] * 2 + [False] * 3
    assert get_pause_seconds(harness.pipeline) == 0


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_backfill_completes_without_flex_capacity(harness):
    provider = harness.pipeline.openai
    provider.fault = lambda request: is_flex(request) and NO_FLEX_CAPACITY
    assert await harness.pipeline.run_once()
    assert (harness.count_states(), provider.call_count) == ({"judged": 3}, 6)
    assert get_pause_seconds(harness.pipeline) == 0


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_retry_after_on_a_503_pauses_every_replica(pipeline):
    harness = WorkerHarness(pipeline)
    pipeline.update_settings(judge_concurrency=1)
    pipeline.openai.faults.append(build_error_response(503, "", headers={"retry-after": "500"}))
    await harness.queue_sessions("live", 3)
    async with run_worker(harness):
        await harness.wait_until(lambda: get_pause_seconds(pipeline) > 400)
    assert pipeline.openai.call_count == 1
