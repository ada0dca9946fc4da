"""The experiments pages in Chromium."""

from copy import replace

from playwright.sync_api import expect

from monitor.evals.core.results import CheckResult
from monitor.evals.suite_files import load_suite
from tests.evals.helpers import build_eval_run, build_scored_run, store_eval_run
from tests.evals.test_examples import EXAMPLES_DIRECTORY
from tests.web import factories


def test_invalid_edit_is_kept_and_valid_edit_is_downloaded_and_pastes_into_suite(
    page, app_context, client, tmp_path
):
    factories.store_sessions(app_context, [factories.build_session(1)])
    page.goto(str(client.base_url.join("/sessions/1/case")))
    editor = page.get_by_label("The draft, in YAML")
    edited_text = editor.input_value().replace("My printer", "Mon écran </textarea>")
    invalid_text = "\n" + edited_text.replace("criteria:", "critera:")

    editor.fill(invalid_text)
    page.get_by_role("button", name="Download").click()
    expect(page.get_by_role("alert")).to_contain_text("line 5: ")
    expect(editor).to_have_value(invalid_text)

    editor.fill(edited_text)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    expect(page.get_by_role("alert")).to_have_count(0)
    assert download.value.path().read_bytes() == edited_text.encode()
    suite_path = tmp_path / "suite.yaml"
    suite_path.write_text((EXAMPLES_DIRECTORY / "sql/suite.yaml").read_text() + edited_text)
    case = load_suite(suite_path).content.cases[-1]
    assert case.input == "Mon écran </textarea> is broken."
    assert download.value.suggested_filename == f"{case.id}.yaml"


def test_compare_from_oldest_run_skips_unfit_runs_and_shows_regression(page, app_context, client):
    store_eval_run(app_context, build_eval_run(a="ppppp", b="ppppp"))
    store_eval_run(app_context, build_eval_run(a="ppppp", b="fffff"))
    store_eval_run(app_context, build_eval_run(a="ppppp"), partial=True)
    page.goto(str(client.base_url.join("/experiments/1")))
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("h1")).to_have_text("Run 1 against run 2")
    expect(page.locator(".notice.bad")).to_contain_text("Regression.")


def test_degraded_case_and_its_results_are_in_view_on_phone(phone_page, app_context, client):
    case_id = "x" * 200
    findings = (CheckResult("criterion_1", "y" * 200, False, "z" * 200),)
    for score in (0.8, 0.0):
        run = build_scored_run(**{case_id: [score]})
        store_eval_run(
            app_context, replace(run, trials=[replace(run.trials[0], findings=findings)])
        )

    def assert_horizontally_in_view(text):
        box = phone_page.get_by_text(text, exact=True).last.bounding_box()
        assert box["x"] >= 0 and box["x"] + box["width"] <= phone_page.viewport_size["width"]

    phone_page.goto(str(client.base_url.join("/experiments/compare?before=1&after=2")))
    expect(phone_page.locator(".notice.mixed")).to_contain_text("1 case degraded")
    for text in ("Degraded", "80% → 0%", "Failed"):
        assert_horizontally_in_view(text)
    phone_page.get_by_role("link", name=case_id).click()
    assert_horizontally_in_view("Not met")
