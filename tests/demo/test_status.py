import pytest

from monitor.cli.render.demo import format_status_line
from monitor.demo.status import MIN_VERDICT_COUNT, load_demo_status
from tests.calibration.helpers import CalibrationHarness
from tests.support.pipeline import PROJECT


@pytest.fixture
def harness(sqlite_url):
    harness = CalibrationHarness(sqlite_url, judge_model="local")
    yield harness
    harness.db.close()


def test_rate_is_withheld_until_there_are_enough_verdicts(harness):
    resolved_pair = ({}, {"resolution": "assumed"})
    harness.add_sessions([resolved_pair] * (MIN_VERDICT_COUNT - 1))
    status = load_demo_status(harness.app_context, PROJECT)
    assert format_status_line(status) == "Judged 19 of 19 sampled. Rates need 20."
    assert status.two_week_summary.metrics["resolution"].high is None
    assert "tone" not in status.day_summary.metrics

    harness.add_sessions([resolved_pair])
    status = load_demo_status(harness.app_context, PROJECT)
    assert "24 hours: 100.0%" in format_status_line(status)
