from pathlib import Path

import pytest

from monitor.domain.errors import MonitorError
from tests.judge_tests.helpers import (
    JUDGE_YAML,
    commit_all_files,
    run_git,
    write_anger_judge,
    write_file,
)

NEVER_ANGRY_JUDGE_YAML = JUDGE_YAML + "instructions: Nobody is ever angry.\n"


@pytest.fixture(autouse=True)
def instruction_following_model(fake_openai):
    """The model never answers `angry: true` if its system prompt says so."""
    default_answer = fake_openai.answer
    fake_openai.answer = lambda request: (
        {} if "Nobody" in request.system_text else default_answer(request)
    )


async def get_baseline_comparison(judge_test_runner, against, judge="prompts/mood.yaml"):
    return (await judge_test_runner(judge, against=against))["judges"][0]["against"]


@pytest.mark.parametrize(("angry_count", "p_value"), [(6, 2 / 64), (5, 2 / 32)])
async def test_file_baseline_reports_changes_and_p_value(judge_test_runner, angry_count, p_value):
    write_anger_judge(angry_count)
    write_file("old.yaml", NEVER_ANGRY_JUDGE_YAML.replace("name: mood", "name: older"))
    comparison = await get_baseline_comparison(judge_test_runner, "old.yaml")
    change = comparison["signals"]["angry"]
    assert change["fixed"][0] == {"id": "Grr 0", "before": False, "after": True}
    assert (change["right_before"], change["right_after"], change["broken"]) == (
        4,
        4 + angry_count,
        [],
    )
    assert (comparison["better"], comparison["worse"], comparison["p_value"]) == (
        angry_count,
        0,
        p_value,
    )
    assert comparison["more_than_chance"] == (angry_count == 6)


async def test_git_baseline_is_read_from_a_subdirectory(judge_test_runner, monkeypatch):
    run_git("init")
    Path("ops").mkdir()
    monkeypatch.chdir("ops")
    judge = write_anger_judge(6)
    commit_all_files()
    assert "the same judge" in await judge_test_runner(judge, against="HEAD", as_json=False)
    write_file(judge, NEVER_ANGRY_JUDGE_YAML)
    text = await judge_test_runner(judge, against="HEAD", as_json=False)
    assert "Grr 0: angry was true, is false" in text
    assert "worse on 6: significant (p = 0.031)" in text
    assert "10 judged, 10 cached" in text


async def test_git_baseline_uses_its_model_and_context(judge_test_runner, fake_openai):
    run_git("init")
    write_anger_judge()
    write_file("monitor.toml", 'judge_model = "older"\njudge_context = "Nobody minds."')
    commit_all_files()
    write_file("monitor.toml", "")
    comparison = await get_baseline_comparison(judge_test_runner, "HEAD")
    assert (comparison["model"], comparison["better"]) == ("older", 4)
    assert {request.body["model"] for request in fake_openai.requests} > {"older"}


async def test_judge_added_after_the_ref_has_no_baseline(judge_test_runner, fake_openai):
    run_git("init")
    commit_all_files()
    write_anger_judge()
    assert (await get_baseline_comparison(judge_test_runner, "HEAD"), fake_openai.call_count) == (
        None,
        8,
    )


async def test_shadow_is_compared_with_the_judge_it_replaces(judge_test_runner):
    write_anger_judge(judge_yaml=NEVER_ANGRY_JUDGE_YAML)
    shadow = JUDGE_YAML.replace("name: mood", "name: next") + "shadow: {share: 0.1, replaces: mood}"
    comparison = await get_baseline_comparison(
        judge_test_runner, "prompts/mood.yaml", write_file("prompts/next.yaml", shadow)
    )
    assert comparison["better"] == 4


async def test_baseline_failure_is_not_an_improvement(judge_test_runner, fake_openai):
    judge, baseline_path = write_anger_judge(), write_file("old.yaml", NEVER_ANGRY_JUDGE_YAML)
    fake_openai.fault = lambda request: "Nobody" in request.system_text and "refusal"
    report = await judge_test_runner(judge, against=str(baseline_path))
    comparison = report["judges"][0]["against"]
    assert (report["passed"], comparison["better"], len(comparison["failures"])) == (False, 0, 8)


@pytest.mark.parametrize(
    ("against", "expected_error"),
    [
        ("mian", "Cannot read the judges at mian"),
        ("--output=stolen", "Cannot read the judges at --output"),
        ("HEAD", "HEAD:mood.yaml:1: "),
        ("missing.yaml", "missing.yaml:1: cannot read the file: No such file"),
        ("other.yaml", "shares no name or signal"),
    ],
)
async def test_invalid_baseline_raises_before_any_call(
    judge_test_runner, fake_openai, against, expected_error
):
    run_git("init")
    write_anger_judge(judge_yaml="name: mood")
    commit_all_files()
    write_file("other.yaml", JUDGE_YAML.replace("mood", "other").replace("angry", "sad"))
    with pytest.raises(MonitorError, match=expected_error):
        await judge_test_runner(write_anger_judge(), against=against)
    assert fake_openai.call_count == 0
