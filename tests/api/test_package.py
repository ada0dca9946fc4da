"""The package's exports, settings, stored data and documentation."""

import asyncio
import dataclasses
import json
import logging
import re
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import structlog

import monitor
from monitor.api.logs import redirect_logs
from monitor.context import AppContext
from tests.comparisons.helpers import build_judged, load_signals, store_sessions
from tests.support.in_process import invoke_cli

DOC_PATH = Path(__file__).parents[2] / "docs/reference/python.md"
JUDGE_FILE = "name: {0}\nsignals:\n  {0}:\n    type: yes_no\n    question: Is it so?\n"


@pytest.fixture
def stored_sessions(sqlite_url):
    """Six sessions of release v1 that ended two days ago, and four of v2 an hour ago."""
    with AppContext.from_settings(monitor.load_settings(database_url=sqlite_url)) as context:
        project = context.configure_project("support", load_signals())
        for release, size, age_hours in (("v1", 3, 48), ("v2", 2, 1)):
            sessions = build_judged(size, size, ended_at=time.time() - 3600 * age_hours)
            store_sessions(context, project, sessions, release=release)


def test_import_loads_no_other_module():
    code = "import sys; old = set(sys.modules); import monitor; print(*set(sys.modules) - old)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["monitor"]
    assert all(getattr(monitor, name) for name in monitor.__all__)


def test_documented_examples_run(stored_sessions, fake_servers):
    fake_servers[1].answer = lambda request: {"resolution": "confirmed"}
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", DOC_PATH.read_text(), re.DOTALL):
        exec(example, namespace)
    assert namespace["frame"]["metadata"].str["release"].value_counts()["v1"] == 6
    assert asyncio.run(namespace["get_resolution"](namespace["messages"])) == "confirmed"


def test_results_equal_the_commands_json(fake_servers, sqlite_url):
    messages = [{"role": "user", "content": "Help"}, {"role": "assistant", "content": "Done."}]
    records = [{"messages": messages, "metadata": {"release": name}} for name in ("v1", "v2")]
    Path("chats.jsonl").write_text("\n".join(map(json.dumps, records)))
    invoke_cli("score", "chats.jsonl")
    exported = [json.loads(line) for line in invoke_cli("export").splitlines()]
    sessions = list(monitor.load_sessions())
    assert [dataclasses.asdict(session) for session in sessions] == exported
    report = monitor.build_report("all", by="release").to_json()
    assert json.loads(json.dumps(report)) == json.loads(
        invoke_cli("report", "--json", "--since=all", "--by=release")
    )
    comparison = monitor.compare_segments("release=v1", "release=v2").to_json()
    assert comparison == json.loads(invoke_cli("compare", "release=v1", "release=v2", "--json"))
    verdict = monitor.judge_conversation(sessions[0].messages, project="files")
    assert verdict.judge_version == sessions[0].judge_version
    assert fake_servers[1].requests[-1].text == fake_servers[1].requests[0].text


def test_periods_accept_strings_datetimes_and_timedeltas(stored_sessions):
    for boundary in ("1d", timedelta(days=1), datetime.now(UTC) - timedelta(days=1)):
        assert len(list(monitor.load_sessions(since=boundary))) == 4
        assert len(list(monitor.load_sessions(until=boundary))) == 6


def test_invalid_arguments_raise_at_the_call(stored_sessions):
    for call, error_type, message in [
        (lambda: monitor.load_sessions(since="soon"), monitor.InvalidArgumentError, "since: "),
        (lambda: monitor.load_sessions(until=7), monitor.InvalidArgumentError, "until: "),
        (lambda: monitor.load_sessions(project="x"), monitor.NotFoundError, "support"),
        (lambda: monitor.build_report(by="relase"), monitor.InvalidArgumentError, "'release'"),
        (lambda: monitor.build_report(by="a,b,c"), monitor.InvalidArgumentError, "at most 2"),
        (lambda: monitor.build_report(settings={}), monitor.InvalidArgumentError, "settings: "),
        (lambda: monitor.load_settings(judge_modle="x"), monitor.InvalidArgumentError, "_model"),
        (lambda: monitor.load_settings(sample_rate=2), monitor.InvalidArgumentError, "sample_rate"),
        (lambda: monitor.load_settings("missing"), monitor.InvalidArgumentError, "directory"),
    ]:
        with pytest.raises(error_type, match=message):
            call()


def test_missing_database_is_not_created():
    assert list(monitor.load_sessions()) == [] and monitor.build_report().projects == {}
    with pytest.raises(monitor.NotFoundError, match="no database"):
        monitor.compare_segments("a=1", "a=2")
    assert list(Path().iterdir()) == []


def test_relative_paths_are_resolved_against_the_project_directory(
    stored_sessions, fake_servers, tmp_path, monkeypatch
):
    for directory, name in (("prompts", "own"), ("judges", "named"), ("other/prompts", "foreign")):
        Path(directory).mkdir(parents=True)
        Path(directory, f"{name}.yaml").write_text(JUDGE_FILE.format(name))
    Path("empty?#").mkdir()
    monkeypatch.chdir("other")

    def list_added_signals(settings):
        verdict = monitor.judge_conversation([("user", "Hi")], settings=settings)
        return verdict.signals.keys() - load_signals().keys()

    assert list_added_signals(monitor.load_settings("..")) == {"own"}
    assert list_added_signals(monitor.load_settings("..", judges_dir="judges")) == {"named"}
    empty_settings = monitor.load_settings("../empty?#")
    assert list_added_signals(empty_settings) == set()
    AppContext.from_settings(empty_settings).db.close()
    assert (tmp_path / "empty?#/monitor.db").exists()
    settings = monitor.load_settings("..")
    monkeypatch.chdir("prompts")
    assert len(list(monitor.load_sessions(settings=settings))) == 10


def test_overrides_take_precedence_over_variables_with_an_alias(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-environment")
    settings = monitor.load_settings(openai_api_key="sk-argument")
    assert settings.openai_api_key.get_secret_value() == "sk-argument"


def test_only_events_of_an_api_call_are_redirected(capsys, caplog):
    structlog.reset_defaults()
    with caplog.at_level(logging.INFO, "monitor"), redirect_logs():
        structlog.get_logger().info("inside_call")
    structlog.get_logger().info("outside_call")
    output = capsys.readouterr().out
    assert "inside_call" in caplog.text and "inside_call" not in output
    assert "outside_call" in output and not structlog.is_configured()
