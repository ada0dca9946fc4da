"""Captured uploads of agent frameworks, read through the server and from an export."""

import json
from pathlib import Path

import pytest

from monitor.domain.conversation import AgentUsage, sum_agent_usage
from monitor.sources.langsmith.exports import build_traces_from_runs, is_langsmith_run
from monitor.transcripts.assembly import assemble_transcript
from tests.sources.langsmith.helpers import BASE_TIME, read_traces
from tests.transcripts.helpers import round_trip_turn

CAPTURE_PATHS = sorted((Path(__file__).parents[2] / "fixtures/integrations").glob("*.runs.json"))


def build_run(run_id, run_type="llm", parent_id=None, usage=None, **fields):
    """Return a run in the SDK's upload format. Its ancestors are at most `parent_id` and "root"."""
    path = dict.fromkeys(name.rjust(36, "0") for name in ("root", parent_id or "root", run_id))
    run = {
        "id": run_id.rjust(36, "0"),
        "trace_id": "root".rjust(36, "0"),
        "dotted_order": ".".join(path),
        "name": run_id,
        "run_type": run_type,
        "start_time": "2027-01-05T10:00:00Z",
        "end_time": "2027-01-05T10:00:02Z",
        "extra": {"metadata": {"thread_id": "t", "usage_metadata": usage}},
    }
    return run | ({"parent_run_id": parent_id.rjust(36, "0")} if parent_id else {}) | fields


@pytest.fixture(params=["server", "export"])
def read_runs(request, fake_langsmith, source):
    async def convert_runs(runs):
        if request.param == "export":
            return build_traces_from_runs(runs)
        fake_langsmith.add_runs("support", runs, start_time=BASE_TIME + 1)
        return await read_traces(source)

    return convert_runs


@pytest.mark.parametrize("path", CAPTURE_PATHS, ids=lambda path: path.name)
async def test_capture_has_expected_transcript_and_usage(read_runs, path):
    runs = json.loads(path.read_text())
    turns = list(map(round_trip_turn, await read_runs(runs)))
    expected = json.loads(path.with_name(path.name.replace("runs", "expected")).read_text())
    assert [
        (message.role, message.text, [call.name for call in message.tool_calls], message.note)
        for message in assemble_transcript(turns)
    ] == [(item["role"], item["text"], item.get("tool_calls", []), "") for item in expected]
    call_count = sum(run["run_type"] == "llm" for run in runs)
    total_usage = sum_agent_usage(turn.usage for turn in turns)
    assert total_usage == AgentUsage(120 * call_count, 24 * call_count)
    assert all(turn.reply_seconds > 0 for turn in turns)


@pytest.mark.parametrize("path", CAPTURE_PATHS, ids=lambda path: path.name)
async def test_model_inputs_are_fetched_only_for_tools_without_runs(fake_langsmith, source, path):
    runs = json.loads(path.read_text())
    fake_langsmith.add_runs("support", runs, start_time=BASE_TIME + 1)
    traces = await read_traces(source)
    steps = [step for trace in traces for step in trace.steps if step.kind == "model"]
    has_tool_runs = any(run["run_type"] == "tool" for run in runs)
    assert sum(step.inputs is not None for step in steps) == (0 if has_tool_runs else 2)


async def test_usage_of_nested_runs_is_counted_once(read_runs):
    tokens = {"input_tokens": 100, "output_tokens": 10}
    [trace] = await read_runs(
        [
            build_run("root", "chain", usage={"input_tokens": 300, "total_cost": 0.75}),
            build_run("outer", parent_id="root", usage={"input_tokens": 200, "total_cost": 0.5}),
            build_run("inner1", parent_id="outer", usage=tokens),
            build_run("inner2", parent_id="outer", usage=tokens),
            build_run("other", parent_id="root", usage=tokens | {"total_cost": 0.25}),
            build_run("bad", parent_id="root", usage={"input_tokens": -1, "total_cost": "NaN"}),
        ]
    )
    assert trace.usage == AgentUsage(300, 30, 0.75)


@pytest.mark.parametrize("status", ["cancelled", "interrupted"])
async def test_stop_status_is_no_failure(read_runs, status):
    run = build_run("root", "chain", inputs={"input": "Hi"}, status=status, error="Stop()")
    [trace] = await read_runs([run])
    assert (trace.stop_reason, round_trip_turn(trace).failed, trace.usage) == (status, False, None)


@pytest.mark.parametrize("placeholder", ["None", "null", " undefined", "NaN"])
@pytest.mark.parametrize("session_id", [None, "s1"])
async def test_placeholder_thread_id_is_missing(read_runs, placeholder, session_id):
    metadata = {"thread_id": placeholder, "session_id": session_id}
    [trace] = await read_runs([build_run("root", "chain", extra={"metadata": metadata})])
    assert trace.thread_id == session_id


def test_export_of_the_first_api_version_with_nested_children():
    usage = {"prompt_tokens": 7, "completion_tokens": 3, "total_cost": "0.5"}
    tool = {"id": "c", "run_type": "tool", "name": "transfer", "start_time": 1_799_000_001_000}
    model = {"id": "b", "run_type": "llm", "start_time": 1_799_000_000_500, **usage}
    root = {
        "id": "a",
        "run_type": "chain",
        "start_time": "2027-01-03 18:13:20",
        "outputs": {"output": "Done"},
        "feedback_stats": {"thumbs": {"n": 1, "avg": 0}},
        "child_runs": [{"id": "d", "run_type": "chain", "child_runs": [tool, model], **usage}],
        **usage,
    }
    cyclic = {"id": "x", "run_type": "tool", "parent_run_id": "x"}
    assert not is_langsmith_run({"id": "a", "messages": []})
    [trace] = build_traces_from_runs([root, cyclic])
    assert [step.kind for step in trace.steps] == ["model", "tool"]
    assert (trace.usage, trace.ratings) == (AgentUsage(7, 3, 0.5), {"thumbs": 0})
    assert trace.started_at == trace.ended_at == 1_799_000_000
