"""Turns that end with an error payload, an empty output or a cancellation."""

import pytest

from monitor.domain.conversation import TraceStep
from monitor.transcripts.turns import CANCELLED_NOTE, NO_REPLY_NOTE, PAUSED_NOTE
from tests.transcripts.helpers import build_trace, build_transcript, round_trip_turn

REQUEST = {"role": "user", "content": "Help"}
MODEL_STEP = TraceStep("model", "chat", 0, None, {"role": "assistant", "content": "Draft"})


@pytest.mark.parametrize(
    ("outputs", "expected_detail"),
    [
        ({"error": "upstream timeout"}, "upstream timeout"),
        ({"error": {"message": "quota", "code": 429}, "request_id": "r1"}, "quota"),
        ({"error": True, "message": "quota"}, "quota"),
        ({"errors": [{"path": "x"}], "data": None}, '[{"path":"x"}]'),
        ({"status": "error", "message": "quota"}, "quota"),
        ({"success": False}, "no reason given"),
        ({"statusCode": 502, "body": "Bad Gateway"}, "Bad Gateway"),
        ({"status_code": 500}, "status 500"),
        ({"detail": "Internal Server Error"}, "Internal Server Error"),
        ({"output": {"error": "quota"}}, "quota"),
        ({"output": '{"error": "quota"}'}, "quota"),
        ({"role": "assistant", "content": "", "error": "quota"}, "quota"),
        ({"answer": None, "error": "quota"}, "quota"),
        ({"messages": [REQUEST], "error": "quota"}, "quota"),
        ({"output": [{"type": "start"}, {"type": "error", "errorText": "quota"}]}, "quota"),
    ],
)
def test_error_payload_is_a_failure_of_the_agent(outputs, expected_detail):
    turn = round_trip_turn(build_trace({"messages": [REQUEST]}, outputs, steps=[MODEL_STEP]))
    assert (turn.failed, turn.read_error) == (True, "")
    assert turn.note == f"the agent failed: {expected_detail}"
    assert [message.text for message in turn.messages] == ["Help"]


def test_error_payload_is_redacted():
    turn = round_trip_turn(build_trace("Help", {"error": "no user ann@example.com"}))
    assert turn.failed
    assert "ann@" not in repr(turn)


@pytest.mark.parametrize(
    "outputs",
    [
        {"answer": "Done", "error": None, "status": "ok"},
        {"message": "Done", "errors": [], "code": 200},
        {"messages": [REQUEST, ["ai", "Done"]], "error": "recovered after a retry"},
        {"answer": "Done", "data": {"status": "failed"}},
        {"answer": "Done", "result": {"status": "failed"}},
        {"answer": "Done", "success": False},
        {"output": [{"messages": [REQUEST, ["ai", "Done"]], "error": "recovered"}]},
    ],
)
def test_reply_next_to_an_error_field_is_no_failure(outputs):
    turn = round_trip_turn(build_trace("Help", outputs))
    assert (turn.failed, turn.note, turn.messages[-1].text) == (False, "", "Done")


def test_error_status_is_a_failure_and_keeps_the_reply():
    turn = round_trip_turn(build_trace("Help", {"status": "error", "reply": "Sorry"}))
    assert (turn.failed, turn.messages[-1].text) == (True, "Sorry")


@pytest.mark.parametrize(
    "outputs",
    [
        None,
        {},
        {"output": None},
        {"output": {}},
        {"output": " \n"},
        {"messages": []},
        {"answer": None, "sources": []},
        {"messages": [REQUEST, {"role": "assistant", "content": ""}]},
        {"choices": []},
        {"answer": None, "latency_ms": 12},
        {"candidates": [{"finish_reason": "SAFETY"}]},
    ],
)
def test_empty_output_is_a_failure_of_the_agent(outputs):
    turn = round_trip_turn(build_trace({"messages": [REQUEST]}, outputs))
    assert (turn.failed, turn.read_error, turn.note) == (True, "", NO_REPLY_NOTE)


@pytest.mark.parametrize(
    "trace",
    [
        build_trace("Help", {"messages": [REQUEST]}),
        build_trace("Help", {}, steps=[TraceStep("tool", "transfer", 0, {}, "queued")]),
    ],
    ids=["paused graph", "tool without a reply"],
)
def test_missing_reply_with_another_explanation_is_only_noted(trace):
    turn = round_trip_turn(trace)
    assert (turn.failed, turn.read_error, turn.note) == (False, "", NO_REPLY_NOTE)


def test_hidden_payloads_are_unreadable_and_no_failure():
    turn = round_trip_turn(build_trace({}, {}))
    assert (turn.failed, bool(turn.read_error)) == (False, True)


@pytest.mark.parametrize(
    ("stop_reason", "error", "expected_note"),
    [
        ("cancelled", "UserAbort()", CANCELLED_NOTE),
        ("cancelled", None, CANCELLED_NOTE),
        ("", "GeneratorExit()\n\nTraceback (most recent call last):", CANCELLED_NOTE),
        ("interrupted", "ApprovalRequired()", PAUSED_NOTE),
    ],
)
def test_deliberate_stop_is_no_failure(stop_reason, error, expected_note):
    step = TraceStep("tool", "lookup", 0, {}, None, error, stop_reason)
    trace = build_trace("Help", None, error=error, stop_reason=stop_reason, steps=[step])
    turn = round_trip_turn(trace)
    assert (turn.failed, turn.read_error, turn.note) == (False, "", expected_note)
    assert "failed" not in repr(build_transcript([trace]))
