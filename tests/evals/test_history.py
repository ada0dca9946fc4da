"""Selection of baselines, and paging of stored runs."""

from copy import replace
from xml.etree import ElementTree

import pytest

from monitor.domain.errors import MonitorError
from monitor.evals import ci_reports, history
from tests.evals.helpers import (
    build_eval_run,
    build_scored_run,
    invoke_eval_command,
    store_eval_run,
)
from tests.web import factories


@pytest.fixture
def app_context(sqlite_url):
    with factories.open_app_context(sqlite_url) as app_context:
        yield app_context


def test_baseline_is_found_behind_any_number_of_unfit_runs(app_context):
    store_eval_run(app_context, build_eval_run(a="p", b="p"), label="main")
    for _ in range(110):
        store_eval_run(app_context, build_eval_run(a="p"), partial=True, label="main")
    store_eval_run(app_context, build_eval_run(a="p", b="p"), judge_model="other", label="main")
    store_eval_run(app_context, build_eval_run(a="p", b="f"))
    for reference in ("", "main"):
        assert history.find_run_pair(app_context, reference, "latest")[0].experiment.id == 1


def test_partial_baseline_is_selected_only_if_it_has_all_cases(app_context):
    store_eval_run(app_context, build_eval_run(a="p", b="p"))
    for case_id in "abb":
        store_eval_run(app_context, build_eval_run(**{case_id: "p"}), partial=True)
    baselines = [history.find_run_pair(app_context, "", after)[0] for after in ("3", "4")]
    assert [baseline.experiment.id for baseline in baselines] == [1, 3]


def test_compare_warns_if_baseline_is_newer(app_context):
    store_eval_run(app_context, build_eval_run(a="ppppp"))
    store_eval_run(app_context, build_eval_run(a="fffff"))
    assert "Reversed" not in invoke_eval_command("compare", "1", "2", expected_exit_code=1)
    assert "Reversed order: the baseline, run 2," in invoke_eval_command("compare", "2", "1")


def test_compare_names_checks_only_run_as_cause_of_mismatch(app_context):
    run = build_eval_run(a="p")
    store_eval_run(app_context, run)
    judged_run = replace(run, trials=[replace(run.trials[0], judge_version="v1")])
    store_eval_run(app_context, judged_run, judge_model="small")
    with pytest.raises(MonitorError, match="first used checks only, and the second the judge sm"):
        invoke_eval_command("compare")


def test_degraded_case_is_flagged_in_terminal_and_markdown(app_context, tmp_path):
    store_eval_run(app_context, build_scored_run(refund=[0.8] * 5, steady=[0.8] * 5))
    store_eval_run(app_context, build_scored_run(refund=[0.0] * 5, steady=[0.6] * 5))
    output = invoke_eval_command("compare", "--markdown", str(tmp_path / "summary.md"))
    markdown = (tmp_path / "summary.md").read_text()
    assert "degraded  refund  0/5 -> 0/5, score 80% -> 0%" in output
    assert "| refund | degraded | 0/5 | 0/5 | 80% to 0% |" in markdown and "steady" not in markdown
    for text in (output, markdown):
        assert "Lower scores." in text and "1 case degraded" in text and "1 worse" in text


def test_case_with_unfinished_repeats_has_not_passed():
    run = build_eval_run(done="pppp", failing="fppp", stopped="pppp")
    run = replace(run, trials=[*run.trials[:4], replace(run.trials[4], error="No."), run.trials[8]])
    assert [case.status for case in run.cases] == ["passed", "failed", "unfinished"]
    junit = ElementTree.fromstring(ci_reports.render_junit_xml(run))
    assert junit.find(".//*[@name='stopped']/skipped").get("message") == "unfinished (1 of 4)"
    assert b"1 of 3 cases passed" in ci_reports.render_run_markdown(run)


@pytest.mark.parametrize("page_size", [1, 3, 7, 8])
def test_pages_cover_every_run_once_in_both_directions(app_context, page_size):
    for index in range(10):
        store_eval_run(app_context, build_eval_run(a="p"), suite="s" if index % 4 else "other")
    pages = [history.load_run_page(app_context, page_size, "s")]
    while cursor := pages[-1].next_cursor:
        page = history.load_run_page(app_context, page_size, "s", cursor)
        assert history.load_run_page(app_context, page_size, "s", page.previous_cursor) == pages[-1]
        assert (page.offset, page.total_count) == (len(pages) * page_size, 7)
        pages.append(page)
    assert [run.experiment.id for page in pages for run in page.runs] == [10, 8, 7, 6, 4, 3, 2]


def test_redirected_list_has_one_line_for_each_run(app_context):
    for _ in range(3):
        store_eval_run(app_context, build_eval_run(a="p"), label="x" * 60, partial=True)
    _, row = invoke_eval_command("list", "--before", "3", "--limit", "1").splitlines()
    assert row.startswith("2 ") and "1/1, selected cases, checks only" in row
