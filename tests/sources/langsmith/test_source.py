"""Scanning and fetching traces from the fake LangSmith server."""

import json
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw

from monitor.domain.durations import DAY
from monitor.domain.json import MAX_JSON_DEPTH
from monitor.sources.base import SourceError
from monitor.sources.langsmith import client as client_module
from monitor.sources.langsmith import source as source_module
from monitor.sources.langsmith.fetcher import TimeWindow
from monitor.sources.langsmith.source import (
    MAX_TOOL_START_DELAY_SECONDS,
    LangSmithSource,
    compute_covering_windows,
)
from tests.sources.langsmith.helpers import BASE_TIME, add_turns, read_traces, scan_refs

CAPTURE_PATHS = sorted((Path(__file__).parents[2] / "fixtures/traces").glob("*.runs.json"))


def list_payload_queries(fake_langsmith):
    return [query for query in fake_langsmith.queries if "OUTPUTS" in query["selects"]]


async def test_trace_has_all_fields_and_tool_steps(fake_langsmith, source):
    tools = [("lookup", {"order": 7}, "shipped"), "notify"]
    run_id = fake_langsmith.add_turn(
        "support",
        "t",
        BASE_TIME,
        "Where?",
        "Shipped.",
        tools=tools,
        metadata={"v": 2},
        tags=["beta"],
    )
    fake_langsmith.add_turn("other", "t", BASE_TIME, "Not ours", "No")
    [trace] = await read_traces(source)
    assert (trace.id, trace.thread_id, trace.started_at, trace.ended_at) == (
        run_id,
        "t",
        BASE_TIME,
        BASE_TIME + 1,
    )
    assert trace.inputs["messages"][0]["content"] == "Where?"
    assert trace.outputs["messages"][0]["content"] == "Shipped."
    assert (trace.metadata, trace.tags) == ({"thread_id": "t", "v": 2}, ["beta"])
    assert [(step.name, step.inputs, step.outputs) for step in trace.steps] == [
        ("lookup", {"order": 7}, {"output": "shipped"}),
        ("notify", {}, {"output": "ok"}),
    ]


async def test_captures_produce_every_root_with_its_tool_and_model_steps(fake_langsmith, source):
    runs = []
    for index, path in enumerate(CAPTURE_PATHS):
        capture = json.loads(path.read_bytes())
        fake_langsmith.add_runs("support", capture, start_time=BASE_TIME + index * 60)
        runs += capture
    traces = await read_traces(source)
    assert len(traces) == sum(not run.get("parent_run_id") for run in runs) > 20
    for trace in traces:
        child_runs = [run for run in runs if run["trace_id"] == trace.id and run["id"] != trace.id]
        child_runs.sort(key=lambda run: run["start_time"])
        assert [
            (step.name, step.inputs, step.outputs) for step in trace.steps if step.kind != "pause"
        ] == [
            (run["name"], run["inputs"] if run["run_type"] == "tool" else None, run.get("outputs"))
            for run in child_runs
            if run["run_type"] in ("tool", "llm")
        ]
        assert trace.thread_id


async def test_scan_window_is_half_open(fake_langsmith, source):
    run_ids = add_turns(fake_langsmith, 4)
    assert [ref.id for ref in await scan_refs(source, BASE_TIME + 1, BASE_TIME + 3)] == run_ids[1:3]


async def test_pagination_continues_past_short_and_empty_pages(fake_langsmith, source):
    fake_langsmith.max_page = 7
    run_ids = add_turns(fake_langsmith, 120, tools=["lookup"])
    traces = await read_traces(source)
    assert [trace.id for trace in traces] == run_ids
    assert all(len(trace.steps) == 1 for trace in traces)
    assert any("true" in query.get("cursor", "") for query in fake_langsmith.queries), (
        "no empty page"
    )


async def test_repeated_cursor_raises_an_error(fake_langsmith, source):
    await source.check_access()
    fake_langsmith.fault = b'{"items": [], "next_cursor": "again"}'
    with pytest.raises(SourceError, match="Pagination of runs in project 'support' did not end"):
        await scan_refs(source)


