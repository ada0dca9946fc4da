"""From closed sessions to verdicts and rates."""

import asyncio
import threading

import pytest

from monitor.domain.durations import DAY, HOUR
from monitor.judges.core.retry_policy import RetryPolicy
from monitor.scoring import worker
from monitor.sessions.core import lifecycle
from monitor.sessions.core.lifecycle import get_no_verdict_reason
from monitor.storage import spend
from tests.support.openai import build_error_response


@pytest.fixture(autouse=True)
def short_retry_delays(monkeypatch):
    policy = RetryPolicy(
        provider_error_timeout_seconds=1.2, invalid_response_delays=(0, 0, 60, 3600)
    )
    monkeypatch.setattr(worker, "DEFAULT_RETRY_POLICY", policy)
    monkeypatch.setattr(lifecycle, "DEFAULT_RETRY_POLICY", policy)


def add_threads(pipeline, thread_count, **turn_options):
    for index in range(thread_count):
        pipeline.add_turn(f"t{index}", HOUR + index, f"Question {index}.", **turn_options)


def get_day_spend(pipeline):
    with pipeline.db.begin_read() as tx:
        return spend.get_current_day_spend(tx, pipeline.now)


async def test_one_call_returns_every_signal_and_records_its_cost(pipeline):
    pipeline.add_turn("t", HOUR, tools=[("refund", {"order": 7}, "ERROR: card expired")])
    await pipeline.run_once()
    (request,) = pipeline.openai.requests
    verdict = pipeline.list_records()[0].verdict
    assert "refund" in request.text and "card expired" in request.text
    assert verdict.signals.keys() == {
        *("resolution", "tone", "satisfaction", "handed_off", "failure_reason", "agent_error")
    }
    day_spend = get_day_spend(pipeline)
    assert (day_spend.calls, day_spend.tokens) == (1, request.token_count + 60)
    assert day_spend.usd == pytest.approx(verdict.usage.usd)
    assert verdict.usage.usd > 0


async def test_out_of_range_score_is_retried_until_session_fails(pipeline):
    pipeline.openai.answer = lambda request: (
        {"tone": 87} if "Question 0" in request.text else {"tone": 4}
    )
    add_threads(pipeline, 3)
    for _ in range(4):
        await pipeline.run_once(advance_seconds=1)
    assert pipeline.list_session_states() == ["judged", "judged", "failed"]
    assert pipeline.openai.call_count == 2 + 5
    summary = pipeline.build_report().summary
    assert (summary.metrics["tone"].value, summary.coverage) == (4, 2 / 3)
    assert "tone" in get_no_verdict_reason(pipeline.list_sessions()[-1])


async def test_non_json_reply_is_retried(pipeline):
    pipeline.openai.faults.extend(["not_json", "not_json"])
    pipeline.add_turn("t", HOUR)
    await pipeline.run_once()
    assert pipeline.list_session_states() == ["judged"]


async def test_refusal_fails_session_without_retry_or_score(pipeline):
    pipeline.openai.fault = lambda _: "refusal"
    pipeline.add_turn("t", HOUR)
    await pipeline.run_once()
    assert (pipeline.list_session_states(), pipeline.openai.call_count) == (["failed"], 1)
    assert pipeline.build_report().summary.metrics["resolution"].value is None


@pytest.mark.parametrize(
    "provider_error",
    ["quota", "server_error", build_error_response(429, "Slow down.", "rate_limit_exceeded")],
)
async def test_provider_error_consumes_no_attempt_or_budget(pipeline, provider_error, monkeypatch):
    policy = RetryPolicy(provider_error_timeout_seconds=0, retry_timeout_seconds=0)
    monkeypatch.setattr(worker, "DEFAULT_RETRY_POLICY", policy)
    pipeline.openai.fault = lambda _: provider_error
    pipeline.add_turn("t", HOUR)
    for _ in range(6):
        await pipeline.run_once(advance_seconds=60)
    assert [
        (session.state, session.attempts, session.waits) for session in pipeline.list_sessions()
    ] == [("due", 0, 6)]
    assert get_day_spend(pipeline).tokens == 0
    pipeline.openai.fault = None
    await pipeline.run_once(advance_seconds=60)
    assert pipeline.list_session_states() == ["judged"]


async def test_verdict_is_discarded_if_session_reopened_during_call(pipeline):
    request_received = asyncio.Event()
    response_allowed = threading.Event()
    loop = asyncio.get_running_loop()

    async def answer_when_allowed(_):
        loop.call_soon_threadsafe(request_received.set)
        await asyncio.to_thread(response_allowed.wait)
        return {}

    pipeline.openai.answer = answer_when_allowed
    pipeline.add_turn("t", HOUR)
    first_run = asyncio.create_task(pipeline.run_once())
    await request_received.wait()
    pipeline.add_turn("t", 1)
    await pipeline.run_once(advance_seconds=1)
    response_allowed.set()
    await first_run
    (record,) = pipeline.list_records()
    assert (record.session.state, record.verdicts) == ("open", [])


