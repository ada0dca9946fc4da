"""Carrying baselines over on stored sessions, with the fake OpenAI server as the judge."""

import random
import re

import pytest

from monitor.domain.durations import DAY, HOUR
from monitor.drops.carry_over import MAX_SAMPLE_SIZE, MIN_SAMPLE_SIZE
from monitor.drops.core.carry_over import MIN_PAIR_COUNT
from monitor.storage import spend
from tests.drops.test_tracker import list_open_findings

#: Gives 80 sessions per day.
SESSION_INTERVAL_SECONDS = 1080
STRICT_CONTEXT = "Judge strictly."


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


def answer_request(request):
    """Resolve the sessions of a difficulty under 90, or under 50 with the strict context."""
    difficulty = int(re.search(r"difficulty (\d+)", request.text)[1])
    limit = 50 if STRICT_CONTEXT in str(request.messages) else 90
    return {"resolution": "assumed" if difficulty < limit else "unresolved"}


async def run_traffic(pipeline, duration_seconds, min_difficulty=0):
    """Advance the clock, add sessions over that period, and run the daemon once."""
    pipeline.now += duration_seconds
    rng = random.Random(pipeline.now)
    for age_seconds in range(duration_seconds, HOUR, -SESSION_INTERVAL_SECONDS):
        user_text = f"A request of difficulty {rng.randrange(min_difficulty, 100)}"
        pipeline.add_turn(f"{pipeline.now - age_seconds}", age_seconds, user_text)
    assert await pipeline.run_once()


def count_extra_calls(pipeline):
    """Return the billed calls beyond one for each judged session."""
    with pipeline.db.begin_read() as tx:
        call_count = sum(day.calls for day in spend.load_daily_spend(tx, 0).values())
    return call_count - pipeline.list_session_states().count("judged")


def get_status(pipeline):
    return pipeline.build_report().detector_statuses["resolution"]


def list_paging_metrics(pipeline):
    return [finding.drop.metric for finding in list_open_findings(pipeline) if finding.should_page]


@pytest.fixture
async def pipeline(pipeline):
    """A pipeline with a baseline of 90%."""
    pipeline.update_settings(lookback="4d")
    pipeline.openai.answer = answer_request
    await run_traffic(pipeline, 4 * DAY)
    return pipeline


async def test_stricter_judge_is_carried_over_once_and_a_regression_is_detected(pipeline):
    changed_at = pipeline.now
    old_sessions = pipeline.list_sessions()
    pipeline.update_settings(judge_context=STRICT_CONTEXT)
    await run_traffic(pipeline, DAY)
    assert count_extra_calls(pipeline) == MAX_SAMPLE_SIZE
    assert [item for item in pipeline.list_sessions() if item.ended_at < changed_at] == old_sessions
    assert list_open_findings(pipeline) == []
    status = get_status(pipeline)
    assert (status.state, status.baseline) == ("steady", pytest.approx(0.5, abs=0.08))

    await run_traffic(pipeline, DAY, min_difficulty=50)
    assert "resolution" in list_paging_metrics(pipeline)
    assert count_extra_calls(pipeline) == MAX_SAMPLE_SIZE


@pytest.mark.long
async def test_open_drop_survives_a_new_signal_without_a_billed_call(pipeline, tmp_path):
    await run_traffic(pipeline, 12 * HOUR, min_difficulty=88)
    assert "resolution" in (paging_metrics := list_paging_metrics(pipeline))
    (tmp_path / "judges").mkdir()
    (tmp_path / "judges" / "extra.yaml").write_text(
        "name: extra\nsignals:\n  apologized: {type: yes_no, question: Did it apologize}\n"
    )
    pipeline.update_settings(judges_dir=tmp_path / "judges")
    await run_traffic(pipeline, 12 * HOUR, min_difficulty=88)
    assert "apologized" in pipeline.project.signals
    assert list_paging_metrics(pipeline) == paging_metrics
    assert count_extra_calls(pipeline) == 0


@pytest.mark.long
async def test_sample_stays_within_the_budget_and_continues_on_the_next_day(pipeline):
    with pipeline.db.begin_read() as tx:
        day_spend = spend.get_current_day_spend(tx, pipeline.now)
    budget_tokens = 48 * day_spend.tokens // day_spend.calls
    pipeline.update_settings(judge_context=STRICT_CONTEXT, daily_budget_tokens=budget_tokens)
    pipeline.now += DAY
    await run_traffic(pipeline, 2 * HOUR)
    assert 0 < count_extra_calls(pipeline) < MIN_SAMPLE_SIZE
    with pipeline.db.begin_read() as tx:
        assert spend.get_current_day_spend(tx, pipeline.now).tokens <= budget_tokens
    await pipeline.run_once(advance_seconds=DAY)
    assert count_extra_calls(pipeline) == MIN_SAMPLE_SIZE


@pytest.mark.long
async def test_deleted_transcripts_are_reported_and_a_collapse_is_still_detected(pipeline):
    pipeline.update_settings(retention="1d")
    pipeline.now += 4 * DAY
    await run_traffic(pipeline, 2 * HOUR)
    pipeline.update_settings(judge_context="Be fair.")
    await run_traffic(pipeline, 12 * HOUR, min_difficulty=90)
    assert count_extra_calls(pipeline) < MIN_PAIR_COUNT
    assert get_status(pipeline).is_carry_over_missing
    assert "resolution" in list_paging_metrics(pipeline)
