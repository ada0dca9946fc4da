"""A closed session keeps its tools, usage and reply time, and exports them."""

import csv
import json

import pytest

from monitor.domain.conversation import AgentUsage, Message, ToolCall, Turn
from monitor.domain.project import Project
from monitor.domain.project_config import ProjectConfig
from monitor.domain.session import Session
from monitor.sessions.core.lifecycle import close_session
from monitor.sessions.export import serialize_sessions_csv, serialize_sessions_jsonl
from monitor.sessions.records import SessionRecord
from monitor.transcripts.message_formats import TOOL_FAILED_NOTE

CONFIG = ProjectConfig(handoff_tools="page")
PROJECT = Project(1, "support")


def build_turn(text, *tool_messages, **fields):
    messages = (Message("user", text), *tool_messages, Message("assistant", f"Re: {text}"))
    return Turn(messages=messages, **fields)


def close_turns(*turns):
    open_session = Session(1, 1, "thread", "live", 0, 0, 0, 0, 0)
    session, messages = close_session(open_session, PROJECT.name, turns, [], CONFIG, 1.0)
    return SessionRecord(PROJECT, session, messages, [])


def test_export_has_total_usage_mean_reply_time_and_failed_tools():
    calls = (ToolCall("search", id="1"), ToolCall("refund", id="2"), ToolCall("mail", id="3"))
    record = close_turns(
        build_turn("Hi", usage=AgentUsage(400, 20, 0.25), reply_seconds=1.0),
        build_turn("Well?"),
        build_turn(
            "Refund",
            Message("assistant", tool_calls=calls),
            Message("tool", "ok", id="1"),
            Message("tool", "denied", id="2", note=TOOL_FAILED_NOTE),
            Message("tool", name="mail", id="3", note="failed: timeout"),
            tools=("search", "refund", "mail"),
            usage=AgentUsage(500, 100, 0.5),
            reply_seconds=4.0,
        ),
    )
    line = json.loads(next(serialize_sessions_jsonl([record])))
    assert line["agent_usage"] == {"input_tokens": 900, "output_tokens": 120, "cost_usd": 0.75}
    assert line["reply_seconds"] == 2.5
    assert (line["tools"], line["failed_tools"]) == (
        ["mail", "refund", "search"],
        ["mail", "refund"],
    )
    (row,) = csv.DictReader(map(bytes.decode, serialize_sessions_csv([PROJECT], [record])))
    assert (row["agent_input_tokens"], row["agent_cost_usd"]) == ("900", "0.75")


@pytest.mark.parametrize(
    ("result", "is_failure"),
    [
        ('{"error": "timeout"}', True),
        ('{"success":false}', True),
        ("Error: ValueError('no such order')", True),
        ('{"error": null, "rows": 3}', False),
        ('{"payment": 7, "status": "failed"}', False),
        ('The manual lists "error 42".', False),
    ],
)
def test_error_payload_is_a_tool_failure(result, is_failure):
    call = Message("assistant", tool_calls=(ToolCall("lookup"),))
    record = close_turns(build_turn("Hi", call, Message("tool", result, name="lookup")))
    assert record.session.failed_tools == ["lookup"] * is_failure


def test_unreported_usage_is_null_and_not_zero():
    line = json.loads(next(serialize_sessions_jsonl([close_turns(build_turn("Hi"))])))
    assert (line["agent_usage"], line["reply_seconds"]) == (None, None)


def test_unread_tool_blocks_leave_the_handoff_to_the_judge():
    assert close_turns(build_turn("Hi")).session.handoff == "no"
    assert close_turns(build_turn("Hi", has_unread_tool_blocks=True)).session.handoff == "unknown"
    record = close_turns(build_turn("Hi", tools=("page",), has_unread_tool_blocks=True))
    assert record.session.handoff == "yes"