async def test_session_is_sampled_only_once(pipeline):
    pipeline.update_settings(sample_rate=0.25)
    add_threads(pipeline, 200)
    await pipeline.run_once()
    judged_threads = {
        session.thread_id for session in pipeline.list_sessions() if session.state == "judged"
    }
    pipeline.update_settings(sample_rate=0.9)
    for index in range(200):
        pipeline.add_turn(f"t{index}", 2 * HOUR + index, "A late first turn.")
    await pipeline.run_once(advance_seconds=HOUR)
    assert {
        session.thread_id for session in pipeline.list_sessions() if session.state == "judged"
    } == judged_threads
    assert 35 <= len(judged_threads) <= 65
    assert {session.probability for session in pipeline.list_sessions()} == {0.25}


async def test_always_judged_sessions_do_not_bias_the_rate(pipeline):
    pipeline.update_settings(sample_rate=0.25, always_judge="error", exclude="metadata:env=test")
    pipeline.openai.answer = lambda request: (
        {"resolution": "unresolved"} if "Boom" in request.text else {}
    )
    add_threads(pipeline, 240)
    for index in range(60):
        pipeline.add_turn(f"error-{index}", HOUR, "Boom", error="TimeoutError()")
        pipeline.add_turn(f"test-{index}", HOUR, "Boom", metadata={"env": "test"})
    await pipeline.run_once()
    summary = pipeline.build_report().summary
    resolution = summary.metrics["resolution"]
    assert (summary.session_count, summary.state_counts["excluded"]) == (300, 60)
    assert resolution.low < 0.8 < resolution.high
    assert resolution.denominator - resolution.numerator == 60


async def test_containment_with_handoff_rules_is_exact_without_a_judge(pipeline):
    pipeline.update_settings(sample_rate=0, handoff_tools="page_desk")
    add_threads(pipeline, 3)
    pipeline.add_turn("paged", HOUR, tools=["page_desk"])
    await pipeline.run_once()
    containment = pipeline.build_report().summary.metrics["containment"]
    assert (containment.value, containment.is_exact, pipeline.openai.call_count) == (0.75, True, 0)


async def test_unconfigured_handoff_tool_is_detected_by_the_judge(pipeline):
    pipeline.openai.answer = lambda request: {"handed_off": "page_desk" in request.text}
    pipeline.add_turn("contained", HOUR)
    pipeline.add_turn("paged", HOUR, tools=["page_desk"])
    await pipeline.run_once()
    metrics = pipeline.build_report().summary.metrics
    assert (metrics["containment"].value, metrics["containment"].is_exact) == (0.5, False)
    assert metrics["automated_resolution"].value == 0.5


async def test_traffic_over_budget_is_sampled_evenly_over_the_day(pipeline):
    pipeline.update_settings(daily_budget_tokens=100_000, lookback="3h")
    pipeline.now -= pipeline.now % DAY
    for hour in range(0, 24, 3):
        pipeline.now += 3 * HOUR - 1
        for index in range(90):
            pipeline.add_turn(f"{hour}-{index}", 1 + 120 * index)
        await pipeline.run_once()
    sessions = pipeline.list_sessions()
    judged_counts = [
        sum(session.state == "judged" for session in sessions[index : index + 240])
        for index in (0, 240, 480)
    ]
    assert 70_000 < get_day_spend(pipeline).tokens <= 100_000
    assert min(judged_counts) > sum(judged_counts) / 5
    assert all(0 < session.probability < 1 for session in sessions if session.revision)


async def test_custom_signal_requires_only_a_judge_file(pipeline, tmp_path):
    (tmp_path / "prompts").mkdir()
    (tmp_path / "prompts" / "sales.yaml").write_text(
        "name: sales\nsignals:\n  upsold: {type: yes_no, question: An upgrade was offered.}\n"
    )
    pipeline.openai.answer = lambda request: {"upsold": "Question 0" in request.text}
    add_threads(pipeline, 4)
    await pipeline.run_once()
    assert (
        pipeline.build_report().summary.metrics["upsold"].value,
        pipeline.openai.call_count,
    ) == (0.25, 4)


@pytest.mark.parametrize("duplicate_behavior", ["upsert", "conflict"])
async def test_feedback_is_idempotent_and_follows_latest_verdict(pipeline, duplicate_behavior):
    pipeline.langsmith.repeated_feedback = duplicate_behavior
    pipeline.add_turn("without-feedback", HOUR)
    await pipeline.run_once()
    assert not pipeline.langsmith.feedback

    pipeline.update_settings(write_feedback=True)
    pipeline.add_turn("t", HOUR)
    pipeline.langsmith.fault = lambda request: 403 if "feedback" in request.path else None
    assert not await pipeline.run_once(advance_seconds=1)
    pipeline.langsmith.fault = None
    assert await pipeline.run_once(advance_seconds=1)
    feedback_ids = set(pipeline.langsmith.feedback)
    pipeline.openai.answer = lambda _: {"resolution": "unresolved"}
    pipeline.add_turn("t", 0)
    await pipeline.run_once(advance_seconds=HOUR)
    feedback_by_key = {
        feedback["key"]: feedback for feedback in pipeline.langsmith.feedback.values()
    }
    assert set(pipeline.langsmith.feedback) == feedback_ids and len(feedback_ids) == 6
    assert (
        feedback_by_key["monitor.resolution"]["score"],
        feedback_by_key["monitor.resolution"]["value"],
    ) == (
        0,
        "unresolved",
    )
