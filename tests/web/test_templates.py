"""Template branches for uncommon states.

mypy does not check templates, so only rendering a branch detects a reference to a missing
attribute.
"""

import math
from copy import replace

import pytest

from monitor.calibration import review
from monitor.calibration.audit_report import AuditDisagreement, AuditReport
from monitor.calibration.core.correction import MIN_LABEL_COUNT
from monitor.calibration.report import build_calibration_report
from monitor.domain.durations import DAY, HOUR
from monitor.domain.signals import Choice
from monitor.domain.verdict import Spend, Usage, Verdict
from monitor.evals import queries as eval_queries
from monitor.evals.core.results import CheckResult, Experiment, Trial
from monitor.reports.overview import build_overview
from monitor.storage import spend, verdicts
from tests.support.pipeline import PROJECT, START_TIME
from tests.web.factories import JUDGE, build_session, store_sessions, update_project_columns


def assert_page_contains(client, url, *expected_texts):
    html = client.get(url).raise_for_status().text
    assert [text for text in expected_texts if text not in html] == [], url


def store_eval_run(app_context, trials, **changes):
    experiment = Experiment(suite="smoke", cases=len(trials), repeats=1, started_at=START_TIME)
    with app_context.db.begin_write() as tx:
        experiment = eval_queries.insert_experiment(tx, replace(experiment, **changes))
        eval_queries.insert_trials(tx, experiment.id, list(enumerate(trials)))


def test_overview_shows_uncounted_sessions_staleness_floor_and_spend(app_context, client):
    store_sessions(app_context, [build_session(1, state="open", signals=None)])
    last_read = START_TIME - DAY
    update_project_columns(app_context, unthreaded=2, live_from=last_read, read_until=last_read)
    assert_page_contains(client, "/", "will count once idle", "2 runs had no", "Source not read")

    store_sessions(app_context, [build_session(id, HOUR, "unresolved") for id in range(2, 12)])
    update_project_columns(app_context, floors={"resolution": 0.9})
    with app_context.db.begin_write() as tx:
        spend.add_spend(tx, START_TIME, Spend(calls=100, tokens=5000, usd=0.25))
    assert_page_contains(
        client, "/", "floor of 90.0%", ">Floor<", "1 open session", "Left out: 2 runs", "$2.50"
    )


def test_overview_titles_custom_choice_signal_by_name(app_context, client):
    store_sessions(app_context, [build_session(1, signals={"user_intent": "refund"})])
    signal = Choice(type="choice", question="Which intent?", choices=["refund", "other"])
    app_context.configure_project(PROJECT, {"user_intent": signal})
    assert_page_contains(client, "/", "<h2>User intent</h2>", "user_intent=refund")


def test_overview_collapses_all_but_three_ended_drops(populated_client, monkeypatch):
    def build_overview_with_ended_drops(*arguments):
        overview = build_overview(*arguments)
        finding = overview.report.findings[0]
        ended_drop = replace(finding.drop, ended_at=START_TIME - HOUR, end_reason="recovered")
        findings = [replace(finding, drop=ended_drop)] * 5
        return replace(overview, report=replace(overview.report, findings=findings))

    monkeypatch.setattr(
        "monitor.web.routes.overview.build_overview", build_overview_with_ended_drops
    )
    assert_page_contains(populated_client, "/", "Recovered", ", ended <time", "2 earlier drops")


def test_sessions_page_shows_filter_chips_and_empty_results(populated_client):
    assert_page_contains(populated_client, "/sessions?tone=2&tone=3", "Tone: 2", "Tone: 3")
    assert_page_contains(populated_client, "/sessions?thread=missing", "No session matches")
    assert_page_contains(
        populated_client, "/sessions?before=1.0_1", "No more matches", "Go to the previous page"
    )


def test_session_page_shows_truncation_returns_and_siblings(app_context, client):
    session = build_session(1, returns=2, signals=None)
    sibling = build_session(2, DAY, thread_id=session.thread_id, state="unreadable", signals=None)
    store_sessions(app_context, [session, sibling], {sibling.id: []})
    verdict = Verdict(
        judge_version=JUDGE.version, signals={}, reasoning="", shortened="3 tool results"
    )
    with app_context.db.begin_write() as tx:
        verdicts.save_verdicts(tx, [(session, verdict)], START_TIME)
    assert_page_contains(client, "/sessions/1", "3 tool results", "2 times", "An earlier session")
    assert_page_contains(client, "/sessions/2", "No messages to show", "A later session")


