"""Writes this release's database as a fixture: `python -m tests.releases.write VERSION`.

Run it once for each release that changes the schema. Earlier fixtures are never written again.
It writes VERSION.sql (the database), VERSION.json (what commands print for it) and
VERSION.structs.json (an example of each stored struct).
"""

import json
import os
import random
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import pytest
from starlette.testclient import TestClient

from monitor.config.settings import load_settings
from monitor.context import AppContext
from monitor.domain.json import encode_json
from monitor.drops.core.carry_over import CarryOver
from monitor.receiver.stager import SpanStager
from monitor.sources.otlp.decoding import decode_json_document
from monitor.storage import schema
from monitor.web.app import create_console_app
from tests.conftest import UNREACHABLE_URL
from tests.receiver.helpers import build_request, build_turn_spans
from tests.releases.outputs import COMMANDS, collect_command_outputs
from tests.releases.scenario import (
    BULK_SESSION_COUNT,
    FROZEN_TIME,
    HOUR,
    RELEASE_DIRECTORY,
    add_trace,
    answer_judge_request,
    connect_database,
    freeze_time,
    run_scenario,
)
from tests.releases.snapshot import format_json
from tests.releases.stored_values import select_column
from tests.releases.struct_examples import build_struct_examples
from tests.support.in_process import invoke_cli
from tests.support.langsmith import FakeLangSmith
from tests.support.openai import FakeOpenAI
from tests.support.servers import serve_app
from tests.topics.helpers import generate_request

INCIDENT_SETTINGS = """\
projects = ["desk", "sales"]
handoff_cost_usd = 6.5
floors = {resolution = 0.9}
"""

CARRY_OVER_JSON = encode_json(CarryOver("ba9876543210", FROZEN_TIME - HOUR, True, []))

#: Columns that are set only during an operation or after a failure. The unexpired `poller` lease
#: also keeps a daemon at FROZEN_TIME from polling the project or recomputing its drops.
TRANSIENT_STATE_SQL = f"""
UPDATE installation SET
    no_calls_before = {FROZEN_TIME - HOUR}, provider_error_kind = 'quota',
    provider_error_message = 'The quota is used up.', provider_error_since = {FROZEN_TIME - HOUR},
    provider_error_at = {FROZEN_TIME - 60}, budget_exhausted_at = {FROZEN_TIME - 48 * HOUR},
    clock_gap_from = {FROZEN_TIME - 96 * HOUR}, clock_gap_until = {FROZEN_TIME - 72 * HOUR};
UPDATE staged_traces SET needs_thread_redaction = 1;
INSERT INTO staged_traces VALUES (1, 'erased', NULL, 1, 2, 3, 3, NULL, 0, 0, 1, 0);
INSERT INTO former_threads SELECT id, project_id, 'earlier key' FROM turns WHERE thread_id = 'open';
INSERT INTO revoked_cookies VALUES ('5167', {FROZEN_TIME + HOUR});
INSERT INTO redaction_progress VALUES (1, '01e7', 'failed');
UPDATE topic_states SET holder = 'replica', held_until = {FROZEN_TIME - 60};
UPDATE destinations SET lease = 'sender', is_rejected = 1;
UPDATE topics SET is_retired = 1 WHERE merged_into IS NOT NULL;
INSERT INTO carry_overs VALUES (1, 'ba9876543210', '{CARRY_OVER_JSON}');
INSERT INTO trials SELECT experiment_id, 1, case_id, status, score, json_set(body, '$.repeat', 2)
    FROM trials;
INSERT INTO trial_texts SELECT experiment_id, position, 1, body FROM trials WHERE position = 1;
UPDATE labels SET browser_id = 'b7045e7' WHERE labeller = 'script';
UPDATE labels SET edit_kind = 'added' WHERE NOT drawn;
UPDATE notifications SET refusal_count = 1;
UPDATE experiments SET "commit" = '0123456789abcdef', branch = 'main', dirty = 1, partial = 1;
UPDATE projects SET
    url = 'https://langsmith.example/support', poller = 'replica', probability = 0.5,
    poller_until = {FROZEN_TIME + HOUR}, backfill_from = {FROZEN_TIME - 72 * HOUR},
    backfill_cursor = {FROZEN_TIME - 48 * HOUR}, backfill_rules = '01e7',
    accepted = '{{"tone":[{FROZEN_TIME - 4 * HOUR}]}}'
    WHERE name = 'support';
UPDATE sessions SET
    priority = 1e11, due_at = {FROZEN_TIME + HOUR}, lease = 'worker', attempts = 1, waits = 2,
    crashes = 3
    WHERE thread_id = 'failed';
UPDATE verdicts SET shortened = '2 messages were left out'
    WHERE session_id = (SELECT id FROM sessions WHERE thread_id = 'history');
"""


def add_drawn_labels(app_context):
    """Answer 20 draws, skip one, and leave one pending for the labeller `pending`."""
    client = TestClient(create_console_app(app_context), base_url="http://localhost")

    def draw_case(labeller):
        parameters = {"project": "support", "labeller": labeller, "since": "1h"}
        return client.post("/api/review", params=parameters).json()["case"]

    for index in range(BULK_SESSION_COUNT - 1):
        case = draw_case("script")
        resolved = index % 5 and "broken" not in case["messages"][0]["text"]
        signals = {"resolution": "confirmed" if resolved else "unresolved", "handed_off": False}
        label = {"revision": case["revision"], "labeller": "script", "note": "Scripted."}
        label["signals"] = signals | {"tone": 4 + index % 2} if index else {}
        client.post(f"/api/review/{case['session_id']}", json=label).raise_for_status()
    assert draw_case("pending")


