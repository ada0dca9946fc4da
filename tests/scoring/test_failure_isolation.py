"""Telling a failing session from a failing provider, with a scripted backend and short delays."""

import asyncio
import random
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from monitor.domain.conversation import Message, Trace
from monitor.domain.durations import HOUR
from monitor.domain.verdict import (
    ProviderConfigurationError,
    ProviderError,
    ProviderRateLimitError,
    Usage,
    Verdict,
)
from monitor.ingestion.writer import TraceWriter
from monitor.judges.catalog import JudgeCatalog
from monitor.judges.core.retry_policy import RetryPolicy
from monitor.scoring import worker
from monitor.scoring.closing import close_idle_sessions
from monitor.scoring.provider_probe import PROBE_MESSAGES
from monitor.sessions.core import lifecycle
from monitor.storage import spend
from monitor.storage.judge_status import load_judge_status
from monitor.telemetry import Telemetry
from tests.support.pipeline import PROJECT

PROBE_TEXT = PROBE_MESSAGES[0].text
CALL_USAGE = Usage(input_tokens=100)
SERVER_ERROR = ProviderError("server_error", "HTTP 500")


class ScriptedBackend:
    """Calls `await respond(first_message_text, judge)`, and raises its result if there is one."""

    model = "scripted"
    concurrency = 8

    def __init__(self):
        self.respond = None
        self.call_counts = Counter()
        self.verdict_count = 0

    def estimate_usage(self, _judge, _character_count):
        return CALL_USAGE

    async def judge_transcript(self, judge, messages):
        self.call_counts[messages[0].text] += 1
        if error := await self.respond(messages[0].text, judge):
            raise error
        self.verdict_count += 1
        signals = {"resolution": "resolved"}
        return Verdict(judge_version=judge.version, signals=signals, reasoning="", usage=CALL_USAGE)


class WorkerHarness:
    def __init__(self, pipeline):
        self.pipeline = pipeline
        self.backend = ScriptedBackend()

    async def queue_sessions(self, prefix, count, project_name=PROJECT):
        """Queue sessions whose first message is "PREFIX INDEX", behind those already queued."""
        context = self.pipeline.app_context
        signals = JudgeCatalog(context.settings, self.backend).get_signals(project_name)
        project = context.configure_project(project_name, signals)
        self.pipeline.now += 1
        started_at = self.pipeline.now - HOUR
        traces = [
            Trace(
                id=text,
                thread_id=text,
                started_at=started_at,
                ended_at=started_at,
                messages=(Message("user", text), Message("assistant", "Done.")),
            )
            for text in (f"{prefix} {index}" for index in range(count))
        ]
        await TraceWriter(context, project).write_traces(traces, "live", self.pipeline.now)
        close_idle_sessions(context, project, "live", self.pipeline.now)

    @asynccontextmanager
    async def run_worker(self):
        context = self.pipeline.app_context
        judges = JudgeCatalog(context.settings, self.backend)
        self.worker = worker.JudgeWorker(
            context, judges, self.backend, Telemetry(), context.list_projects()
        )
        task = asyncio.create_task(self.worker.process_queue())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def wait_until(self, condition):
        """Advance the database's clock by a second at a time until `condition` holds."""
        async with asyncio.timeout(60):
            while not condition():
                self.pipeline.now += 1
                self.worker.trigger_iteration()
                await asyncio.sleep(0.02)

    def count_states(self, project_name=PROJECT):
        return Counter(session.state for session in self.pipeline.list_sessions(project_name))

    def load_status(self):
        with self.pipeline.db.begin_read() as tx:
            return load_judge_status(tx)


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


@pytest.fixture
def harness(pipeline, monkeypatch):
    policy = RetryPolicy(
        max_pause_seconds=0.001,
        max_backoff_seconds=0.001,
        session_error_delays=(0, 0, 0, 0),
        control_window_seconds=0,
    )
    monkeypatch.setattr(worker, "DEFAULT_RETRY_POLICY", policy)
    monkeypatch.setattr(lifecycle, "DEFAULT_RETRY_POLICY", policy)
    monkeypatch.setattr(worker, "RESULT_BATCH_DELAY_SECONDS", 0.001)
    pipeline.update_settings(lease="1h")
    return WorkerHarness(pipeline)


@pytest.mark.parametrize(
    "error", [SERVER_ERROR, ProviderConfigurationError("auth", "HTTP 403")], ids=["500", "403"]
)
async def test_failing_sessions_are_set_aside_and_later_ones_are_judged(harness, error):
    async def respond(text, _judge):
        return error if text.startswith("failing") else None

    harness.backend.respond = respond
    await harness.queue_sessions("failing", 12)
    await harness.queue_sessions("healthy", 20)
    async with harness.run_worker():
        await harness.wait_until(lambda: harness.count_states() == {"judged": 20, "failed": 12})
    assert harness.backend.call_counts["healthy 0"] == 1
    assert 5 <= harness.backend.call_counts["failing 0"] <= 12
    assert harness.pipeline.list_sessions()[0].reason == f"{error.kind}: {error}"
    assert harness.load_status().error_kind is None
    with harness.pipeline.db.begin_read() as tx:
        day_spend = spend.get_current_day_spend(tx, harness.pipeline.now)
    assert day_spend.calls == harness.backend.verdict_count > 20


