"""Tests on captured uploads of the LangSmith SDK, each with its expected transcript."""

import json
from pathlib import Path

import pytest

from monitor.sources.langsmith.exports import build_traces_from_runs
from monitor.transcripts.assembly import assemble_transcript, collect_tool_names
from tests.transcripts.helpers import (
    build_transcript,
    format_message_lines,
    round_trip_turn,
)

CAPTURES_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "traces"
CAPTURE_NAMES = sorted(
    path.name.removesuffix(".runs.json") for path in CAPTURES_DIRECTORY.glob("*.runs.json")
)


def load_capture(prefix):
    (path,) = CAPTURES_DIRECTORY.glob(f"{prefix}*.runs.json")
    return build_traces_from_runs(json.loads(path.read_text()))


def load_expected_lines(name):
    return [
        f"{message['role']}: {message['text']}"
        + "".join(f"<{tool}>" for tool in message.get("tool_calls", []))
        for message in json.loads((CAPTURES_DIRECTORY / f"{name}.expected.json").read_text())
    ]


@pytest.mark.parametrize("name", CAPTURE_NAMES)
def test_capture_produces_expected_transcript(name):
    traces = load_capture(name)
    assert format_message_lines(build_transcript(traces)) == load_expected_lines(name)
    assert not any(round_trip_turn(trace).read_error for trace in traces)


@pytest.mark.parametrize("name", CAPTURE_NAMES)
def test_capture_split_at_any_turn_has_each_message_once(name):
    turns = [round_trip_turn(trace) for trace in load_capture(name)]
    for split_index in range(1, len(turns)):
        first, second = (
            assemble_transcript(turns[:split_index]),
            assemble_transcript(turns[split_index:], turns[:split_index][-2:]),
        )
        assert format_message_lines(first + second) == load_expected_lines(name)


@pytest.mark.parametrize("name", [name for name in CAPTURE_NAMES if not name.startswith("03")])
def test_steps_are_optional_when_messages_contain_tool_calls(name):
    traces = load_capture(name)
    for trace in traces:
        trace.steps = []
    assert format_message_lines(build_transcript(traces)) == load_expected_lines(name)


@pytest.mark.parametrize("name", ["01", "02", "03", "04", "05"])
def test_tools_of_previous_session_are_excluded(name):
    turns = [round_trip_turn(trace) for trace in load_capture(name)]
    assert turns[0].tools == ("search_kb",)
    assert not any("search_kb" in turn.tools for turn in turns[2:])
    assert "search_kb" not in collect_tool_names(turns[2:], turns[:2]) | collect_tool_names(
        turns[2:]
    )


@pytest.mark.parametrize(
    ("name", "index", "note"),
    [
        ("07a", 2, "the agent failed: OpenAIAPIError('Error code: 500"),
        ("07b", 2, "the agent failed: InternalServerError('Error code: 500"),
        ("07c", 1, "the agent paused for an answer"),
        ("07e", 2, "the agent had not finished"),
        ("09a", 0, "an image is attached"),
    ],
)
def test_errors_interrupts_and_attachments_become_notes(name, index, note):
    messages = build_transcript(load_capture(name))
    assert [position for position, message in enumerate(messages) if message.note] == [index]
    assert messages[index].note.startswith(note)
    assert "Traceback" not in messages[index].note


def test_error_marks_turn_failed_and_interrupt_does_not():
    assert [round_trip_turn(trace).failed for trace in load_capture("07a")] == [False, True, False]
    assert not any(round_trip_turn(trace).failed for trace in load_capture("07c"))
