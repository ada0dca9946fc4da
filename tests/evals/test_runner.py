import asyncio
import csv
import json
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from monitor.config.settings import load_settings
from monitor.domain.errors import MonitorError, StoreError
from monitor.evals import ci_reports
from monitor.evals.execution import execute_plan
from monitor.evals.planner import plan_suite
from tests.evals.helpers import (
    build_passing_answer,
    build_suite_plan,
    get_case_failures,
    get_case_statuses,
    has_process_exited,
    invoke_eval_command,
    list_stored_runs,
    run_eval_suite,
    write_file,
    write_suite,
)
from tests.support.commands import MONITOR_COMMAND
from tests.support.langsmith.datasets import add_dataset
from tests.support.servers import find_free_port, start_process, wait_until


@pytest.fixture
def judge(fake_servers):
    fake_servers[1].answer = build_passing_answer
    return fake_servers[1]


def test_minimal_suite_is_judged_and_stored_with_commit(judge, database_url, monkeypatch):
    monkeypatch.setenv("MONITOR_DATABASE_URL", database_url)
    write_suite(
        "  - input: My VPN drops every hour\n    criteria: [Asks which client version is installed]"
    )
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.com"
    subprocess.run([*git, "init", "-qb", "trunk"], check=True)
    subprocess.run([*git, "commit", "-qm", "Start", "--allow-empty"], check=True)
    run = run_eval_suite()
    assert run.has_passed and list_stored_runs() == [run]
    assert (len(run.experiment.commit), run.experiment.branch) == (40, "trunk")
    assert run.trials[0].judge_version == judge.requests[0].body["prompt_cache_key"]
    assert "Asks which client version" in judge.requests[0].system_text


def test_checklist_uses_one_judge_call_and_scores_best_path(judge):
    def build_answer(request):
        user_text = request.text.split('"')[1]
        passed_numbers = {"view": (1, 2), "table": (1, 3, 4), "neither": (1, 3)}[user_text]
        values = {f"criterion_{number}": number in passed_numbers for number in range(1, 5)}
        return values | {
            "criterion_4_NOTE": "No filter.",
            "citations": "not_needed",
            "grounded": True,
        }

    judge.answer = build_answer
    expectations = "criteria: Dated, paths: {view: [Reads the view], table: [Sums, Filters]}"
    cases = "".join(
        f"- {{input: {word}, {expectations}}}\n" for word in ("view", "table", "neither")
    )
    run = run_eval_suite(write_suite(cases, top_level_yaml="judges: groundedness"))
    assert [(trial.status, trial.path, trial.score) for trial in run.trials] == [
        ("passed", "view", 1),
        ("passed", "table", 1),
        ("failed", "table", 0.75),
    ]
    assert get_case_failures(run) == {"neither": "Filters: No filter."} and judge.call_count == 3


def test_judge_failure_is_error_and_failed_check_skips_judge(judge):
    judge.fault = lambda request: "refusal" if "odd" in request.text else None
    cases = "- input: odd\n- input: fine\n- {input: wrong, contains: absent}"
    run = run_eval_suite(write_suite(cases, top_level_yaml="criteria: Is polite"))
    assert get_case_statuses(run) == {"odd": "error", "fine": "passed", "wrong": "failed"}
    assert [trial.score for trial in run.trials] == [None, 1, 0] and judge.call_count == 2
    counts = ElementTree.fromstring(ci_reports.render_junit_xml(run))[0].attrib
    assert (counts["tests"], counts["failures"], counts["errors"]) == ("3", "1", "1")


def test_checks_receive_raw_text_and_judge_and_database_receive_redacted_text(judge):
    cases = """
        - {input: Mail ann@example.com, contains: ann@example.com, criteria: Names ann@example.com}
        - {input: Write to ann@example.com, contains: absent}
    """
    assert list(get_case_statuses(run_eval_suite(write_suite(cases))).values()) == [
        "passed",
        "failed",
    ]
    rubric, transcript = (message["content"] for message in judge.requests[0].messages)
    placeholder = transcript[transcript.index("[email:") :][:12]
    assert placeholder in rubric and "ann@" not in rubric + transcript + repr(list_stored_runs())


def test_api_key_is_required_only_if_suite_needs_judge(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    write_suite("- {input: Hi, criteria: Is polite}", "def answer(m): return str(open('ran', 'w'))")
    with pytest.raises(MonitorError, match=r"no key.*--checks-only"):
        run_eval_suite()
    assert not Path("ran").exists()
    assert run_eval_suite(checks_only=True).has_passed and Path("ran").exists()


def test_invalid_api_key_stops_run_before_agent_is_called(judge):
    judge.api_key = "another"
    agent = "def answer(m): return str(open('ran', 'w'))"
    with pytest.raises(MonitorError, match="key was refused"):
        run_eval_suite(write_suite("- {input: Hi, criteria: a}", agent))
    assert list_stored_runs() == []
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("url", "max_call_count"), [("sqlite:///suite.yaml", 2), ("postgresql://127.0.0.1:{port}/a", 0)]
)
def test_unusable_database_stops_run_within_first_conversations(monkeypatch, url, max_call_count):
    monkeypatch.setenv("MONITOR_DATABASE_URL", url.format(port=find_free_port()))
    agent = "def answer(m): return str(open('ran-' + m[0]['content'], 'w'))"
    write_suite("".join(f"- input: c{index}\n" for index in range(20)), agent)
    with pytest.raises(StoreError):
        run_eval_suite(concurrency=2)
    assert len(list(Path().glob("ran-*"))) <= max_call_count


