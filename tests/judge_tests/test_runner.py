import asyncio
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

from monitor.calibration import review
from monitor.cli.ingestion import score_files
from monitor.config.settings import load_settings
from monitor.domain.errors import MonitorError
from monitor.domain.verdict import ProviderConfigurationError, ProviderError
from monitor.judge_tests.grading import grade_suite
from monitor.judge_tests.runner import JudgeTestRunner
from monitor.judge_tests.service import run_judge_tests
from monitor.judge_tests.suites import plan_judge_tests
from monitor.judge_tests.verdict_cache import CACHE_DIRECTORY
from monitor.judge_tests.versions import JudgeRepository
from monitor.judges.core.retry_policy import RetryPolicy
from tests.judge_tests.helpers import (
    JUDGE_YAML,
    build_labelled_conversation,
    write_anger_judge,
    write_conversation_file,
    write_file,
)
from tests.support.commands import run_monitor
from tests.support.in_process import invoke_cli
from tests.support.pipeline import PROJECT, PipelineHarness
from tests.support.servers import wait_until

HR_RULE_YAML = "rule: {projects: [hr]}\n"
NO_RETRY_POLICY = RetryPolicy(retry_timeout_seconds=0)


def get_single_result(report):
    [result] = report["judges"]
    return result


async def test_report_has_accuracy_matrix_disagreements_and_cost(judge_test_runner):
    judge = write_anger_judge()
    with Path("prompts/mood.jsonl").open("a") as file:
        print(json.dumps(build_labelled_conversation("Oh, wonderful.", angry=True)), file=file)
    report = await judge_test_runner(judge)
    angry = get_single_result(report)["signals"]["angry"]
    assert (angry["right"], angry["labelled"], report["passed"]) == (8, 9, True)
    # Wilson's interval for 8 of 9.
    assert (angry["low"], angry["high"]) == pytest.approx((0.565, 0.980), abs=0.001)
    assert (angry["values"], angry["matrix"]) == ([True, False], [[4, 1], [0, 4]])
    [mismatch] = get_single_result(report)["disagreements"]
    assert (mismatch["where"], mismatch["reasoning"]) == ("prompts/mood.jsonl:9", "Scripted.")
    assert report["spent"]["output_tokens"] == 9 * 60
    assert report["spent"]["usd"] > 0

    text = await judge_test_runner(judge, as_json=False)
    for part in ("8 of 9", "88.9% (56.5% to 98.0%)", "angry: false, labelled true", "mood: passed"):
        assert part in text


async def test_constant_judge_misses_every_shipped_threshold(judge_test_runner, fake_openai):
    fake_openai.answer = lambda _: {
        "resolution": "unresolved",
        "agent_error": False,
        "handed_off": False,
    }
    signals = get_single_result(await judge_test_runner())["signals"]
    missed = {name for name, accuracy in signals.items() if not accuracy["passed"]}
    assert missed == {"resolution", "agent_error", "handed_off"}
    assert "(2) knowledge_gap" in await judge_test_runner(as_json=False)


@pytest.mark.parametrize(("angry_count", "should_pass"), [(2, True), (3, False)])
async def test_threshold_is_inclusive(judge_test_runner, fake_openai, angry_count, should_pass):
    fake_openai.answer = None
    assert (await judge_test_runner(write_anger_judge(angry_count, calm_count=6)))[
        "passed"
    ] == should_pass


async def test_judge_failure_is_incorrect_fails_the_suite_and_is_not_cached(
    judge_test_runner, fake_openai
):
    judge = write_anger_judge()
    fake_openai.fault = lambda request: "Grr 1" in request.text and "refusal"
    result = get_single_result(await judge_test_runner(judge))
    angry = result["signals"]["angry"]
    assert (angry["right"], angry["labelled"], angry["passed"]) == (7, 8, True)
    assert (result["passed"], result["failures"][0]["kind"]) == (False, "refusal")
    fake_openai.fault = None
    second_report = await judge_test_runner(judge)
    assert (second_report["passed"], second_report["asked"], second_report["cached"]) == (
        True,
        1,
        7,
    )


async def test_label_names_and_values_are_normalized(judge_test_runner, fake_openai):
    fake_openai.answer = lambda _: {"resolution": "assumed", "tone": 4}
    path = write_conversation_file(
        "chats.jsonl",
        build_labelled_conversation("a", resolved=True, tone="4", handed_off="No", resolution=None),
        build_labelled_conversation(
            "b", Resolved="false", tone=4.0, resolution=["Confirmed", "assumed"]
        ),
        build_labelled_conversation(
            "c", resolution=["partial", "unresolved"], colour="red", handoff=True
        ),
        build_labelled_conversation("d", colour="blue"),
    )
    result = get_single_result(await judge_test_runner(path, path))
    assert {
        name: (accuracy["right"], accuracy["labelled"])
        for name, accuracy in result["signals"].items()
    } == {
        "resolution": (1, 2),
        "resolved": (1, 2),
        "tone": (2, 2),
        "handed_off": (1, 1),
    }
    assert fake_openai.call_count == 3
    assert result["unknown_labels"] == [
        "chats.jsonl:3: the label `colour` is not a signal of this judge, so it is not tested",
        "chats.jsonl:3: the label `handoff` is not a signal of this judge; "
        "did you mean `handed_off`?",
    ]


