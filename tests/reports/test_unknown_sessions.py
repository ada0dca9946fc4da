"""Reports account for every closed session, and for segment keys that no session has."""

import math

import pytest

from monitor.cli.render.report import print_reports
from monitor.domain.durations import DAY, HOUR
from monitor.domain.errors import MonitorError
from monitor.domain.periods import Period
from monitor.domain.session import HISTORY_PRIORITY_OFFSET
from monitor.reports.report import build_report
from monitor.reports.responses import serialize_report
from monitor.reports.segments import diagnose_segment_keys
from tests.calibration.helpers import CalibrationHarness, build_label_verdict_pairs
from tests.support.pipeline import PROJECT


@pytest.fixture
def harness(sqlite_url):
    harness = CalibrationHarness(sqlite_url, segments="release")
    yield harness
    harness.db.close()


def build_pairs(count, rate):
    return build_label_verdict_pairs(count, rate, sensitivity=1, specificity=1)


def get_report(harness, segment_key=""):
    return build_report(harness.app_context, harness.project, -math.inf, segment_key)


def print_report(harness, segment_key=""):
    print_reports(harness.app_context, [harness.project], Period(), segment_key, as_json=False)


async def test_refused_sessions_widen_rates_in_rollups_and_scans(pipeline):
    pipeline.update_settings(segments="release")
    pipeline.openai.answer = lambda request: {"resolution": "assumed"}
    pipeline.openai.fault = lambda request: "content_filter" if "abuse" in request.text else None
    for index in range(20):
        metadata = {"release": "1", "plan": "free"}
        pipeline.add_turn(f"t{index}", HOUR, "abuse" if index < 8 else "Hi", metadata=metadata)
    await pipeline.run_once()

    by_release, by_plan = (pipeline.build_report(segment_key=key) for key in ("release", "plan"))
    assert [by_release.summary] * 2 == [
        cell.summary for cell in (*by_release.breakdown.cells, *by_plan.breakdown.cells)
    ]
    body = serialize_report(by_plan)
    assert body["unknown_sessions"] == {"reasons": {"refused": 8}, "share": 0.4}
    assert body["resolution"]["low"] < 0.6


def test_corrected_rate_widens_for_unknown_sessions(harness, capsys):
    harness.add_labelled_sessions(build_pairs(850, 0.8), 170, metadata={"release": "1"})
    assert harness.compute_corrected_rate().estimate.low > 0.68
    harness.add_sessions(build_pairs(150, 0), state="failed")
    estimate = harness.compute_corrected_rate().estimate
    assert estimate.low < 0.68 and estimate.high > 0.83
    print_report(harness)
    assert "Unknown outcome: 150 sessions (15.0%): 150 set aside" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("priority", "unknown_count"),
    [(HISTORY_PRIORITY_OFFSET + 0.6, 0), (HISTORY_PRIORITY_OFFSET + 0.001, 200), (1.0, 200)],
    ids=["random remainder", "queued after the verdicts", "live"],
)
def test_verdicts_represent_only_a_random_remainder(harness, priority, unknown_count):
    harness.add_sessions(build_pairs(300, 0.8), span_seconds=HOUR)
    harness.add_sessions(build_pairs(200, 0), span_seconds=HOUR, state="due", priority=priority)
    summary = get_report(harness).summary
    assert summary.unknown.session_count == unknown_count
    assert (summary.metrics["resolution"].low < 0.48) is bool(unknown_count)


def test_segment_key_that_no_session_has_is_reported(harness, capsys):
    print_report(harness, "plna")  # An empty period is no evidence against a key.
    harness.add_sessions(build_pairs(10, 0.8), DAY, metadata={"plan": "free", "Release": "1"})
    with pytest.raises(MonitorError, match=r"key 'plna'\. Did you mean 'plan'\? .* Release, plan"):
        print_report(harness, "plna")
    print_report(harness, "plan")
    assert "MONITOR_SEGMENTS: No session" in capsys.readouterr().out
    (hint,) = diagnose_segment_keys(harness.app_context, PROJECT)
    assert "Did you mean 'Release'?" in hint


def test_report_without_sessions_names_the_next_step(harness, capsys):
    print_report(harness, "")
    assert "monitor doctor" in " ".join(capsys.readouterr().out.split())
    harness.add_sessions(build_pairs(10, 0.8), DAY)
    print_report(harness, "")
    assert "No session has ended" not in capsys.readouterr().out
