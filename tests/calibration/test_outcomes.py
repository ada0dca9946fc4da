import math

import pytest

from monitor.calibration import outcomes
from monitor.domain.durations import DAY, HOUR
from tests.calibration.helpers import CalibrationHarness, build_resolution_signals

#: (human answers, judge answers).
RESOLVED_PAIR = ({}, build_resolution_signals(True))
UNRESOLVED_PAIR = ({}, build_resolution_signals(False))


def analyze_outcomes(harness):
    return outcomes.analyze_business_outcomes(harness.app_context, harness.project, -math.inf)


def test_ratings_from_feedback_and_metadata_are_weighted_and_ranked(database_url, monkeypatch):
    harness = CalibrationHarness(database_url, rating_keys="csat")
    harness.add_sessions(
        [RESOLVED_PAIR] * 3, ratings={"thumbs": 1.0}, metadata={"csat": "5"}, probability=0.5
    )
    harness.add_sessions([RESOLVED_PAIR] * 2, ratings={"thumbs": 0.0}, metadata={"csat": "no idea"})
    harness.add_sessions(
        [UNRESOLVED_PAIR] * 2, ratings={"thumbs": 0.0}, metadata={"csat": "2", "stars": "1"}
    )
    harness.add_sessions([UNRESOLVED_PAIR] * 3)
    thumbs, csat = analyze_outcomes(harness).ratings
    assert (thumbs.name, thumbs.scanned_count, thumbs.session_count) == ("thumbs", 10, 7)
    validity = thumbs.predictions["resolution"]
    assert validity.concordance == pytest.approx(0.75)
    means = {answer: estimate.value for answer, estimate in validity.mean_outcome_by_answer}
    assert means == {"assumed": 0.75, "unresolved": 0}
    assert csat.session_count == 5
    assert csat.predictions["resolution"].concordance == 1

    monkeypatch.setattr(outcomes, "MAX_RATING_SESSION_COUNT", 6)
    limited = analyze_outcomes(harness).ratings[0]
    assert limited.scanned_count == 6
    assert limited.session_count <= 6
    harness.db.close()


async def test_return_analysis_uses_only_verdicts_from_before_the_return(pipeline):
    pipeline.openai.answer = lambda request: build_resolution_signals("Still" not in request.text)
    for thread_id in ("returned", "did not return", "returned before any verdict"):
        pipeline.add_turn(thread_id, 3 * HOUR)
    pipeline.add_turn("returned before any verdict", HOUR, "Still broken.")
    await pipeline.run_once()
    pipeline.add_turn("returned", -60, "Still broken.")
    await pipeline.run_once(advance_seconds=HOUR)
    assert analyze_outcomes(pipeline).returns.session_count == 0

    await pipeline.run_once(advance_seconds=DAY)
    returns = analyze_outcomes(pipeline).returns
    assert (returns.scanned_count, returns.session_count) == (3, 2)
    [(answer, return_rate)] = returns.predictions["resolution"].mean_outcome_by_answer
    assert (answer, return_rate.value) == ("assumed", 0.5)


def test_return_analysis_excludes_verdicts_from_after_the_reopen_window(harness):
    harness.add_sessions([RESOLVED_PAIR] * 5, span_seconds=3000 * DAY)
    returns = analyze_outcomes(harness).returns
    assert (returns.scanned_count, returns.session_count) == (5, 0)
