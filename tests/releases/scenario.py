"""Deterministic input for the release fixtures, processed through the CLI at a fixed time."""

import json
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from uuid import NAMESPACE_URL, uuid5

from tests.support.in_process import invoke_cli
from tests.support.langsmith import query

RELEASE_DIRECTORY = Path(__file__).parent
#: 2026-03-02 18:00 UTC.
FROZEN_TIME = 1_772_474_400.0
HOUR = 3600
#: Corrected rates require 20 drawn labels.
BULK_SESSION_COUNT = 22

#: Project `files` sets every rule, because non-default rules are hashed into its fingerprints.
SETTINGS = """\
projects = ["support"]

[project.support]
thread_key = "thread_id"
ignore_runs = ["healthcheck"]
input_path = "question"
output_path = "answer"
segments = ["release"]
floors = {containment = 0.6}
write_feedback = true
retention = "90d"
judge_context = "Refunds take five days."

[project.files]
thread_key = "ticket"
unthreaded = "one_turn"
ignore_runs = ["healthcheck"]
input_path = "question"
output_path = "answer"
inactivity = "10m"
reopen_window = "2h"
max_session_age = "48h"
max_turn = "30m"
handoff_tools = ["escalate"]
handoff_when = ["tag:escalated"]
sample_rate = 0.999
only = ["metadata:release=1.0"]
exclude = ["tag:internal"]
always_judge = ["tag:priority"]
judge_context = "Orders ship in two days."
segments = ["release"]
floors = {resolution = 0.5}
rating_keys = ["stars"]
write_feedback = true
retention = "365d"
"""

SUITE = """\
name: greetings
target: release_agent:answer
cases:
  - id: hello
    input: Hello
    contains: Hello
    criteria: [Greets the user]
    paths: {short: [Is brief], long: [Offers help]}
    judges: [toxicity]
"""