def answer_request(request):
    """Answer the requests for a topic's name and summary, and those of the judge."""
    if "summary" in request.schema["properties"]:
        return {"summary": f"The tool fails (#{json.loads(request.text)['sessions'][0]['id']})."}
    if "name" in request.schema["properties"]:
        return {"name": f"Help with {json.loads(request.text)['requests'][0].split()[1]}"}
    return answer_judge_request(request)


def add_desk_traces(langsmith):
    rng = random.Random(0)
    usage = {"input_tokens": 900, "output_tokens": 120, "total_cost": 0.004}
    for index in range(90):
        subject = ("vpn", "payslip", "printer")[index % 3]
        text = generate_request(rng, subject) + " is broken" * (subject == "vpn")
        thread_id, age_hours = f"desk {index}", 1 + index / 3600
        extra = {"metadata": {"thread_id": thread_id, "usage_metadata": usage}}
        run_id = add_trace(langsmith, thread_id, age_hours, text, project="desk", extra=extra)
        if subject == "vpn":
            started_at = FROZEN_TIME - age_hours * HOUR + 0.5
            langsmith.add_tool(run_id, started_at, "check_vpn", error="Timeout")
            add_trace(langsmith, f"sales {index}", age_hours, "It is broken.", project="sales")


def add_incident_projects(langsmith, openai, monkeypatch):
    """Add topics, an audit, an open and an ended incident, and undelivered notifications."""
    add_desk_traces(langsmith)
    openai.answer = answer_request
    Path("monitor.toml").write_text(INCIDENT_SETTINGS)
    with monkeypatch.context() as patch:
        patch.setenv("MONITOR_EMBEDDING_MODEL", "text-embedding-3-small")
        patch.setenv("MONITOR_AUDIT_MODEL", "gpt-5.6")
        patch.setenv("MONITOR_SLACK_WEBHOOK_URL", f"{UNREACHABLE_URL}/slack")
        for age_minutes in (40, 20):  # A breach of a floor opens after 15 minutes.
            freeze_time(monkeypatch, FROZEN_TIME - 60 * age_minutes)
            invoke_cli("run", "--once")
        freeze_time(monkeypatch)
        Path("monitor.toml").write_text(f"{INCIDENT_SETTINGS}[project.sales]\nfloors = {{}}\n")
        invoke_cli("run", "--once")
        invoke_cli("topics", "--project", "desk")
    invoke_cli("topics", "pin", "1")
    invoke_cli("topics", "merge", "3", "2")
    (incident,) = json.loads(invoke_cli("incidents", "--project", "desk", "--json"))["incidents"]
    invoke_cli("incidents", "note", incident["id"], "Scripted.")


def add_staged_spans(app_context, project):
    spans = build_turn_spans("staged", FROZEN_TIME - 5, tools={"cancel": {"order": 7}})
    stager = SpanStager(app_context, project)
    stager.stage_summaries(stager.summarize_spans(decode_json_document(build_request(spans)).spans))


def add_remaining_values():
    """Store the values that the scenario does not produce."""
    with AppContext.from_settings(load_settings()) as app_context:
        add_drawn_labels(app_context)
        (project,) = app_context.list_projects("support")
        add_staged_spans(app_context, project)
    with connect_database() as connection:
        connection.executescript(TRANSIENT_STATE_SQL)


def assert_every_column_is_used(connection):
    """Fail if a column has only empty values, because no migration of it would be tested."""
    unused_columns = [
        f"{table.name}.{column.name}"
        for table in schema.metadata.sorted_tables
        for column in table.columns
        if not any(
            value and value not in ("{}", "[]")
            for value in select_column(connection, table.name, column.name)
        )
    ]
    assert not unused_columns, f"The fixture has only empty values in {unused_columns}"


def write_fixture(version):
    langsmith, openai = FakeLangSmith(rate_limited=False), FakeOpenAI()
    with (
        tempfile.TemporaryDirectory() as working_directory,
        chdir(working_directory),
        serve_app(langsmith.app) as langsmith_url,
        serve_app(openai.app) as openai_url,
        pytest.MonkeyPatch.context() as monkeypatch,
    ):
        os.environ.update(
            LANGSMITH_ENDPOINT=langsmith_url,
            LANGSMITH_API_KEY=langsmith.api_key,
            OPENAI_BASE_URL=f"{openai_url}/v1",
            OPENAI_API_KEY="sk-stand-in",
            MONITOR_EMBEDDING_MODEL="none",
        )
        run_scenario(langsmith, openai, monkeypatch)
        add_incident_projects(langsmith, openai, monkeypatch)
        add_remaining_values()
        Path("monitor.toml").unlink()  # The tests read the database with default settings.
        outputs = collect_command_outputs("sqlite:///monitor.db", COMMANDS)
        with connect_database() as connection:
            assert_every_column_is_used(connection)
            connection.row_factory = None
            # The FTS5 table returns no content. Its shadow tables hold the index.
            dump = "\n".join(
                statement
                for statement in connection.iterdump()
                if not statement.startswith('INSERT INTO "session_documents" ')
            )
    contents = {
        "sql": dump,
        "json": format_json(outputs),
        "structs.json": format_json(build_struct_examples()),
    }
    for suffix, text in contents.items():
        (RELEASE_DIRECTORY / f"{version}.{suffix}").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    write_fixture(sys.argv[1])