def test_calibration_page_shows_skips_manual_labels_and_versions(app_context, client, monkeypatch):
    def build_report_with_two_versions(*arguments):
        report = build_calibration_report(*arguments)
        return replace(report, versions=[*report.versions, "older"])

    sessions = [build_session(id) for id in range(1, MIN_LABEL_COUNT + 2)]
    project = store_sessions(app_context, sessions)
    answers = {"resolution": "partial", "failure_reason": "tool_failure"}
    for _ in range(MIN_LABEL_COUNT):
        case = review.claim_next_case(app_context, project, -math.inf)
        review.submit_label(app_context, project, case.session_id, 1, answers)
    case = review.claim_next_case(app_context, project, -math.inf)
    review.skip_case(app_context, project, case.session_id, 1)
    review.label_session(app_context, project, case.session_id, 1, answers)
    monkeypatch.setattr(
        "monitor.web.routes.calibration.build_calibration_report", build_report_with_two_versions
    )
    assert_page_contains(
        client,
        "/calibration?signal=resolution",
        *("1 skipped", "drawn labels", "1 picked label", "Tool failure"),
        *("version=older", "Disagreements on resolution", "Show every signal"),
    )


def test_calibration_page_shows_audit_as_model_labelled(app_context, client, monkeypatch):
    def build_report_with_audit(*arguments):
        report = build_calibration_report(*arguments)
        (comparison,) = report.comparisons
        disagreement = AuditDisagreement(1, 1, "t", "resolution", "confirmed", "partial", "<i>No.")
        agreement = {"resolution": comparison.picked}
        audit = AuditReport("large", 9, 2, agreement, report.corrected, [disagreement])
        return replace(report, audit=audit)

    project = store_sessions(app_context, [build_session(1)])
    review.label_session(app_context, project, 1, 1, {"resolution": "partial"})
    assert_page_contains(client, "/calibration", "MONITOR_AUDIT_MODEL")
    monkeypatch.setattr(
        "monitor.web.routes.calibration.build_calibration_report", build_report_with_audit
    )
    assert_page_contains(
        client,
        "/calibration",
        *("Audit by large (model-labelled)", "2 without an answer", "&lt;i&gt;No."),
        *("Model labels&nbsp;↓", "/sessions/1?revision=1"),
    )


@pytest.fixture
def eval_runs(app_context):
    """Run 1 passed. Run 2 is unfinished, and its case `refund` has an error and no transcript."""
    passed_trial = Trial(case="greeting", status="passed", score=1.0)
    store_eval_run(app_context, [passed_trial, replace(passed_trial, case="refund")])
    trial = Trial(
        case="refund",
        status="error",
        error="The judge timed out.",
        judge_version="v2",
        shortened="3 tool results",
        findings=(CheckResult("polite", "Is polite", None, path="escalation"),),
        usage=Usage(input_tokens=900, output_tokens=100, usd=0.5),
    )
    store_eval_run(
        app_context,
        [passed_trial, trial],
        repeats=2,
        commit="abcdef0123",
        dirty=True,
        judge_model="small",
    )


def test_eval_pages_show_errors_versions_and_cost(client, eval_runs):
    assert_page_contains(client, "/experiments", "Unfinished", "1 error")
    assert_page_contains(
        client, "/experiments/2", "abcdef01</code> with changes", "2 trials to go", "$0.50"
    )
    assert_page_contains(
        client,
        "/experiments/2/case?case=refund",
        *("No transcript", "The judge timed out.", "3 tool results", "escalation:", "Not scored"),
    )
    assert_page_contains(client, "/experiments/compare?before=1&after=2", "notice mixed")
    assert_page_contains(client, "/experiments/compare?before=1&after=1", "Same")


def test_run_page_preselects_full_run_as_baseline(app_context, client):
    trials = [Trial(case="greeting", status="passed", score=1.0)]
    for is_partial in (False, True, False):
        store_eval_run(app_context, trials, partial=is_partial, ended_at=START_TIME)
    assert_page_contains(client, "/experiments/3", 'value="1" selected', "run 2, selected cases")


def test_eval_run_list_is_paginated(client, eval_runs, monkeypatch):
    monkeypatch.setattr("monitor.web.routes.evals.RUNS_PER_PAGE", 1)
    assert_page_contains(client, "/experiments", "smoke, run 2", '"/experiments?before=2"')
    assert_page_contains(client, "/experiments?before=2", "smoke, run 1")
