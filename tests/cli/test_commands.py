"""The main commands, run in a subprocess."""

import csv
import io
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from monitor.domain.durations import HOUR
from tests.support.commands import (
    export_sessions,
    fetch_url,
    find_sample_value,
    get_project_report,
    run_monitor,
    start_daemon_process,
)
from tests.support.in_process import invoke_cli
from tests.support.openai import build_error_response
from tests.support.servers import find_free_port, wait_until


def serialize_conversation(thread_id, *texts, **extra_fields):
    """Return one line of a conversation file. `texts` alternate between user and assistant."""
    roles = ("user", "assistant") * len(texts)
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return json.dumps({"id": thread_id, "messages": messages, **extra_fields})


def write_conversation_file(*lines):
    Path("chats.jsonl").write_text("\n".join(lines))
    return "chats.jsonl"


def test_cli_import_defers_slow_libraries():
    code = "import sys, monitor.cli; print(*sys.modules)"
    imported_modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not imported_modules & {
        "asyncio",
        "sqlalchemy",
        "pydantic",
        "openai",
        "langsmith",
        "fastapi",
    }


def test_score_imports_valid_lines_once_and_reports_invalid_lines(fake_servers):
    _, openai = fake_servers
    valid_lines = (
        serialize_conversation("=a", "Hi \x1b[2J [bold]", "Hello", metadata={"release": "1"}),
        serialize_conversation("b", "Help", "No"),
    )
    result = run_monitor(
        "score",
        write_conversation_file(
            valid_lines[0], "{oops", valid_lines[1], serialize_conversation("b", "Other")
        ),
        expected_exit_code=1,
    )
    assert "line 2" in result.stderr and "second, different conversation" in result.stderr
    assert "100.0%" in result.stdout
    sessions = export_sessions()
    assert [(row["thread_id"], row["state"], row["revision"]) for row in sessions] == [
        ("=a", "judged", 1),
        ("b", "judged", 1),
    ]
    assert sessions[1]["messages"][0] == {"role": "user", "text": "Help", "tool_calls": []}

    run_monitor(
        "score",
        write_conversation_file(
            valid_lines[0], serialize_conversation("b", "Help", "No", "Please", "Yes")
        ),
    )
    assert openai.call_count == 3
    report = get_project_report("files", "--by", "release")
    assert (report["sessions"], report["judged"], report["drops"]) == (2, 2, [])
    assert report["resolution"]["low"] < report["resolution"]["value"] == 1
    assert set(report["by"]["release"]) == {"1", "(none)"}

    output = run_monitor("show", "=a").stdout
    assert "[bold]" in output and "\x1b" not in output and "resolution=confirmed" in output
    rows = list(csv.DictReader(io.StringIO(run_monitor("export", "--format", "csv").stdout)))
    assert [(row["thread_id"], row["revision"]) for row in rows] == [("'=a", "1"), ("b", "2")]


def test_score_stops_at_daily_budget_and_resumes(fake_servers):
    _, openai = fake_servers
    path = write_conversation_file(
        *(serialize_conversation(f"t{index}", "Help", "Done") for index in range(20))
    )
    result = run_monitor("score", path, expected_exit_code=1, MONITOR_DAILY_BUDGET_TOKENS=8000)
    assert "daily budget" in result.stderr and 0 < openai.call_count < 12
    run_monitor("score", path)
    assert openai.call_count == 20


@pytest.mark.parametrize(
    ("variables", "expected_message"),
    [
        ({"MONITOR_PROJECTS": ""}, "Set MONITOR_PROJECTS"),
        ({"MONITOR_PROJECTS": "suport"}, "Did you mean 'support'"),
        ({"LANGSMITH_API_KEY": "wrong"}, "LANGSMITH_API_KEY"),
        ({"OPENAI_API_KEY": "wrong"}, "OPENAI_API_KEY"),
        ({"MONITOR_RETENTION": "30"}, "give 30 a unit"),
        ({"MONITOR_FLOORS__RESOLUTION": "60"}, "from 0 to 1"),
    ],
)
def test_invalid_configuration_fails_startup_with_actionable_message(
    fake_servers, variables, expected_message
):
    fake_servers[1].api_key = "sk-stand-in"
    result = run_monitor("run", expected_exit_code=2, **{"MONITOR_PROJECTS": "support"} | variables)
    assert expected_message in result.stderr