async def test_range_over_the_server_limit_is_split(fake_langsmith, source):
    run_ids = [
        fake_langsmith.add_turn("support", "t", BASE_TIME - days * DAY, "a", "b")
        for days in (500, 0)
    ]
    assert [
        trace.id for trace in await read_traces(source, BASE_TIME - 600 * DAY, BASE_TIME + 1)
    ] == run_ids


async def test_scan_yields_bounded_batches(fake_langsmith, source, monkeypatch):
    monkeypatch.setattr(source_module, "MAX_BUFFERED_ROOT_RUNS", 20)
    fake_langsmith.max_page = 10
    run_ids = add_turns(fake_langsmith, 70, tools=["lookup"])
    batches = [batch async for batch in source.scan_traces(BASE_TIME, BASE_TIME + 3600)]
    assert max(map(len, batches)) < 30
    assert sorted(ref.id for batch in batches for ref in batch) == sorted(run_ids)
    for batch in batches:
        assert [trace.fingerprint for trace in await source.fetch_traces(batch)] == [
            ref.fingerprint for ref in batch
        ]


async def test_scan_sends_at_most_three_requests_and_selects_no_payloads(fake_langsmith, source):
    await scan_refs(source)
    assert len(fake_langsmith.queries) == 1
    add_turns(fake_langsmith, 5, interval=700, tools=["lookup"])
    fake_langsmith.requests.clear()
    await scan_refs(source)
    assert len(fake_langsmith.requests) == 3
    assert not list_payload_queries(fake_langsmith)
    assert await source.fetch_traces([]) == []
    assert len(fake_langsmith.requests) == 3


async def test_dense_refs_are_read_by_window(fake_langsmith, source):
    fake_langsmith.ragged_pages = False
    add_turns(fake_langsmith, 1000, tools=["lookup"])
    assert len(await read_traces(source)) == 1000
    assert ["ids" in query for query in list_payload_queries(fake_langsmith)] == [False] * 4


@pytest.mark.parametrize("stride", [8, 100])
async def test_sparse_refs_are_read_by_id_in_few_requests(fake_langsmith, source, stride):
    add_turns(fake_langsmith, 1000, interval=80, tools=["lookup"])
    refs = (await scan_refs(source, BASE_TIME, BASE_TIME + DAY))[::stride]
    fake_langsmith.requests.clear()
    traces = await source.fetch_traces(refs)
    assert [(trace.id, trace.fingerprint, len(trace.steps)) for trace in traces] == [
        (ref.id, ref.fingerprint, 1) for ref in refs
    ]
    assert len(fake_langsmith.requests) <= 16
    requested_counts = [
        len(query.get("ids", ())) or query["page_size"]
        for query in list_payload_queries(fake_langsmith)
    ]
    assert sum(requested_counts) <= 5 * len(refs)


async def test_ref_of_a_running_trace_fetches_the_finished_trace(fake_langsmith, source):
    run_id = fake_langsmith.add_turn(
        "support", "t", BASE_TIME, "a", "b", running=True, duration=7200
    )
    [ref] = await scan_refs(source)
    [running] = await source.fetch_traces([ref])
    assert (running.ended_at, running.outputs, running.fingerprint) == (None, None, ref.fingerprint)
    fake_langsmith.add_tool(run_id, BASE_TIME + 7000, "transfer")
    fake_langsmith.finish_run(run_id)
    [finished] = await source.fetch_traces([ref])
    assert (finished.ended_at, finished.steps[0].name) == (BASE_TIME + 7200, "transfer")
    assert ref.fingerprint != finished.fingerprint == (await scan_refs(source))[0].fingerprint


