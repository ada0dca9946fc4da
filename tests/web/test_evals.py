import asyncio
import re
from copy import replace

import pytest
import yaml
from fastapi.testclient import TestClient
from markupsafe import escape

from monitor.evals.core.results import CheckResult
from monitor.web.app import create_console_app
from tests.evals.helpers import (
    build_eval_run,
    run_eval_suite,
    store_eval_run,
    write_file,
    write_suite,
)
from tests.support.pipeline import PipelineHarness
from tests.web import factories


@pytest.fixture
def pipeline(sqlite_url, fake_servers):
    harness = PipelineHarness(sqlite_url, *fake_servers)
    yield harness
    harness.db.close()


@pytest.fixture
def console_client(pipeline):
    return TestClient(create_console_app(pipeline.app_context), base_url="http://127.0.0.1")


def test_eval_pages_list_show_and_compare_runs_with_escaped_output(console_client):
    assert "No runs yet" in console_client.get("/experiments").text
    run_eval_suite(
        write_suite(
            "- {id: 'a/b?', input: Hi, contains: said}\n- input: Ho", top_level_yaml="repeats: 5"
        )
    )
    write_file("my_agent.py", "def answer(m): return '<script>alert(1)</script>'")
    run_eval_suite(label="<i>new")
    expected_texts = {
        "/experiments": "&lt;i&gt;new",
        "/experiments/2": "/experiments/2/case?case=a%2Fb%3F",
        "/experiments/compare?before=1&after=2": "Regression.",
        "/experiments/compare?before=2&after=1": "Regression.",
        "/experiments/2/case?case=a%2Fb%3F&repeat=3": "&lt;script&gt;alert",
        "/experiments/2/case?case=a%2Fb%3F&before=1": "You said: Hi",
    }
    for url, expected in expected_texts.items():
        text = console_client.get(url).text
        assert expected in text and "<script>alert" not in text and "<i>" not in text, url
    for url in ("/experiments/3", f"/experiments/{10**30}", "/experiments/1/case?case=x"):
        assert console_client.get(url).status_code == 404


def test_session_is_drafted_as_redacted_case(pipeline, console_client):
    pipeline.add_turn("t1", 3600, "</textarea> Call +44 20 7946 0958")
    asyncio.run(pipeline.run_once())
    url = f"/sessions/{pipeline.list_sessions()[0].id}/case"
    assert "&lt;/textarea&gt; Call [phone:" in console_client.post(url).text
    download = console_client.post(f"{url}?download=true")
    (case,) = yaml.safe_load(download.text)
    assert (
        case["source"].startswith("support/sessions/1/")
        and case["criteria"]
        and "7946" not in case["input"]
    )
    assert case["id"] in download.headers["content-disposition"]
    assert console_client.post("/sessions/999/case").status_code == 404


def test_sessions_with_same_first_message_get_distinct_case_ids(app_context, client):
    sessions = [factories.build_session(id, thread_id="thread") for id in (1, 2)]
    factories.store_sessions(app_context, sessions)
    drafts = (client.get(f"/sessions/{id}/case?download=true").text for id in (1, 2))
    assert client.post("/experiments/draft", data={"cases": "".join(drafts)}).status_code == 200


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("", "line 1: the file is empty"),
        ("[]", "line 1: the file has no case"),
        ("- input: 'Hi", "line 1: invalid YAML"),
        ("- {id: a, input: Hi}\n- {id: a, input: Ho}", "line 2: the id <code>a</code> is also at"),
        ("- input: Hi\n  matches: '('", "line 2: "),
    ],
)
def test_invalid_draft_is_returned_with_its_error(console_client, text, expected_error):
    response = console_client.post("/experiments/draft", data={"cases": text, "download": "true"})
    assert response.status_code == 400 and expected_error in response.text
    assert f">\n{escape(text)}\n</textarea>" in response.text


def test_draft_can_exceed_body_limit_of_other_routes(console_client):
    text = f"- {{id: a b, input: {'é' * 40_000}}}\n"
    response = console_client.post("/experiments/draft", data={"cases": text})
    assert "--case &#39;a b&#39;" in response.text
    assert console_client.get("/experiments/draft").url.path == "/experiments"


def test_any_run_can_be_chosen_as_baseline(app_context, client, monkeypatch):
    monkeypatch.setattr("monitor.web.routes.evals.MAX_MENU_RUNS", 2)
    monkeypatch.setattr("monitor.web.routes.evals.RUNS_PER_PAGE", 4)
    for label in ("release", "", "", "", "", ""):
        store_eval_run(app_context, build_eval_run(a="p"), label=label)

    def follow_link(response, text):
        (url,) = (
            href for href, link_text in factories.extract_links(response) if link_text == text
        )
        return client.get(url)

    run_page = client.get("/experiments/6")
    assert re.findall(r'<option value="(\d)"', run_page.text) == ["5", "4", "1"]
    last_page = follow_link(follow_link(run_page, "Choose from all 5 other runs"), "Next")
    assert "5 to 6 of 6 runs" in last_page.text
    assert "Run 2 against run 6" in follow_link(last_page, "Compare run 2 with run 6").text


def test_cases_of_run_and_comparison_are_paged(app_context, client):
    for _ in range(2):
        store_eval_run(app_context, build_eval_run(**{f"c{index}": "p" for index in range(101)}))
    for url in ("/experiments/2", "/experiments/compare?before=1&after=2"):
        links = factories.extract_links(client.get(url))
        text = client.get(next(href for href, link_text in links if link_text == "Next")).text
        assert "101 to 101 of 101 cases" in text and ">c100<" in text and ">c99<" not in text


def test_case_page_names_scored_path_and_unfinished_repeats(app_context, client):
    run = build_eval_run(a="pppp")
    findings = (
        CheckResult("c1", "Sums", False, path="table"),
        CheckResult("c2", "Reads", True, path="view"),
    )
    store_eval_run(
        app_context, replace(run, trials=[replace(run.trials[0], path="view", findings=findings)])
    )
    text = client.get("/experiments/1/case?case=a").text
    assert "Scored by the path <b>view</b>" in text and "table (not the scored path)" in text
    assert "Unfinished (1 of 4)" in client.get("/experiments/1").text