def test_doctor_judges_one_thread_and_reports_missing_thread_ids(fake_servers):
    langsmith, openai = fake_servers
    langsmith.add_turn("support", "t1", time.time() - 60, "My order is late.", "Found it.")
    langsmith.add_turn("loose", None, time.time() - 60, "Hi", "Hello")
    result = run_monitor("doctor", expected_exit_code=1, MONITOR_PROJECTS="support,loose")
    assert (
        "thread 't1' reads as 2 messages" in result.stdout and "MONITOR_THREAD_KEY" in result.stdout
    )
    assert "My order is late." in openai.requests[0].text


def test_doctor_shows_why_the_provider_rejected_the_request(fake_servers, monkeypatch):
    langsmith, openai = fake_servers
    monkeypatch.setenv("MONITOR_PROJECTS", "support")
    langsmith.add_turn("support", "t1", time.time() - 60, "My order is late.", "Found it.")
    openai.fault = lambda _: build_error_response(400, "Region is disabled")
    assert "The provider said: Region is disabled" in invoke_cli("doctor", expected_exit_code=1)


def test_backfill_dry_run_estimates_cost_without_judge_calls(fake_servers):
    langsmith, openai = fake_servers
    langsmith.add_turn("support", "old", time.time() - 2 * HOUR, "Help", "Done")
    result = run_monitor("backfill", "--since", "3h", "--dry-run", MONITOR_PROJECTS="support")
    assert "Estimated cost: 1 judge call" in result.stdout and not openai.call_count
    result = run_monitor("backfill", "--since", "3h", LANGSMITH_PROJECT="support")
    assert "1 of 1 (100.0%)" in result.stdout


def test_daemon_serves_metrics_reloads_judges_and_drains_on_sigterm(fake_servers, tmp_path):
    langsmith, openai = fake_servers
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    settings = {
        "MONITOR_PROJECTS": "support",
        "MONITOR_POLL_INTERVAL": "0.3s",
        "MONITOR_INACTIVITY": "1s",
    }
    langsmith.add_turn("support", "private-id", time.time() - 2 * HOUR, "Private words", "Done")

    def scrape_value(name, **labels):
        return find_sample_value(fetch_url(f"{url}/metrics")[1], name, **labels)

    with (
        (tmp_path / "log").open("w") as log_file,
        start_daemon_process(log_file=log_file, MONITOR_METRICS_PORT=port, **settings) as process,
    ):
        assert wait_until(lambda: scrape_value("monitor_resolution_ratio", window="24h")) == 1
        assert scrape_value("monitor_resolution_ratio", window="1h") is None
        assert "rivate" not in fetch_url(f"{url}/metrics")[1]
        assert fetch_url(f"{url}/healthz")[0] == fetch_url(f"{url}/readyz")[0] == 200

        Path("prompts").mkdir()
        Path("prompts/own.yaml").write_text("name: own\nsignals: {upsold: {type: yes}}")
        wait_until(lambda: scrape_value("monitor_judge_files_valid") == 0)
        Path("prompts/own.yaml").write_text(
            "name: own\nsignals: {upsold: {type: yes_no, question: Q}}"
        )
        wait_until(lambda: scrape_value("monitor_judge_files_valid") == 1)

        openai.latency_seconds = 1.5
        langsmith.add_turn("support", "in-flight", time.time() - 5, "Help", "Done")
        wait_until(lambda: openai.in_flight_count)
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
    assert [row["signals"].get("upsold") for row in export_sessions()] == [None, False]
    assert openai.call_count == 2
    events = [json.loads(line)["event"] for line in (tmp_path / "log").read_text().splitlines()]
    assert events.count("judges_refused") == 1 and events[-1] == "stopped"


@pytest.mark.long
def test_demo_detects_regression_without_using_configured_database(fake_servers):
    output = " ".join(
        run_monitor("demo", "--once", MONITOR_DATABASE_URL="sqlite:///mine.db").stdout.split()
    )
    assert "Drop in containment" in output and "release=2.7.0 explains" in output
    assert "at most $0.50" in output and fake_servers[1].call_count > 100
    assert list(Path().iterdir()) == []
