"""Backfilling history from LangSmith, through the real SDK, on each database."""

import random
from datetime import datetime

import pytest
from msgspec import Struct

from monitor.domain.durations import DAY, HOUR
from monitor.sources.base import SourceError
from monitor.sources.langsmith.source import LangSmithSource
from tests.support.pipeline import START_TIME, list_message_texts


async def test_backfill_makes_no_judge_call_until_confirmed(pipeline):
    pipeline.add_turn("old", 20 * DAY)
    estimate = await pipeline.run_backfill(30 * DAY, confirm=False)
    await pipeline.run_once()
    assert (estimate.session_count, estimate.call_count, pipeline.openai.call_count) == (1, 1, 0)
    assert estimate.usage.usd > 0
    await pipeline.run_backfill(30 * DAY)
    await pipeline.run_once()
    assert pipeline.list_session_states() == ["judged"]


async def test_declined_backfill_neither_blocks_live_sessions_nor_is_judged(pipeline):
    for days in (0.5, 3, 20):
        pipeline.add_turn(f"{days}", days * DAY)
    await pipeline.run_backfill(30 * DAY, confirm=False)
    await pipeline.run_once()
    assert pipeline.list_session_states() == ["open", "open", "judged"]
    estimate = await pipeline.run_backfill(7 * DAY)
    assert (estimate.session_count, pipeline.list_session_states()) == (1, ["due", "judged"])
    await pipeline.run_backfill(30 * DAY)
    assert pipeline.list_session_states() == ["due", "due", "judged"]


async def test_dry_run_keeps_verdicts_and_a_later_config_change_applies(pipeline):
    pipeline.add_turn("judged", 5 * DAY)
    pipeline.add_turn(None, 4 * DAY, metadata={"chat": "found later"})
    await pipeline.run_backfill(7 * DAY)
    await pipeline.run_once()
    pipeline.update_settings(ignore_runs="titles")
    estimate = await pipeline.run_backfill(7 * DAY, confirm=False)
    assert (estimate.session_count, pipeline.list_session_states()) == (0, ["judged"])
    pipeline.update_settings(thread_key="chat")
    await pipeline.run_backfill(7 * DAY)
    assert pipeline.list_session_states() == ["judged", "due"]


async def test_interrupted_backfill_resumes_from_its_cursor(pipeline):
    for day in range(1, 10):
        pipeline.add_turn(f"t{day}", day * DAY)
    pipeline.langsmith.fault = lambda _: 403 if len(pipeline.list_session_states()) >= 5 else None
    pipeline.app_context.configure_project("support", {})
    with pytest.raises(SourceError):
        await pipeline.run_backfill(10 * DAY)
    pipeline.langsmith.fault = None
    cursor = pipeline.project.backfill_cursor
    pipeline.langsmith.requests.clear()
    await pipeline.run_backfill(10 * DAY)
    first_window_start = next(
        query["min_start_time"]
        for query in pipeline.langsmith.queries
        if "min_start_time" in query and query["page_size"] > 1
    )
    assert datetime.fromisoformat(first_window_start).timestamp() == pytest.approx(cursor, abs=1)
    assert pipeline.list_session_states() == ["due"] * 9


async def test_backfill_is_limited_to_the_max_history_of_the_source(pipeline, monkeypatch):
    monkeypatch.setattr(LangSmithSource, "max_history", 5 * DAY)
    pipeline.add_turn("inside", 3 * DAY)
    pipeline.add_turn("outside", 20 * DAY)
    await pipeline.run_backfill(30 * DAY)
    assert [session.thread_id for session in pipeline.list_sessions()] == ["inside"]


class DelayedTurn(Struct):
    thread_id: str
    text: str
    started_at: float
    arrives_at: float


def generate_delayed_turns(turn_count):
    """Generate turns of 8 threads over two days. A quarter arrive up to 20 hours late."""
    rng = random.Random(5)
    turns = []
    for index in range(turn_count):
        started_at = START_TIME + rng.uniform(0, 2 * DAY)
        turns.append(DelayedTurn(f"t{rng.randrange(8)}", f"m{index}", started_at, started_at))
    for turn in turns:
        turn.arrives_at += rng.choice([0, 0, 0, rng.uniform(0, 20 * HOUR)])
    return turns


def summarize_sessions(pipeline, project_name):
    return sorted(
        (record.session.thread_id, record.session.span, list_message_texts(record))
        for record in pipeline.list_records(project_name)
    )


async def test_polling_with_late_arrivals_and_backfill_produce_the_same_sessions(pipeline):
    pipeline.update_settings(
        lookback="1m", reopen_window="3h", max_session_age="10h", sample_rate=0
    )
    pending_turns = generate_delayed_turns(150)
    await pipeline.run_once()
    while pending_turns or "open" in pipeline.list_session_states():
        pipeline.now += 6 * HOUR
        for turn in [turn for turn in pending_turns if turn.arrives_at < pipeline.now]:
            pending_turns.remove(turn)
            age_seconds = pipeline.now - turn.started_at
            for project_name in ("support", "history"):
                pipeline.add_turn(turn.thread_id, age_seconds, turn.text, project=project_name)
        await pipeline.run_once()
    pipeline.update_settings(projects="history")
    await pipeline.run_backfill(5 * DAY)

    polled_sessions = summarize_sessions(pipeline, "support")
    assert polled_sessions == summarize_sessions(pipeline, "history")
    assert sum(len(texts) for *_, texts in polled_sessions) == 300
    assert pipeline.build_report().summary.session_count == len(polled_sessions) > 30


async def test_backfill_with_an_end_judges_only_complete_sessions_of_the_period(pipeline):
    until_age = 5 * DAY
    pipeline.add_turn("inside", until_age + 60)
    pipeline.add_turn("continues", until_age + 60)
    pipeline.add_turn("continues", until_age - 300)
    pipeline.add_turn("later", 3 * DAY)
    estimate = await pipeline.run_backfill(7 * DAY, until=pipeline.now - until_age)
    await pipeline.run_once()
    assert (estimate.session_count, pipeline.list_session_states()) == (1, ["judged"])
    assert (await pipeline.run_backfill(7 * DAY)).session_count == 2
