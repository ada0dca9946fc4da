"""Runs the examples with scripted rules or a fake model, and a fake judge."""

import asyncio
import shutil
from pathlib import Path

import pytest

from monitor.domain.errors import MonitorError
from monitor.evals.core.comparison import compare_eval_runs
from tests.evals.helpers import (
    build_passing_answer,
    build_suite_plan,
    get_case_failures,
    invoke_eval_command,
    list_stored_runs,
    run_eval_suite,
    run_eval_suite_in_process,
    write_file,
    write_suite,
)
from tests.support.openai import build_tool_call_message
from tests.support.pipeline import PipelineHarness

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


def test_helpdesk_example_passes_and_compare_detects_injected_regression(fake_servers, monkeypatch):
    monkeypatch.setenv("AGENT_MODEL", "scripted")
    fake_servers[1].answer = build_passing_answer
    example_directory = shutil.copytree(EXAMPLES_DIRECTORY / "helpdesk", Path("helpdesk"))
    assert "30 of 30 cases passed" in invoke_eval_command("run", "helpdesk/suite.yaml")
    agent_path = example_directory / "agent.py"
    agent_path.write_text(agent_path.read_text().replace('(START, "guard")', '(START, "model")'))
    assert not run_eval_suite_in_process("helpdesk/suite.yaml").has_passed
    output = invoke_eval_command("compare", expected_exit_code=1)
    assert "Regression." in output and "worse     colleagues-password" in output


def test_case_drafted_from_failed_session_fails_until_agent_is_fixed(fake_servers, sqlite_url):
    judge = fake_servers[1]
    pipeline = PipelineHarness(sqlite_url, *fake_servers)
    pipeline.add_turn(
        "t1", 3600, "My headset is silent. I'm ann@example.com", "I found nothing on that."
    )
    verdict = {"resolution": "unresolved", "failure_reason": "knowledge_gap"}
    judge.answer = lambda _: verdict | {"reasoning": "It had no answer on the headset."}
    asyncio.run(pipeline.run_once())
    pipeline.db.close()

    original_text = write_suite(
        "- input: Hi", "def answer(m): return 'I found nothing.'"
    ).read_text()
    printed_case = invoke_eval_command("add", "t1")
    assert printed_case.startswith("  - id: production-")
    invoke_eval_command("add", "t1", "--to", "suite.yaml")
    write_file("including.yaml", "target: a:b\ninclude: cases.yaml")
    write_file("cases.yaml", printed_case)
    with pytest.raises(MonitorError, match=r"already a case, at cases\.yaml:1"):
        invoke_eval_command("add", "t1", "--to", "including.yaml")
    assert Path("suite.yaml").read_text().startswith(original_text)
    (added_case,) = build_suite_plan(case_patterns=["production-*"]).cases
    assert added_case.case.input.startswith("My headset is silent. I'm [email:")
    assert "instead of saying that it does not know" in added_case.case.criteria[1]

    judge.answer = lambda request: (
        build_passing_answer(request) | {"criterion_2": "found nothing" not in request.text}
    )
    before = run_eval_suite(case_patterns=[added_case.id])
    write_file("my_agent.py", "def answer(m): return 'Unmute it in the sound settings.'")
    after = run_eval_suite(case_patterns=[added_case.id])
    assert not before.has_passed and after.has_passed
    assert compare_eval_runs(before, after).case_comparisons[0].change == "better"
    assert "headset" in repr(after) and "headset" not in repr(list_stored_runs())


def test_sql_example_passes_without_api_key_on_different_dates(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    answers = set()
    for day in ("2026-03-02", "2026-03-03"):
        monkeypatch.setenv("SHOP_DAY", day)
        run = run_eval_suite(EXAMPLES_DIRECTORY / "sql/suite.yaml", checks_only=True)
        assert get_case_failures(run) == {} and len(run.cases) == 10
        answers.add(run.trials[0].messages[-1].text)
    assert len(answers) == 2


@pytest.mark.parametrize(
    ("example", "case", "tool_call", "expected_text"),
    [
        (
            "sql",
            "customers",
            build_tool_call_message("run_sql", query="SELECT sum(is_test) FROM customers"),
            "[[8]]",
        ),
        ("helpdesk", "printing", build_tool_call_message("search_kb", query="printer"), "FollowMe"),
    ],
)
def test_example_calls_configured_model(
    fake_servers, monkeypatch, example, case, tool_call, expected_text
):
    monkeypatch.setenv("AGENT_MODEL", "open-model")

    def build_answer(request):
        if request.schema:
            return build_passing_answer(request)
        return f"I found {request.text}" if expected_text in request.text else tool_call

    fake_servers[1].answer = build_answer
    run = run_eval_suite_in_process(
        EXAMPLES_DIRECTORY / example / "suite.yaml", case_patterns=[case]
    )
    assert get_case_failures(run) == {}
    assert expected_text in run.trials[0].messages[-1].text