async def test_fingerprint_tracks_late_tools_and_ratings_in_any_window(fake_langsmith, source):
    run_id = fake_langsmith.add_turn("support", "t", BASE_TIME, "a", "b")
    fingerprints = []

    async def record_fingerprint():
        [trace] = await read_traces(source, BASE_TIME, BASE_TIME + 0.5)
        [wide_window_ref] = await scan_refs(source, BASE_TIME - DAY, BASE_TIME + DAY)
        assert trace.fingerprint == wide_window_ref.fingerprint
        fingerprints.append(trace.fingerprint)
        return trace

    await record_fingerprint()
    tool_run_id = fake_langsmith.add_tool(run_id, BASE_TIME + 200, "transfer", running=True)
    await record_fingerprint()
    fake_langsmith.finish_run(tool_run_id)
    await record_fingerprint()
    fake_langsmith.add_feedback(run_id, "thumbs", 1)
    await record_fingerprint()
    fake_langsmith.add_feedback(run_id, "thumbs", 0)
    assert (await record_fingerprint()).ratings == {"thumbs": 0.5}
    assert len(set(fingerprints)) == 5

    fake_langsmith.add_feedback(run_id, "monitor.resolution", 1)
    fake_langsmith.add_feedback(run_id, "note", None)
    fake_langsmith.add_tool(run_id, BASE_TIME + 1 + MAX_TOOL_START_DELAY_SECONDS, "too_late")
    assert (await record_fingerprint()).ratings == {"thumbs": 0.5}
    assert fingerprints[-1] == fingerprints[-2]


async def test_deleted_run_is_omitted(fake_langsmith, source):
    deleted_id, remaining_id = add_turns(fake_langsmith, 2)
    refs = await scan_refs(source)
    fake_langsmith.delete_run(deleted_id)
    assert [trace.id for trace in await source.fetch_traces(refs)] == [remaining_id]


@pytest.mark.parametrize(
    ("metadata", "thread_key", "expected"),
    [
        ({"thread_id": "a", "session_id": "b"}, "", "a"),
        ({"thread_id": "", "session_id": "b", "conversation_id": "c"}, "", "b"),
        ({"conversation_id": "c"}, "", "c"),
        ({"thread_id": 0}, "", "0"),
        ({"thread_id": 2**70 + 1}, "", "1180591620717411303425"),
        ({"thread_id": "a", "ticket": 42}, "ticket", "42"),
        ({"thread_id": "a"}, "ticket", "a"),
        ({"ticket": 42}, "", None),
    ],
)
async def test_thread_id_precedence_and_conversion(
    fake_langsmith, client, metadata, thread_key, expected
):
    fake_langsmith.add_turn("support", None, BASE_TIME, "a", "b", metadata=metadata)
    [trace] = await read_traces(LangSmithSource(client, "support", thread_key))
    assert trace.thread_id == expected


@pytest.mark.parametrize("status", ["CANCELLED", "INTERRUPTED", "ERROR"])
async def test_stopped_run_without_an_end_time_is_finished(fake_langsmith, source, status):
    fake_langsmith.override_run_fields(
        fake_langsmith.add_turn("support", "t", BASE_TIME, "a", "b", running=True), status=status
    )
    [trace] = await read_traces(source)
    assert trace.ended_at == BASE_TIME
    assert bool(trace.error) == (status == "ERROR")


async def test_nul_and_lone_surrogate_are_replaced(fake_langsmith, source):
    fake_langsmith.add_turn("support", "t\0", BASE_TIME, "a\ud83d", "b\0 \U0001f600")
    [trace] = await read_traces(source)
    assert trace.thread_id == "t\ufffd"
    assert trace.inputs["messages"][0]["content"] == "a\ufffd"
    assert trace.outputs["messages"][0]["content"] == "b\ufffd \U0001f600"


async def test_naive_timestamp_is_utc(fake_langsmith, source, monkeypatch):
    [run_id] = add_turns(fake_langsmith, 1)
    fake_langsmith.override_run_fields(
        run_id, start_time=time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(BASE_TIME))
    )
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "JST-9")
            time.tzset()
            [trace] = await read_traces(source)
    finally:
        time.tzset()
    assert trace.started_at == BASE_TIME