async def test_retries_that_hang_leave_slots_for_new_sessions(harness):
    async def respond(text, _judge):
        if text.startswith("long"):
            if harness.backend.call_counts[text] > 1:
                await asyncio.Event().wait()
            return ProviderError("timeout", "timed out")
        return None

    def count_retries():
        return sum(harness.backend.call_counts[f"long {index}"] > 1 for index in range(10))

    harness.backend.respond = respond
    await harness.queue_sessions("long", 10)
    async with harness.run_worker():
        await harness.wait_until(lambda: count_retries() == 2)
        await harness.queue_sessions("healthy", 30)
        await harness.wait_until(lambda: harness.count_states()["judged"] == 30)
        assert count_retries() == 2


@pytest.mark.parametrize(
    ("error", "session_count", "is_probe_served"),
    [
        (SERVER_ERROR, 1, False),
        (ProviderError("timeout", "timed out"), 3, False),
        (ProviderConfigurationError("quota", "no credit"), 1, False),
        (ProviderRateLimitError("rate_limit", "HTTP 429"), 1, True),
        (ProviderError("server_error", "HTTP 503", retry_after=0.001), 1, True),
        (ProviderError("timeout", "only the short probe is fast enough"), 9, True),
    ],
)
async def test_outage_sets_no_session_aside_and_is_stored_until_it_ends(
    harness, error, session_count, is_probe_served
):
    is_down = False

    async def respond(text, _judge):
        return error if is_down and not (is_probe_served and text == PROBE_TEXT) else None

    harness.backend.respond = respond
    await harness.queue_sessions("before", 5)
    async with harness.run_worker():
        await harness.wait_until(lambda: harness.count_states() == {"judged": 5})
        is_down = True
        await harness.queue_sessions("during", session_count)
        await harness.wait_until(lambda: harness.backend.call_counts["during 0"] > 10)
        status = harness.load_status()
        assert harness.count_states() == {"judged": 5, "due": session_count}
        assert (status.error_kind, status.error_message) == (error.kind, str(error))
        assert status.error_since < status.error_at
        is_down = False
        await harness.wait_until(lambda: harness.count_states() == {"judged": 5 + session_count})
    assert harness.load_status().error_kind is None


async def test_random_errors_set_no_session_aside(harness):
    rng = random.Random(1)

    async def respond(_text, _judge):
        return SERVER_ERROR if rng.random() < 0.5 else None

    harness.backend.respond = respond
    await harness.queue_sessions("healthy", 40)
    async with harness.run_worker():
        await harness.wait_until(lambda: not harness.count_states()["due"])
    assert harness.count_states() == {"judged": 40}


async def test_rejected_judge_of_one_project_does_not_pause_another(harness, monkeypatch):
    async def respond(_text, judge):
        is_rejected = judge.version == rejected_version
        return ProviderConfigurationError("unsupported", "invalid schema") if is_rejected else None

    monkeypatch.setattr(worker, "DEFAULT_RETRY_POLICY", RetryPolicy(max_pause_seconds=HOUR))
    harness.pipeline.update_settings(project={"other": {"judge_context": "A bank."}})
    rejected_version = (
        JudgeCatalog(harness.pipeline.settings, harness.backend).get_judge("other").version
    )
    harness.backend.respond = respond
    await harness.queue_sessions("first", 8)
    await harness.queue_sessions("rejected", 10, "other")
    await harness.queue_sessions("second", 20)
    async with harness.run_worker():
        await harness.wait_until(lambda: harness.count_states() == {"judged": 28})
    assert harness.count_states("other") == {"due": 10}


async def test_budget_exhaustion_is_stored_until_the_next_claim(harness):
    async def respond(_text, _judge):
        return None

    harness.backend.respond = respond
    harness.pipeline.update_settings(daily_budget_tokens=2 * CALL_USAGE.token_count)
    await harness.queue_sessions("healthy", 3)
    async with harness.run_worker():
        await harness.wait_until(lambda: harness.load_status().budget_exhausted_at)
        harness.pipeline.now += 24 * HOUR
        await harness.wait_until(lambda: harness.count_states() == {"judged": 3})
    assert harness.load_status().budget_exhausted_at is None


async def test_clock_jumps_repeat_no_call_and_delay_no_session(harness):
    response_allowed = asyncio.Event()

    async def respond(text, _judge):
        if text.startswith("slow"):
            await response_allowed.wait()
        elif harness.backend.call_counts[text] == 1:
            return ProviderRateLimitError("rate_limit", "HTTP 429")
        return None

    harness.backend.respond = respond
    await harness.queue_sessions("slow", 1)
    async with harness.run_worker():
        await harness.wait_until(lambda: harness.backend.call_counts["slow 0"])
        harness.pipeline.now += 72 * HOUR
        await harness.queue_sessions("limited", 1)
        harness.worker.trigger_iteration()
        while not any(session.waits for session in harness.pipeline.list_sessions()):
            await asyncio.sleep(0.02)
        harness.pipeline.now -= 72 * HOUR
        await asyncio.sleep(0.6)  # The worker sees the step before the clock advances again.
        response_allowed.set()
        harness.pipeline.now += HOUR
        await harness.wait_until(lambda: harness.count_states() == {"judged": 2})
    assert harness.backend.call_counts["slow 0"] == 1