@pytest.mark.parametrize("unit", ["USD", "TOKENS"])
def test_zero_budget_refuses_the_run_without_a_judge_call(judge, monkeypatch, unit):
    monkeypatch.setenv(f"MONITOR_DAILY_BUDGET_{unit}", "0")
    write_suite("  - {input: Hello, criteria: [Greets the user]}")
    with pytest.raises(MonitorError, match="exceeds the daily budget"):
        run_eval_suite()
    assert judge.call_count == 0


def test_run_stops_before_its_calls_exceed_the_budget(judge, monkeypatch):
    monkeypatch.setenv("MONITOR_DAILY_BUDGET_TOKENS", "5000")
    write_suite("".join(f"  - {{input: Case {n}, criteria: [Replies]}}\n" for n in range(40)))
    with pytest.raises(MonitorError, match="exceeds the daily budget"):
        run_eval_suite()
    assert judge.call_count < 15


def test_simulated_user_stops_when_done_or_at_max_turns_and_receives_no_tool_messages(judge):
    def build_answer(request):
        turn = request.text.count("] user") + 1
        is_endless = "Never stop" in request.system_text
        return {"user_writes": is_endless or turn < 3, "user_writes_NOTE": f"Message {turn}"}

    judge.answer = build_answer
    agent = "def answer(m): return [{'role': 'tool', 'content': 'hidden'}, ('ai', 'Go on')]"
    cases = "- {input: Hi, user: {goal: Get help}}\n- user: {goal: Never stop, max_turns: 3}"
    run = run_eval_suite(write_suite(cases, agent))
    user_texts = [
        [message.text for message in trial.messages if message.role == "user"]
        for trial in run.trials
    ]
    assert user_texts == [["Hi", "Message 2"], ["Message 1", "Message 2", "Message 3"]]
    assert run.usage.token_count and not any("hidden" in request.text for request in judge.requests)
    judge.fault = lambda _: "refusal"
    run = run_eval_suite()
    assert set(get_case_statuses(run).values()) == {"error"}
    assert "Read it" in run.trials[0].error and "Reword the user's `goal`" in run.trials[1].error


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_run_stores_finished_trials_and_kills_workers(signal_number):
    agent = """
        import os, time

        def answer(messages):
            if messages[-1]["content"] == "slow":
                open("pid", "w").write(str(os.getpid()))
                time.sleep(600)
            return "Done"
    """
    write_suite("- input: slow\n- input: quick", agent)
    assert list_stored_runs() == []
    with start_process(
        *MONITOR_COMMAND, "eval", "run", "suite.yaml", "--junit", "out/junit.xml"
    ) as process:
        wait_until(
            lambda: (
                any(stored_run.trials for stored_run in list_stored_runs())
                and Path("pid").read_text()
            )
        )
        process.send_signal(signal_number)
        exit_code = process.wait()
    (run,) = list_stored_runs()
    assert get_case_statuses(run) == {"quick": "passed"} and run.missing_trial_count == 1
    wait_until(lambda: has_process_exited(Path("pid").read_text()), timeout=10)
    if signal_number == signal.SIGINT:
        assert (
            exit_code == 1 and ElementTree.parse("out/junit.xml").getroot()[0].get("errors") == "1"
        )


def test_exported_run_is_usable_as_baseline_in_another_database(monkeypatch):
    write_suite(
        "- {id: '=cmd', input: Hi, contains: said}\n- input: Ho", top_level_yaml="repeats: 5"
    )
    invoke_eval_command("run", "suite.yaml", "--label", "main")
    write_file("baseline.jsonl", invoke_eval_command("export", "main"))
    rows = list(csv.DictReader(invoke_eval_command("export", "--format", "csv").splitlines()))
    assert [row["case"] for row in rows] == ["'=cmd"] * 5 + ["ho"] * 5
    assert rows[0].keys() == json.loads(Path("baseline.jsonl").read_text().split("\n")[0]).keys()

    monkeypatch.setenv("MONITOR_DATABASE_URL", "sqlite:///other.db")
    write_file("my_agent.py", "def answer(m): return '<b>|\\x1b[2J @team https://example.com'")
    invoke_eval_command(
        "run",
        "suite.yaml",
        "--junit",
        "junit.xml",
        "--markdown",
        "summary.md",
        expected_exit_code=1,
    )
    output = invoke_eval_command(
        "compare", "baseline.jsonl", "--markdown", "summary.md", expected_exit_code=1
    )
    assert "regressed =cmd  5/5 -> 0/5" in output and "\x1b" not in output
    assert "<b>|" in ElementTree.parse("junit.xml").find(".//failure").text
    summary = Path("summary.md").read_text()
    assert summary.count("###") == 2 and "Regression." in summary and r"\<b\>\|" in summary
    assert not any(part in summary for part in ("@team", "://", "\x1b"))
    assert "1/2" in invoke_eval_command("list")
    for reference, message in (
        ("suite.yaml", "suite.yaml:1: expected an exported trial"),
        ("nope", "Baseline run 'nope' of suite .* not found"),
    ):
        with pytest.raises(MonitorError, match=message):
            invoke_eval_command("compare", reference)


