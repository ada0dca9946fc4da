"""The commands, the Python API and the console. Each function yields `(row name, cell)`."""

import json
import random
import shlex
import sys
from collections import deque
from functools import partial

import monitor
from benchmarks.fill import COMMON_WORD, RARE_WORD
from benchmarks.scale.fixture import label_next_session, time_action
from benchmarks.workload import generate_conversation
from monitor.storage import drop_cache
from monitor.web.server import serve_console
from tests.support.commands import fetch_url

COMMANDS = (
    "--help",
    "report",
    "report --since 30d --by department",
    "report --since 30d --by topic",
    "report --by failed_tool",
    "report --by topic,release",
    "report --since 30d --by topic,release",
    "topics",
    "compare 14d..7d 7d..",
    "compare department=it department=hr",
    "incidents",
    "digest",
    "calibration",
    "labels export",
    "judges compare",
    "rejudge --since 1d --dry-run",
    "show THREAD",
    "export --since 1h",
    "export --since 1d --format csv",
    "eval list",
    "run --once",
)
PATHS = (
    "/",
    "/?since=all",
    "/projects",
    "/topics",
    "/breakdown?by=topic",
    "/breakdown?by=topic&by=release",
    "/compare?baseline=14d..7d&candidate=7d..",
    "/compare?baseline=department=it&candidate=department=hr",
    "/incidents",
    "/sessions",
    "/sessions?since=all&resolution=confirmed&handed_off=true",
    "/sessions?since=all&segment=department=it",
    "/sessions?since=all&q=COMMON",
    "/sessions?since=all&q=COMMON+RARE",
    "/sessions?q=THREAD",
    "/sessions/ID",
    "/review",
    "/calibration",
    "/experiments",
    "/api/overview",
    "/api/sessions?limit=200",
    "/api/topics",
    "/api/breakdown?by=topic",
    "/api/compare?baseline=14d..7d&candidate=7d..",
    "/api/calibration",
)
PYTHON_CALLS = {
    "build_report()": monitor.build_report,
    'build_report("30d", by="topic")': lambda: monitor.build_report("30d", by="topic"),
    'compare_segments("14d..7d", "7d..")': lambda: monitor.compare_segments("14d..7d", "7d.."),
    'load_sessions("1d")': lambda: deque(monitor.load_sessions("1d"), maxlen=0),
    "judge_conversation(...)": lambda: monitor.judge_conversation(
        generate_conversation(random.Random())
    ),
}


def expand_placeholders(text, session):
    values = {
        "COMMON": COMMON_WORD,
        "RARE": RARE_WORD,
        "THREAD": session.thread_id,
        "ID": str(session.id),
    }
    for placeholder, value in values.items():
        text = text.replace(placeholder, value)
    return text


def measure_commands(fixture):
    """Time whole commands, including the start of Python."""

    def time_command(command):
        arguments = shlex.split(expand_placeholders(command, fixture.session))
        return fixture.harness.time_command(*arguments)

    def time_replay():
        with fixture.context.db.begin_write() as tx:
            drop_cache.save_drop_state(tx, fixture.project.id, "{}")
        return time_command("report")

    def time_scoring():
        path = fixture.harness.working_directory / "conversation.jsonl"
        conversation = {"messages": generate_conversation(random.Random())}
        path.write_text(json.dumps(conversation), encoding="utf-8")
        return fixture.harness.time_command("score", path, "--project", fixture.project.name)

    yield from fixture.measure_rows(
        {"`monitor report`, replaying all history for drops": time_replay}
        | {f"`monitor {command}`": partial(time_command, command) for command in COMMANDS}
        | {"`monitor score`, one conversation": time_scoring}
    )


def measure_python_calls(fixture):
    """Time calls in a process that has made them before, and the first call of a new process."""
    command = [sys.executable, "-c", "import monitor; monitor.build_report()"]
    yield from fixture.measure_rows(
        {"A script that calls `build_report()`": partial(fixture.harness.time_process, command, {})}
        | {f"`monitor.{name}`": partial(time_action, call) for name, call in PYTHON_CALLS.items()},
        has_warm_up=True,
    )


def measure_requests(fixture):
    """Time the console's pages and API."""
    with serve_console(fixture.context) as base_url:

        def time_request(path):
            if path == "/review":  # The next request then draws a new session.
                label_next_session(fixture.context, fixture.project, random.Random())
            url = base_url.rstrip("/") + expand_placeholders(path, fixture.session)
            return time_action(fetch_page, url)

        yield from fixture.measure_rows(
            {f"`GET {path}`": partial(time_request, path) for path in PATHS}, has_warm_up=True
        )


def fetch_page(url):
    status, _ = fetch_url(url)
    assert status == 200, (url, status)