def build_nested_json(depth):
    return Raw(b'{"a":' * depth + b"1" + b"}" * depth)


TOO_DEEP_JSON = build_nested_json(20_000)


@pytest.mark.parametrize(
    ("fields", "expected_error"),
    [
        ({"inputs": TOO_DEEP_JSON}, "nested too deeply"),
        ({"inputs": build_nested_json(MAX_JSON_DEPTH)}, "nested too deeply"),
        ({"inputs": build_nested_json(MAX_JSON_DEPTH - 1)}, ""),
        ({"metadata": TOO_DEEP_JSON}, "nested too deeply"),
        ({"outputs": {"text": "x" * 300_000}}, "larger than"),
        ({"outputs": Raw(b'{"n": 1e999}')}, "not valid JSON in its outputs"),
        ({"inputs": Raw(b'{"text": "\xff"}')}, "not valid JSON in its inputs"),
        ({"start_time": None}, "start time"),
        ({"start_time": "0001-01-01T00:00:00Z", "end_time": "soon"}, "start time"),
        ({"name": 5, "tags": [None, "a"], "metadata": [], "feedback_stats": "none"}, ""),
    ],
)
async def test_invalid_run_does_not_affect_other_runs(
    fake_langsmith, source, monkeypatch, fields, expected_error
):
    monkeypatch.setattr(client_module, "MAX_RESPONSE_BYTES", 200_000)
    run_ids = add_turns(fake_langsmith, 110)
    fake_langsmith.override_run_fields(run_ids[5], **fields)
    traces = {trace.id: trace for trace in await read_traces(source)}
    invalid_trace = traces.pop(run_ids[5])
    assert expected_error in invalid_trace.read_error
    assert bool(expected_error) == bool(invalid_trace.read_error)
    assert invalid_trace.thread_id == "t5"
    assert len(traces) == 109
    assert all(trace.outputs and not trace.read_error for trace in traces.values())


def fail_payload_queries(fake_langsmith, *run_ids, fault=500, field="INPUTS"):
    """Return `fault` for each query whose response would contain `field` of one of `run_ids`."""

    def select_fault(request):
        query = request.json if request.path == "/api/v2/runs/query" else {}
        selects_payload = field in query.get("selects", ())
        includes_failing_run = not set(run_ids).isdisjoint(query.get("ids", run_ids))
        return fault if selects_payload and includes_failing_run else None

    fake_langsmith.fault = select_fault


async def test_unavailable_payload_marks_only_its_trace_incomplete(
    fake_langsmith, source, retries_disabled
):
    run_ids = add_turns(fake_langsmith, 110)
    fail_payload_queries(
        fake_langsmith, run_ids[5], fake_langsmith.add_tool(run_ids[0], BASE_TIME, "transfer")
    )
    refs = [
        ref
        async for batch in source.scan_traces(BASE_TIME - 3600, BASE_TIME + 3600)
        for ref in batch
    ]
    fingerprints = {ref.id: ref.fingerprint for ref in refs}
    traces = await source.fetch_traces(refs)
    assert len(traces) == 110
    assert [(trace.thread_id, trace.read_error) for trace in traces if trace.read_error] == [
        ("t5", "the run is one that LangSmith fails to send")
    ]
    changed_ids = {trace.id for trace in traces if trace.fingerprint != fingerprints[trace.id]}
    assert (
        changed_ids
        == {trace.id for trace in traces if trace.is_incomplete}
        == {run_ids[0], run_ids[5]}
    )
    fake_langsmith.fault = None
    assert all(
        trace.fingerprint == fingerprints[trace.id] and not trace.read_error
        for trace in await source.fetch_traces(refs)
    )


