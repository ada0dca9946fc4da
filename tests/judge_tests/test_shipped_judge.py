"""The shipped judge beside a team's own files, after an upgrade, and on the embedded model."""

from pathlib import Path

import pytest

from monitor.domain.durations import DAY, HOUR
from monitor.domain.errors import MonitorError
from monitor.judge_tests.validation import validate_repository
from monitor.judges.backends.local.backend import LocalBackend
from monitor.judges.catalog import JudgeCatalog
from monitor.paths import PROMPTS_DIRECTORY
from tests.judge_tests.helpers import write_file

CUSTOM_AGENT_ERROR_YAML = """
name: team
signals:
  agent_error: {type: choice, question: "Which error?", choices: [none, crash]}
"""


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


@pytest.fixture
def affirming_local_model(monkeypatch):
    """Replace the embedded judge's child process with a model that says yes with 0.93."""

    async def skip_start(_backend):
        pass

    monkeypatch.setattr(LocalBackend, "_ensure_process", skip_start)
    monkeypatch.setattr(LocalBackend, "_query_yes_probability", lambda *_: 0.93)


async def run_traffic(pipeline, duration_seconds):
    pipeline.now += duration_seconds
    for age_seconds in range(duration_seconds, HOUR, -1500):
        pipeline.add_turn(f"{pipeline.now - age_seconds}", age_seconds, "Unlock my account.")
    assert await pipeline.run_once()


async def test_custom_agent_error_signal_replaces_the_shipped_one(pipeline):
    write_file("prompts/team.yaml", CUSTOM_AGENT_ERROR_YAML)
    report = validate_repository()
    assert (report.errors, report.notes) == ([], [])

    pipeline.openai.answer = lambda _: {"agent_error": "crash"}
    pipeline.add_turn("thread", 2 * HOUR, "Unlock my account.")
    assert await pipeline.run_once()
    assert pipeline.list_sessions()[0].signals["agent_error"] == "crash"
    assert "did not ask for" not in str(pipeline.openai.requests[0].messages)


@pytest.mark.usefixtures("affirming_local_model")
@pytest.mark.parametrize("model", ["gpt-4.1-mini", "local"])
@pytest.mark.long
async def test_baselines_carry_over_from_an_earlier_rubric(pipeline, model):
    shipped_text = (PROMPTS_DIRECTORY / "support.yaml").read_text()
    start, end = shipped_text.index("  agent_error:"), shipped_text.index("  tone:")
    earlier_text = (shipped_text[:start] + shipped_text[end:]).partition("tests:\n")[0]
    earlier_text = earlier_text.replace("You audit", "Audit").replace("embedded: false", "")
    write_file("prompts/support.yaml", earlier_text)
    pipeline.update_settings(lookback="4d", judge_model=model)
    await run_traffic(pipeline, 4 * DAY)

    Path("prompts/support.yaml").unlink()
    await run_traffic(pipeline, 6 * HOUR)
    await run_traffic(pipeline, 6 * HOUR)
    statuses = pipeline.build_report().detector_statuses
    assert statuses["resolution"].state == "steady"
    assert not [name for name, status in statuses.items() if status.is_carry_over_missing]


@pytest.mark.usefixtures("affirming_local_model")
async def test_embedded_judge_omits_signals_and_abstention_counts_as_unknown(pipeline):
    pipeline.update_settings(judge_model="local")
    for index in range(3):
        pipeline.add_turn(f"short-{index}", 2 * HOUR, "Unlock my account.")
    pipeline.add_turn("long", 2 * HOUR, "Unlock my account. " * 100)
    await pipeline.run_once()

    sessions = {session.thread_id: session for session in pipeline.list_sessions()}
    assert sessions["long"].state == "failed"
    assert sessions["long"].reason.startswith("abstained: ")
    metrics = pipeline.build_report().summary.metrics
    assert metrics["unjudgeable"].value == 0.25
    assert metrics["resolution"].value == 1
    assert (metrics["tone"].value, metrics["agent_error"].value) == (None, None)


@pytest.mark.usefixtures("affirming_local_model")
async def test_embedded_judge_is_tested_only_on_the_signals_that_it_answers(
    judge_test_runner, monkeypatch
):
    monkeypatch.setenv("MONITOR_JUDGE_MODEL", "local")
    [result] = (await judge_test_runner())["judges"]
    assert "resolution" in result["signals"]
    assert not {"tone", "agent_error"} & result["signals"].keys()
    assert {failure["kind"] for failure in result["failures"]} == {"abstained"}


def test_floor_on_a_signal_without_a_value_is_an_error():
    write_file("monitor.toml", 'judge_model = "local"\nfloors = {tone = 3.5}\n')
    [error] = validate_repository().errors
    assert "the embedded judge gives `tone` no value" in error


@pytest.mark.usefixtures("affirming_local_model")
async def test_daemon_rejects_a_floor_on_a_signal_without_a_value(pipeline):
    pipeline.update_settings(floors={"tone": 3.5, "satisfaction": 3})
    assert await pipeline.run_once()
    pipeline.update_settings(judge_model="local")
    with pytest.raises(MonitorError, match="floors: the embedded judge gives `tone` no value"):
        await pipeline.run_once()
    pipeline.update_settings(floors={"satisfaction": 3})
    assert await pipeline.run_once()


def test_reload_rejects_a_file_that_leaves_a_floor_without_a_value(pipeline):
    signal_yaml = "name: team\nsignals:\n  polite: {type: yes_no, question: Polite, good: true}\n"
    write_file("prompts/team.yaml", signal_yaml)
    pipeline.update_settings(judge_model="local", floors={"polite": 0.5})
    judges = JudgeCatalog(pipeline.settings, None)
    write_file("prompts/team.yaml", signal_yaml.replace("}", ", embedded: false}"))
    with pytest.raises(MonitorError, match="gives `polite` no value"):
        judges.reload_changed_files(lambda *_: None)