async def test_threshold_applies_to_the_binary_measure(judge_test_runner):
    judge = write_file(
        "refund.yaml",
        "name: refund\nsignals:\n  refund: {type: choice, question: Q, choices: [a, b], good: [a]}"
        "\ntests: {thresholds: {refund: 0.9}}",
    )
    path = write_conversation_file(
        "chats.jsonl",
        build_labelled_conversation("x", refund_good=True),
        build_labelled_conversation("y", refund_good=False),
    )
    accuracy = get_single_result(await judge_test_runner(judge, path))["signals"]["refund_good"]
    assert (accuracy["value"], accuracy["passed"]) == (0.5, False)


async def test_invalid_line_fails_the_suite_and_other_lines_are_tested(judge_test_runner):
    judge = write_anger_judge()
    with Path("prompts/mood.jsonl").open("a") as file:
        print(
            "\n{oops",
            json.dumps(build_labelled_conversation("Grr 0", angry=False)),
            sep="\n",
            file=file,
        )
    result = get_single_result(await judge_test_runner(judge))
    assert (result["passed"], result["signals"]["angry"]["right"]) == (False, 8)
    assert [error.partition(" ")[0] for error in result["faults"]] == [
        "prompts/mood.jsonl:10:",
        "prompts/mood.jsonl:11:",
    ]


@pytest.mark.parametrize(
    "conversations",
    [
        [],
        [build_labelled_conversation("a")],
        [build_labelled_conversation("a", colour=1)],
        [build_labelled_conversation("a", tone=9)],
    ],
)
async def test_no_usable_label_raises_before_any_call(
    judge_test_runner, fake_openai, conversations
):
    with pytest.raises(MonitorError, match=r"no (labelled )?conversation"):
        await judge_test_runner(write_conversation_file("chats.jsonl", *conversations))
    assert fake_openai.call_count == 0


async def test_request_equals_production_request_and_has_no_metadata(
    judge_test_runner, fake_openai
):
    write_anger_judge()
    write_file("monitor.toml", '[project.shop]\njudge_context = "Refunds take a week."')
    write_file(
        "prompts/hr.yaml", JUDGE_YAML.replace("mood", "hr").replace("angry", "sad") + HR_RULE_YAML
    )
    conversation = build_labelled_conversation("Grr, my order 7 is late.", angry=True) | {
        "metadata": {"hint": "ZEBRA"}
    }
    path = write_conversation_file("chats.jsonl", conversation)
    await judge_test_runner(path, project="shop")
    await score_files(load_settings(), [path], "shop", as_json=True)
    test_body, production_body = (request.body for request in fake_openai.requests)
    assert test_body == production_body
    assert "Refunds take a week." in str(test_body)
    assert "ZEBRA" not in str(test_body)


@pytest.mark.parametrize(
    ("extra_yaml", "project", "signal_count"),
    [
        (HR_RULE_YAML, "hr", 7),
        ("shadow: {share: 0.1}\n", None, 7),
        ("rule: {runner: langsmith}\n", None, 1),
    ],
)
async def test_judge_is_tested_in_its_production_call(
    judge_test_runner, fake_openai, extra_yaml, project, signal_count
):
    result = get_single_result(
        await judge_test_runner(write_anger_judge(1, 0, JUDGE_YAML + extra_yaml))
    )
    assert (result["project"], result["passed"]) == (project, True)
    assert len(fake_openai.requests[0].schema["required"]) - 2 == signal_count


async def test_cache_misses_only_on_changed_inputs_and_stores_no_transcript(
    judge_test_runner, fake_openai
):
    judge = write_anger_judge()
    conversations = [
        build_labelled_conversation("Grr, write to ann@example.com", angry=True),
        build_labelled_conversation("Hello 0", angry=False),
    ]
    assert (await judge_test_runner(judge, write_conversation_file("more.jsonl", *conversations)))[
        "asked"
    ] == 2
    assert "ann@example.com" not in str(fake_openai.requests)
    assert (await judge_test_runner(judge, "more.jsonl"))["asked"] == 0
    assert (await judge_test_runner(judge))["asked"] == 7

    write_file(judge, f"# A comment.\n{JUDGE_YAML.replace('0.75', '0.9')}")
    assert (await judge_test_runner(judge))["asked"] == 0
    assert (await judge_test_runner(judge, fresh=True))["asked"] == 8
    write_file("monitor.toml", 'judge_reasoning_effort = "high"')
    assert (await judge_test_runner(judge))["asked"] == 8
    write_file(judge, JUDGE_YAML.replace("Was", "Is"))
    assert (await judge_test_runner(judge))["asked"] == 8
    assert not any(b"Grr" in path.read_bytes() for path in CACHE_DIRECTORY.iterdir())


