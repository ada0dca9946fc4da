import math

import pytest

from monitor.domain.durations import DAY
from monitor.domain.signals import YesNo
from monitor.reports.overview import build_overview
from monitor.reports.report import build_report
from monitor.reports.responses import serialize_overview, serialize_report
from monitor.reports.segments import summarize_segments
from tests.calibration.helpers import CalibrationHarness

#: Valid signal names that are also fixed keys of the overview or of a point of its series.
COLLIDING_NAMES = ("project", "since", "until", "spend", "start")


@pytest.fixture
def harness(sqlite_url):
    signal_names = (*COLLIDING_NAMES, "polite")
    signals = dict.fromkeys(signal_names, YesNo(type="yes_no", question="?"))
    harness = CalibrationHarness(sqlite_url, signals=signals, segments="team")
    pair = ({}, dict.fromkeys(signal_names, True))
    harness.add_sessions([pair] * 3, metadata={"team": "it"})
    harness.now += DAY
    harness.add_sessions([pair], metadata={"team": "hr"})
    yield harness
    harness.db.close()


def test_fixed_keys_take_precedence_over_signal_names(harness):
    body = serialize_overview(build_overview(harness.app_context, harness.project, -math.inf))
    assert body["project"] == harness.project.name
    assert body["since"].startswith("2026-03-01") and body["until"].startswith("2026-03-03")
    assert body["spend"] == []
    assert body["series"][0]["start"].startswith("2026-03-01")
    assert body["polite"]["value"] == 1


def test_signal_is_present_wherever_its_name_is_not_a_fixed_key(harness):
    body = serialize_report(build_report(harness.app_context, harness.project, -math.inf, "team"))
    for name in COLLIDING_NAMES:
        assert body[name]["n"] == 4
        assert body["by"]["team"]["it"][name]["n"] == 3


def test_report_without_segment_key_omits_by(harness):
    body = serialize_report(build_report(harness.app_context, harness.project, -math.inf))
    assert "by" not in body and "metrics" not in body


def test_segment_summaries_are_limited_to_the_period_and_ordered_by_size(harness):
    def count_sessions(since, until):
        with harness.db.begin_read() as tx:
            summaries = summarize_segments(tx, harness.project, "team", since, until)
        return [(value, summary.session_count) for value, summary in summaries.items()]

    assert count_sessions(-math.inf, math.inf) == [("it", 3), ("hr", 1)]
    assert count_sessions(-math.inf, harness.now - DAY) == [("it", 3)]
    assert count_sessions(harness.now - DAY, math.inf) == [("hr", 1)]
