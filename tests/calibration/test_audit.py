"""The audit, on stored sessions, with the fake OpenAI server as the audit model."""

import json
import math
import re
import time

import pytest

from monitor.calibration.audit_report import build_audit_report
from monitor.calibration.auditor import DAILY_AUDIT_COUNT, audit_due_sessions
from monitor.calibration.report import build_calibration_report
from monitor.domain.durations import DAY, HOUR
from monitor.domain.errors import MonitorError
from monitor.judges.catalog import JudgeCatalog
from monitor.storage import schema, spend
from tests.calibration.helpers import CalibrationHarness, build_label_verdict_pairs
from tests.support.in_process import invoke_cli
from tests.support.openai import build_error_response

AUDIT_MODEL = "gpt-4.1"
RESOLVED, UNRESOLVED = {"resolution": "assumed"}, {"resolution": "unresolved"}


@pytest.fixture
def create_harness(fake_servers, sqlite_url):
    """Return a factory of harnesses whose audit model answers with the ground truth."""
    _, provider = fake_servers
    harnesses = []

    def create(database_url=sqlite_url, **settings):
        harness = CalibrationHarness(database_url, **{"audit_model": AUDIT_MODEL} | settings)
        harness.provider = provider
        provider.answer = lambda request: harness.ground_truth[
            int(re.search(r"Hello (\d+)", request.text)[1])
        ]
        harnesses.append(harness)
        return harness

    yield create
    for harness in harnesses:
        harness.db.close()


async def run_audit(harness):
    judges = JudgeCatalog(harness.app_context.settings, None)
    return await audit_due_sessions(harness.app_context, judges, harness.project, rng=harness.rng)


def build_report(harness):
    return build_audit_report(harness.app_context, harness.project, -math.inf)


async def test_audit_corrects_a_lenient_judge_and_stays_apart_from_labels(create_harness):
    harness = create_harness()
    harness.add_sessions(build_label_verdict_pairs(1000, 0.4, sensitivity=1, specificity=0.4))
    assert (await run_audit(harness)).audited_count == DAILY_AUDIT_COUNT
    requests = harness.provider.requests
    assert {request.body["model"] for request in requests} == {AUDIT_MODEL}
    assert len({request.text for request in requests}) == DAILY_AUDIT_COUNT
    with harness.db.begin_read() as tx:
        assert sum(day.calls for day in spend.load_daily_spend(tx, 0).values()) == len(requests)

    report = build_calibration_report(harness.app_context, harness.project, -math.inf)
    assert report.summary.metrics["resolution"].value == pytest.approx(0.76)
    corrected = report.audit.corrected["resolution"].estimate
    assert corrected.low < 0.4 < corrected.high < 0.6
    assert report.audit.agreement["resolution"].sensitivity.value == 1
    assert report.corrected["resolution"].estimate.value is None
    assert (report.labels.drawn, report.comparisons, report.disagreements) == (0, [], [])


async def test_later_draws_are_spread_over_the_day(create_harness):
    harness = create_harness()
    harness.add_sessions([(RESOLVED, RESOLVED)] * 100, span_seconds=HOUR)
    await run_audit(harness)
    assert (await run_audit(harness)).audited_count == 0
    audited_count = 0
    for _ in range(8):
        harness.now += DAY / 80
        audited_count += (await run_audit(harness)).audited_count
    assert audited_count == DAILY_AUDIT_COUNT / 10


async def test_human_labels_win_and_leave_the_review_list(create_harness, database_url):
    harness = create_harness(database_url)
    confirmed = {"resolution": "confirmed"}
    pairs = [(confirmed, RESOLVED), (RESOLVED, UNRESOLVED), (UNRESOLVED, RESOLVED)]
    harness.add_sessions(pairs + [(RESOLVED, RESOLVED), (UNRESOLVED, UNRESOLVED)] * 9)
    assert (await run_audit(harness)).audited_count == 21
    before = build_report(harness)
    assert [item.session_id for item in before.disagreements] == [3, 2, 1]
    assert before.corrected["resolution"].estimate.value == pytest.approx(11 / 21, abs=0.01)

    harness.label_session(3, RESOLVED)
    after = build_report(harness)
    assert [item.session_id for item in after.disagreements] == [2, 1]
    assert after.corrected["resolution"].estimate.value == pytest.approx(12 / 21, abs=0.01)
    assert after.agreement == before.agreement
    assert harness.get_next_case() is not None