async def test_corrupt_or_unwritable_cache_is_a_cache_miss(judge_test_runner):
    judge = write_anger_judge()
    await judge_test_runner(judge)
    [path] = CACHE_DIRECTORY.glob("*.jsonl")
    path.write_bytes(b"\xff\x00[1]" + path.read_bytes()[:-9])
    assert [(await judge_test_runner(judge))["asked"] for _ in range(2)] == [1, 0]
    CACHE_DIRECTORY.rename("elsewhere")
    CACHE_DIRECTORY.write_text("in the way")
    assert (await judge_test_runner(judge))["passed"]


def test_interrupted_run_keeps_verdicts_and_cached_run_skips_sdk_import(fake_openai):
    def send_sigint():
        wait_until(
            lambda: (
                sum(path.read_text().count("\n") for path in CACHE_DIRECTORY.glob("*.jsonl")) == 7
            )
        )
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    judge = str(write_anger_judge())
    fake_openai.fault = lambda request: "Grr 3" in request.text and "hang"
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with ThreadPoolExecutor(1) as executor:
        executor.submit(send_sigint)
        invoke_cli("judges", "test", judge, expected_exit_code=130)
    signal.signal(signal.SIGINT, previous_handler)
    fake_openai.fault = None
    assert "1 judged, 7 cached" in invoke_cli("judges", "test", judge)
    imported_modules = run_monitor(
        "judges", "test", judge, PYTHONPROFILEIMPORTTIME=1
    ).stderr.split()
    assert "pydantic" in imported_modules
    assert "openai" not in imported_modules


async def test_provider_error_aborts_the_run(judge_test_runner, fake_openai, monkeypatch):
    monkeypatch.setenv("MONITOR_JUDGE_CONCURRENCY", "2")
    judge = write_anger_judge(50, 50)
    fake_openai.fault = lambda _: "quota"
    with pytest.raises(ProviderConfigurationError):
        await judge_test_runner(judge)
    fake_openai.fault = lambda _: "server_error"
    with pytest.raises(ProviderError):
        await JudgeTestRunner(retry_policy=NO_RETRY_POLICY).collect_verdicts(
            plan_judge_tests(JudgeRepository.from_working_tree(load_settings()), [judge])
        )
    assert fake_openai.call_count < 10


async def test_rate_limited_call_is_retried_while_others_succeed(fake_openai):
    repository = JudgeRepository.from_working_tree(load_settings())
    suites = plan_judge_tests(repository, [write_anger_judge(1, 1)])
    runner = JudgeTestRunner(retry_policy=NO_RETRY_POLICY)
    fake_openai.faults += [None, "throttled"]
    default_app = fake_openai.app

    async def delay_second_call(scope, receive, send):
        if scope["method"] == "POST" and next(call_counter):
            await asyncio.to_thread(wait_until, lambda: runner.judged_count)
        await default_app(scope, receive, send)

    call_counter, fake_openai.app = count(), delay_second_call
    await runner.collect_verdicts(suites)
    assert (fake_openai.call_count, grade_suite(suites[0], runner).failures) == (3, [])


async def test_run_over_daily_budget_is_rejected(judge_test_runner, fake_openai):
    write_file("monitor.toml", "daily_budget_tokens = 1000")
    with pytest.raises(MonitorError, match="exceeds the daily budget"):
        await judge_test_runner(write_anger_judge())
    assert fake_openai.call_count == 0


async def test_console_labels_are_tested(judge_test_runner, fake_servers, sqlite_url, monkeypatch):
    harness = PipelineHarness(sqlite_url, *fake_servers)
    with harness.app_context:
        harness.add_turn("t1", age_seconds=3600)
        await harness.run_once()
        [session] = harness.list_sessions()
        review.label_session(
            harness.app_context, harness.project, session.id, 1, {"resolution": "partial"}
        )
    monkeypatch.setenv("MONITOR_DATABASE_URL", sqlite_url)
    result = get_single_result(await judge_test_runner(labels=True))
    assert (result["project"], result["disagreements"][0]["id"]) == (PROJECT, "t1")
    production_request, test_request = harness.openai.requests
    assert production_request.body == test_request.body


async def test_use_case_returns_report_and_prints_nothing(fake_openai, capsys):
    CACHE_DIRECTORY.write_text("not a directory")
    progress_updates, warnings = [], []
    report = await run_judge_tests(
        load_settings(),
        [write_anger_judge(1, 1)],
        on_progress=lambda *counts: progress_updates.append(counts),
        on_warning=warnings.append,
    )
    assert (report.passed, report.judged_count) == (True, 2)
    assert progress_updates == [(1, 2), (2, 2)]
    assert warnings == ["Cannot cache verdicts in .monitor-cache: File exists."]
    assert capsys.readouterr().out == ""
