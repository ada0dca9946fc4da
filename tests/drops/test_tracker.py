"""Drop detection on stored sessions. test_detector.py tests the detector in isolation."""

import random
from copy import replace

import pytest

from monitor.daemon.scheduler import Daemon
from monitor.domain.durations import DAY, HOUR
from monitor.domain.errors import MonitorError
from monitor.drops.core.carry_over import JudgeHistory
from monitor.drops.findings import build_drop_finding
from monitor.drops.tracker import accept_drops
from monitor.storage import drop_cache
from monitor.telemetry import Telemetry

#: Gives 200 sessions per day.
SESSION_INTERVAL_SECONDS = 432


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


def add_traffic(pipeline, duration_seconds, regression_age_seconds, tool_name="escalate"):
    """Add sessions over the last `duration_seconds`.

    In the last `regression_age_seconds`, most are on release 2, which hands most sessions off.
    """
    rng = random.Random(duration_seconds)
    for age_seconds in range(duration_seconds, 0, -SESSION_INTERVAL_SECONDS):
        is_regressed = age_seconds < regression_age_seconds and rng.random() < 0.8
        tools = [tool_name] if rng.random() < (0.8 if is_regressed else 0.1) else []
        metadata = {"release": "2" if is_regressed else "1"}
        thread_id = f"{pipeline.now - age_seconds}"
        pipeline.add_turn(thread_id, age_seconds, tools=tools, metadata=metadata)


def list_open_findings(pipeline):
    findings = pipeline.build_report().findings
    return [finding for finding in findings if finding.drop.ended_at is None]


def list_open_metrics(pipeline):
    return [finding.drop.metric for finding in list_open_findings(pipeline)]


async def test_release_is_named_even_if_the_estimated_start_is_hours_late(pipeline):
    pipeline.update_settings(
        sample_rate=0, handoff_tools="escalate", segments="release", lookback="6d"
    )
    add_traffic(pipeline, 6 * DAY, 20 * HOUR)
    await pipeline.run_once()
    [finding] = list_open_findings(pipeline)
    late_start = pipeline.now - 10 * HOUR
    drop = replace(finding.drop, started_at=late_start, detected_at=late_start + HOUR)
    with pipeline.db.begin_read() as tx:
        attribution = build_drop_finding(tx, pipeline.project, drop, JudgeHistory()).attribution
    assert attribution.mix is None
    assert [(segment.key, segment.value) for segment in attribution.segments] == [("release", "2")]


async def test_drop_is_attributed_stays_open_until_accepted_and_survives_cache_loss(pipeline):
    pipeline.update_settings(
        sample_rate=0,
        handoff_tools="escalate",
        segments="release",
        lookback="7d",
        floors={"containment": 0.6},
    )
    add_traffic(pipeline, 7 * DAY, regression_age_seconds=8 * HOUR)
    await pipeline.run_once()
    report = pipeline.build_report(pipeline.now - 6 * HOUR)
    [finding] = report.findings
    assert (finding.drop.metric, finding.is_live) == ("containment", True)
    assert report.metrics_below_floor == ["containment"]
    assert finding.drop.started_at == pytest.approx(pipeline.now - 8 * HOUR, abs=HOUR)
    top_segment = finding.attribution.segments[0]
    assert (top_segment.key, top_segment.value) == ("release", "2")
    examples = report.list_example_sessions(finding)
    assert [session.is_handed_off for session in examples] == [True] * 3
    assert [session.metadata for session in examples] == [{"release": "2"}] * 3

    # One daemon runs on all three days, so its tracker advances a checkpoint.
    async with pipeline.open_connections() as (judges, _, sources):
        daemon = Daemon(pipeline.app_context, judges, sources, Telemetry())
        for _ in range(3):
            pipeline.now += DAY
            add_traffic(pipeline, DAY, regression_age_seconds=2 * DAY)
            await daemon.run_once()
    [open_finding] = list_open_findings(pipeline)
    assert open_finding.drop.detected_at == finding.drop.detected_at
    with pipeline.db.begin_write() as tx:
        drop_cache.save_drop_state(tx, pipeline.project.id, "{}")
    assert list_open_findings(pipeline) == [open_finding]

    accept_drops(pipeline.app_context, pipeline.project, "containment")
    [accepted_finding] = pipeline.build_report().findings
    assert accepted_finding.drop.end_reason == "accepted"
    with pytest.raises(MonitorError, match="no such open drop"):
        accept_drops(pipeline.app_context, pipeline.project, None)