TOOL_CALL = {"id": "call_1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
HISTORY = [
    {"role": "user", "content": "Where is my order?", "id": "message_1"},
    {"role": "assistant", "content": None, "tool_calls": [TOOL_CALL]},
    {"role": "tool", "content": "shipped", "name": "find", "tool_call_id": "call_1"},
    {"role": "assistant", "content": "It has shipped."},
    {"role": "user", "content": "When will it arrive?"},
    {"role": "assistant", "content": "On Friday."},
]


def freeze_time(monkeypatch, timestamp=FROZEN_TIME):
    monkeypatch.setattr(time, "time", lambda: timestamp)
    # The client's startup check takes its lower bound from datetime.now(), which is not frozen,
    # so the fake server's default upper bound must come from the real clock too.
    monkeypatch.setattr(query, "time", SimpleNamespace(time=lambda: time.time_ns() / 1e9))


def connect_database(path="monitor.db"):
    connection = sqlite3.connect(path, autocommit=True)
    connection.row_factory = sqlite3.Row
    return closing(connection)


def load_fixture(version, path="monitor.db"):
    with connect_database(path) as connection:
        connection.executescript((RELEASE_DIRECTORY / f"{version}.sql").read_text(encoding="utf-8"))


def format_timestamp(timestamp):
    return datetime.fromtimestamp(timestamp, UTC).isoformat()


def add_trace(
    langsmith,
    thread_id,
    age_hours,
    text="",
    *,
    project="support",
    release="1.0",
    tool=None,
    **fields,
):
    """Add a root run with a deterministic id, and return the id. `fields` override the run's."""
    run_id = str(uuid5(NAMESPACE_URL, f"{thread_id}/{age_hours}"))
    started_at = FROZEN_TIME - age_hours * HOUR
    metadata = {"release": release} | ({"thread_id": thread_id} if thread_id else {})
    run = {
        "id": run_id,
        "trace_id": run_id,
        "name": "agent",
        "run_type": "chain",
        "start_time": format_timestamp(started_at),
        "end_time": format_timestamp(started_at + 1),
        "inputs": {"messages": [{"role": "user", "content": text}]},
        "outputs": {"messages": [{"role": "assistant", "content": "Done."}]},
        "extra": {"metadata": metadata},
    }
    langsmith.add_runs(project, [run | fields])
    if tool:
        langsmith.add_tool(run_id, started_at + 0.5, tool)
    return run_id


def answer_judge_request(request):
    if "broken" not in request.text:
        return {}
    return {"resolution": "unresolved", "failure_reason": "tool_failure", "satisfaction": 2}


def write_json_lines(path, *records):
    Path(path).write_text("".join(f"{json.dumps(record)}\n" for record in records))


def run_scenario(langsmith, openai, monkeypatch):
    """Write monitor.db and the verdict cache in the working directory."""
    freeze_time(monkeypatch, FROZEN_TIME - 60)
    Path("monitor.toml").write_text(SETTINGS)
    # The rubric that was shipped with the fixture, so that judge versions are comparable.
    Path("prompts").mkdir()
    (RELEASE_DIRECTORY / "0.1.0.support.yaml").copy("prompts/support.yaml")
    invoke_cli("export")  # Creates the database.
    with connect_database() as connection:
        connection.execute("UPDATE installation SET redaction_key = ?", [bytes(range(32))])
    openai.answer = answer_judge_request
    openai.fault = lambda request: "refusal" if "refuses" in request.text else None

    run_id = add_trace(langsmith, "returns", 9, "Reset my password; I am pat@example.com.")
    langsmith.add_feedback(run_id, "thumbs", 1)
    add_trace(langsmith, "handed off", 8, "Ich möchte einen Menschen.", tool="transfer_to_human")
    add_trace(langsmith, "refused", 8, "Something that the judge refuses.")
    add_trace(langsmith, "erased", 8, "Forget me.")
    add_trace(langsmith, None, 8, "A background job.")
    add_trace(langsmith, "ignored", 8, "Ping.", name="healthcheck")
    add_trace(langsmith, "failed", 8, "It is broken.", outputs=None, error="Timeout", tags=["beta"])
    add_trace(langsmith, "unreadable", 8, inputs={"a": 1, "b": 2}, outputs={"c": 3, "d": 4})
    add_trace(
        langsmith, "history", 8, inputs={"messages": HISTORY[:5]}, outputs={"messages": HISTORY}
    )
    add_trace(langsmith, "history", 7.99, inputs={"input": {"resume": "Yes."}})
    for index in range(BULK_SESSION_COUNT):
        text, release = ("Hello.", "1.0") if index % 3 else ("It is broken.", "2.0")
        add_trace(langsmith, f"bulk {index}", 0.5 + index / 3600, text, release=release)
    invoke_cli("run", "--once", expected_exit_code=1)

    label = {"thread_id": "returns", "labels": {"resolution": "assumed"}, "note": "Scripted."}
    write_json_lines("labels.jsonl", label)
    invoke_cli("labels", "import", "labels.jsonl")
    invoke_cli("forget", "erased", "--project", "support")

    # The failed feedback request leaves the second revision's verdict in the outbox.
    freeze_time(monkeypatch)
    add_trace(langsmith, "returns", 2, "It has stopped working again.")
    add_trace(langsmith, "open", 0.01, "Still typing.")
    langsmith.fault = lambda request: 403 if "feedback" in request.path else None
    invoke_cli("run", "--once", expected_exit_code=1)
    langsmith.fault = None

    conversation = {
        "id": "imported",
        "messages": HISTORY,
        "metadata": {"release": "1.0", "stars": 4},
        "labels": {"resolution": "partial", "handed_off": False, "tone": 4},
    }
    write_json_lines("conversations.jsonl", conversation)
    invoke_cli("score", "conversations.jsonl")
    invoke_cli("judges", "test", "conversations.jsonl", expected_exit_code=1)

    Path("release_agent.py").write_text("def answer(messages):\n    return 'Hello'\n")
    Path("suite.yaml").write_text(SUITE)
    invoke_cli("eval", "run", "suite.yaml", "--label", "baseline", expected_exit_code=1)
