"""`TraceWriter.write_traces` without a source, as a receiver of pushed traces calls it."""

import copy

import pytest

from monitor.domain.conversation import Trace
from monitor.domain.durations import HOUR
from monitor.ingestion.writer import TraceWriter
from tests.support.pipeline import PROJECT, START_TIME, list_message_texts


@pytest.fixture
def writer(pipeline):
    return TraceWriter(pipeline.app_context, pipeline.app_context.configure_project(PROJECT, {}))


def build_trace(trace_id, offset_seconds=0):
    started_at = START_TIME - HOUR + offset_seconds
    return Trace(
        id=trace_id,
        thread_id="t",
        started_at=started_at,
        ended_at=started_at + 1,
        inputs={"messages": [{"role": "user", "content": f"Question {trace_id}"}]},
        outputs={"messages": [{"role": "assistant", "content": f"Answer {trace_id}"}]},
    )


async def test_duplicate_and_out_of_order_writes_produce_one_session(pipeline, writer):
    first, second = build_trace("1"), build_trace("2", offset_seconds=60)
    assert await writer.write_traces([second], "live") == 1
    assert await writer.write_traces([first, second], "live") == 1
    assert await writer.write_traces([first, second], "live") == 0
    (session,) = pipeline.list_sessions()
    assert (session.started_at, session.ended_at) == (first.started_at, second.ended_at)
    assert pipeline.project.read_until is None


async def test_live_watermark_starts_at_first_write_and_never_decreases(pipeline, writer):
    for watermark in (START_TIME - 60, START_TIME, START_TIME - 30):
        await writer.write_traces([], "live", watermark)
    project = pipeline.project
    assert (project.live_from, project.read_until) == (START_TIME - 60, START_TIME)


async def test_backfill_watermark_advances_only_the_backfill_cursor(pipeline, writer):
    await writer.write_traces([], "held", START_TIME)
    assert (pipeline.project.backfill_cursor, pipeline.project.read_until) == (START_TIME, None)


@pytest.mark.parametrize("changes", [{"is_incomplete": True}, {"ended_at": None}])
async def test_partial_trace_does_not_replace_a_finished_one(pipeline, writer, changes):
    trace = build_trace("1")
    await writer.write_traces([trace], "live")
    partial_trace = copy.replace(trace, outputs=None, fingerprint="changed", **changes)
    assert await writer.write_traces([partial_trace], "live") == 0
    await pipeline.run_once()
    assert list_message_texts(pipeline.list_records()[0]) == ["Question 1", "Answer 1"]