async def test_late_unjudged_session_does_not_clear_open_drop(pipeline):
    pipeline.update_settings(lookback="6d")
    pipeline.openai.answer = lambda request: (
        {"resolution": "unresolved"} if "escalate" in request.text else {}
    )
    add_traffic(pipeline, 6 * DAY, regression_age_seconds=8 * HOUR)
    await pipeline.run_once()
    metrics_before = list_open_metrics(pipeline)
    assert "resolution" in metrics_before
    pipeline.add_turn("late", 20 * HOUR)
    pipeline.openai.fault = lambda _: "quota"
    await pipeline.run_once(advance_seconds=1)
    assert list_open_metrics(pipeline) == metrics_before


@pytest.mark.parametrize("is_continuing", [True, False])
async def test_drop_from_before_installation_pages_if_polled_traffic_confirms_it(
    pipeline, is_continuing
):
    pipeline.update_settings(sample_rate=0, handoff_tools="escalate")
    add_traffic(pipeline, 7 * DAY, regression_age_seconds=2 * DAY)
    if not is_continuing:
        pipeline.now += DAY
        pipeline.add_turn("only live session", HOUR)
    await pipeline.run_once()
    assert pipeline.build_report().detector_statuses["containment"].state == "learning"
    await pipeline.run_backfill(9 * DAY)
    [finding] = list_open_findings(pipeline)
    assert finding.drop.detected_at < pipeline.project.live_from
    assert finding.should_page == is_continuing


async def test_partly_judged_history_causes_no_bias_and_no_containment_drop(pipeline):
    """The last day is fully judged and entirely unresolved. Only the judge detects hand-offs."""
    rng = random.Random(0)
    for age_seconds in range(1000, 8 * DAY, SESSION_INTERVAL_SECONDS):
        user_text = "Person" if rng.random() < 0.3 else "Hi"
        agent_text = "Bad" if age_seconds < DAY else "Ok"
        pipeline.add_turn(f"{age_seconds}", age_seconds, user_text, agent_text)
    pipeline.openai.answer = lambda request: {
        "handed_off": "Person" in request.text,
        "resolution": "unresolved" if "Bad" in request.text else "assumed",
    }
    await pipeline.run_once()
    await pipeline.run_backfill(8 * DAY)
    pipeline.update_settings(daily_budget_tokens=1_200_000)
    await pipeline.run_once()
    report = pipeline.build_report()
    assert 0.2 < report.summary.coverage < 0.5
    assert report.summary.metrics["resolution"].value == pytest.approx(7 / 8, abs=0.02)
    assert pipeline.build_report(segment_key="any").breakdown.cells[0].summary == report.summary
    assert "containment" not in [finding.drop.metric for finding in report.findings]


async def test_corrected_handoff_rule_keeps_the_baseline_and_finds_the_drop(pipeline):
    pipeline.update_settings(sample_rate=0, handoff_tools="transfer", lookback="5d")
    add_traffic(pipeline, 5 * DAY, regression_age_seconds=0, tool_name="notify_desk")
    await pipeline.run_once()
    pipeline.update_settings(handoff_tools="notify_desk")
    await pipeline.run_once()
    report = pipeline.build_report()
    assert report.findings == []
    assert report.detector_statuses["containment"].baseline == pytest.approx(0.9, abs=0.03)
    pipeline.now += 8 * HOUR
    add_traffic(pipeline, 8 * HOUR, regression_age_seconds=DAY, tool_name="notify_desk")
    await pipeline.run_once()
    assert list_open_metrics(pipeline) == ["containment"]