async def test_failing_runs_are_isolated_without_long_retries(fake_langsmith, source):
    run_ids = add_turns(fake_langsmith, 206)
    refs = await scan_refs(source)
    failing_ids = set(run_ids[::23])
    fail_payload_queries(fake_langsmith, *failing_ids)
    traces = await source.fetch_traces(refs)
    assert len(traces) == 206
    assert {trace.id for trace in traces if not trace.outputs} == failing_ids
    for run_id in failing_ids:
        request_count = sum(
            query.get("ids") == [run_id] for query in list_payload_queries(fake_langsmith)
        )
        assert request_count <= 4


@pytest.mark.long
async def test_runs_that_hang_are_isolated_concurrently(fake_langsmith, client_factory):
    source = LangSmithSource(client_factory(timeout=6), "support")
    run_ids = add_turns(fake_langsmith, 60)
    refs = await scan_refs(source)
    fail_payload_queries(fake_langsmith, *run_ids[::7], fault="hang")
    started_at = time.monotonic()
    traces = await source.fetch_traces(refs)
    assert time.monotonic() - started_at < 12
    assert {trace.id for trace in traces if trace.is_incomplete} >= set(run_ids[::7])
    assert len(traces) == 60


async def test_run_with_unavailable_metadata_does_not_stop_a_scan(
    fake_langsmith, source, retries_disabled
):
    run_ids = add_turns(fake_langsmith, 3)
    fail_payload_queries(fake_langsmith, run_ids[1], field="METADATA")
    traces = await source.fetch_traces(await scan_refs(source))
    assert [(trace.thread_id, trace.is_incomplete) for trace in traces] == [
        ("t0", False),
        ("t1", True),
        ("t2", False),
    ]


async def test_server_that_rejects_usage_fields_is_read_without_them(fake_langsmith, source):
    add_turns(fake_langsmith, 1, metadata={"usage_metadata": {"input_tokens": 5}})
    fake_langsmith.fault = lambda request: 400 if b"TOTAL_COST" in request.body else None
    for _ in range(2):
        [trace] = await read_traces(source)
        assert trace.usage.input_tokens == 5
    assert sum(request.status == 400 for request in fake_langsmith.requests) == 1


@pytest.mark.parametrize(
    ("tier", "day_count"), [("shortlived", 14), (None, 14), ("longlived", 400)]
)
async def test_max_history_is_the_retention_of_the_tier(fake_langsmith, source, tier, day_count):
    fake_langsmith.projects["support"].trace_tier = tier
    await source.check_access()
    assert source.max_history == day_count * DAY


@pytest.mark.parametrize("faults", [[503] * 9, [503, None] + [503] * 9, [429, None] + [429] * 9])
async def test_outage_raises_instead_of_marking_runs_unreadable(
    fake_langsmith, source, retries_disabled, faults
):
    add_turns(fake_langsmith, 1)
    [refs] = [batch async for batch in source.scan_traces(BASE_TIME - 3600, BASE_TIME + 3600)]
    fake_langsmith.faults.extend(faults)
    with pytest.raises(SourceError, match="It is safe to retry"):
        await source.fetch_traces(refs)


async def test_unreadable_tool_result_preserves_the_trace_and_tool_name(fake_langsmith, source):
    [run_id] = add_turns(fake_langsmith, 1)
    fake_langsmith.override_run_fields(
        fake_langsmith.add_tool(run_id, BASE_TIME, "transfer"), outputs=TOO_DEEP_JSON
    )
    [trace] = await read_traces(source)
    assert not trace.read_error
    assert [(step.name, step.outputs) for step in trace.steps] == [
        ("transfer", {"output": "[not read: nested too deeply]"})
    ]


@given(st.lists(st.tuples(st.integers(0, DAY), st.integers(1, 900))), st.integers(0, 4))
def test_covering_windows_contain_each_span_exactly_once(starts_and_lengths, max_gap_count):
    spans = [TimeWindow(start, start + length) for start, length in starts_and_lengths]
    windows = compute_covering_windows(spans, max_gap_count)
    assert len(windows) <= max_gap_count + 1
    for span in spans:
        assert sum(window.start <= span.start and span.end <= window.end for window in windows) == 1