async def test_audit_uses_at_most_a_fifth_of_the_budget(create_harness):
    harness = create_harness(daily_budget_tokens=50_000)
    harness.add_sessions([(RESOLVED, RESOLVED)] * 60)
    result = await run_audit(harness)
    assert "20% of the daily budget" in result.stop_reason
    assert (await run_audit(harness)).audited_count == 0
    with harness.db.begin_read() as tx:
        assert 5000 < sum(day.tokens for day in spend.load_daily_spend(tx, 0).values()) <= 10_000
    assert "20 audited sessions" in build_report(harness).corrected["resolution"].reason


async def test_refusal_is_counted_and_a_provider_error_is_retried_later(create_harness):
    harness = create_harness()
    harness.add_sessions([(RESOLVED, RESOLVED)] * 3)
    harness.provider.faults.extend(["refusal", "server_error"])
    result = await run_audit(harness)
    assert result.audited_count == 1 and result.stop_reason
    assert (await run_audit(harness)).audited_count == 2
    report = build_report(harness)
    assert (report.session_count, report.unanswered_count) == (3, 1)


async def test_unknown_model_is_an_error_that_names_the_setting(create_harness):
    harness = create_harness()
    harness.add_sessions([(RESOLVED, RESOLVED)])
    harness.provider.faults.append(build_error_response(404, "No such model.", "model_not_found"))
    with pytest.raises(MonitorError, match="MONITOR_AUDIT_MODEL=gpt-4"):
        await run_audit(harness)
    assert build_report(harness) is None


async def test_session_erased_during_its_call_leaves_no_row(create_harness):
    harness = create_harness()
    harness.add_sessions([(RESOLVED, RESOLVED)])

    def erase_and_answer(_request):
        with harness.db.begin_write() as tx:
            tx.execute(schema.sessions.delete())
            tx.execute(schema.rollups.delete())
        return RESOLVED

    harness.provider.answer = erase_and_answer
    await run_audit(harness)
    assert build_report(harness) is None


async def test_no_call_without_the_setting(create_harness):
    harness = create_harness(audit_model=None)
    harness.add_sessions([(RESOLVED, RESOLVED)])
    await run_audit(harness)
    assert not harness.provider.requests


def test_commands_call_the_audit_model_labelled(create_harness, sqlite_url, monkeypatch):
    harness = create_harness()
    harness.now = time.time()
    harness.add_sessions([(UNRESOLVED, RESOLVED), (RESOLVED, RESOLVED)])
    monkeypatch.setenv("MONITOR_DATABASE_URL", sqlite_url)
    monkeypatch.setenv("MONITOR_AUDIT_MODEL", AUDIT_MODEL)
    assert "t1: resolution judged assumed, model-labelled unresolved" in invoke_cli("audit")
    audit = json.loads(invoke_cli("calibration", "--json"))["projects"]["support"]["audit"]
    assert (audit["source"], audit["sessions"]) == ("model-labelled", 2)
    assert audit["agreement"]["resolution"]["same"]["value"] == 0.5
    assert audit["corrected"]["resolution"]["value"] is None


def test_audit_command_draws_and_reports_only_until(create_harness, sqlite_url, monkeypatch):
    harness = create_harness()
    for harness.now in (time.time() - 2 * DAY - 60, time.time() - 2 * DAY + 60):
        harness.add_sessions([(UNRESOLVED, RESOLVED)], span_seconds=1)
    monkeypatch.setenv("MONITOR_DATABASE_URL", sqlite_url)
    monkeypatch.setenv("MONITOR_AUDIT_MODEL", AUDIT_MODEL)
    assert "audited 1 more session." in invoke_cli("audit", "--until", "2d")
    assert "2 random sessions" in invoke_cli("audit")
    output = invoke_cli("audit", "--until", "2d")
    assert "t1: resolution" in output and "t2: resolution" not in output