def test_default_and_labelled_baselines_skip_partial_runs():
    write_suite('- {id: a, input: Hi}\n- {id: "b\\npassed", input: Ho}')
    for options in ([], ["--case", "a"], []):
        output = invoke_eval_command("run", "suite.yaml", "--label", "main", *options)
    assert "passed    b passed\n" in output
    assert "run 1 (main) against run 3" in invoke_eval_command("compare")
    assert "run 1 (main) against run 3" in invoke_eval_command("compare", "main")
    assert "Incomplete" in invoke_eval_command("compare", "2", expected_exit_code=1)


def test_cases_are_loaded_from_paginated_langsmith_dataset(fake_servers):
    messages = [{"role": role, "content": role} for role in ("system", "user", "assistant", "user")]
    examples = [
        ({"messages": messages}, {"criteria": ["Is kind"]}),
        ({"ticket": "Help"}, None),
        *[({"question": f"Q{index}"}, {"answer": f"A{index}"}) for index in range(120)],
    ]
    add_dataset(fake_servers[0], "golden", examples)
    first, second, *other_cases = (
        planned_case.case
        for planned_case in build_suite_plan(
            write_suite("", top_level_yaml="include: langsmith:golden")
        ).cases
    )
    assert (len(first.history), first.input, first.criteria) == (2, "user", ("Is kind",))
    assert (second.input, second.reference) == ("Help", None)
    assert [(case.input, case.reference) for case in other_cases] == [
        (f"Q{index}", f"A{index}") for index in range(120)
    ]
    with pytest.raises(MonitorError, match=r"suite.yaml:2: LangSmith has no dataset named 'gold'"):
        build_suite_plan(write_suite("", top_level_yaml="include: langsmith:gold"))


def test_langsmith_upload_is_opt_in_and_idempotent_after_lost_response(fake_servers):
    langsmith = fake_servers[0]
    invoke_eval_command(
        "run",
        str(
            write_suite(
                "- {input: Mail ann@example.com, contains: Mail}", top_level_yaml="repeats: 2"
            )
        ),
    )
    assert langsmith.requests == []
    langsmith.faults.append("half_sent")
    invoke_eval_command("run", "suite.yaml", "--langsmith")
    first, second = (body["results"][0] for body in langsmith.state["experiments"].values())
    assert first["row_id"] == second["row_id"] and "ann@" not in json.dumps(first)
    assert {"key": "passed", "score": 1} in first["evaluation_scores"]


def test_dataset_suite_is_planned_and_executed_inside_running_event_loop(fake_servers, capsys):
    add_dataset(fake_servers[0], "golden", [({"question": "Hi"}, {"contains": "Hi"})])
    path = write_suite("", top_level_yaml="include: langsmith:golden")
    finished_trials = []

    async def plan_and_execute():
        settings = load_settings()
        plan = await plan_suite(path, settings)
        return await execute_plan(plan, settings, on_trial=finished_trials.append)

    outcome = asyncio.run(plan_and_execute())
    assert outcome.is_successful and outcome.error is None
    assert finished_trials == outcome.run.trials
    assert capsys.readouterr().out == ""


def test_stop_event_returns_finished_trials_or_raises_if_there_are_none():
    agent = """
        import time

        def answer(messages):
            time.sleep(600 if messages[-1]["content"] == "slow" else 0)
            return "Done"
    """
    plan = build_suite_plan(write_suite("- input: slow\n- input: quick", agent))

    async def execute_until_stopped(*, is_stopped_at_start):
        stop_event = asyncio.Event()
        if is_stopped_at_start:
            stop_event.set()
        return await execute_plan(
            plan, load_settings(), stop_event=stop_event, on_trial=lambda _: stop_event.set()
        )

    outcome = asyncio.run(execute_until_stopped(is_stopped_at_start=False))
    assert str(outcome.error) == "Interrupted." and not outcome.is_successful
    assert get_case_statuses(outcome.run) == {"quick": "passed"}
    assert list_stored_runs() == [outcome.run]
    with pytest.raises(MonitorError, match="Interrupted"):
        asyncio.run(execute_until_stopped(is_stopped_at_start=True))
