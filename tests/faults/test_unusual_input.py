"""Edge-case conversations, sent through LangSmith's wire format to each database."""

import msgspec

from monitor.domain.durations import DAY, HOUR
from tests.support.pipeline import list_message_texts


async def test_edge_case_conversations_are_stored_without_blocking_others(pipeline):
    for index in range(2000):
        pipeline.add_turn("long", 3 * HOUR - index, f"Step {index}?", f"Step {index}.")
    pipeline.add_turn("huge", HOUR, tools=[("dump", {}, "0123456789 " * 1_000_000)])
    pipeline.langsmith.override_run_fields(
        pipeline.add_turn("deep", HOUR), outputs=msgspec.Raw(b"[" * 5000 + b"]" * 5000)
    )
    invalid_text_inputs = rb'{"messages": [{"role": "user", "content": "a\u0000b\ud800c"}]}'
    pipeline.langsmith.override_run_fields(
        pipeline.add_turn("nul", HOUR), inputs=msgspec.Raw(invalid_text_inputs)
    )
    pipeline.add_turn("nul\0id", HOUR, metadata={"k\0": "v\0", "nan": "NaN"})
    pipeline.add_turn("backwards", HOUR, duration=-600)
    pipeline.add_turn("ahead", -2 * HOUR)
    pipeline.add_turn("empty", HOUR)
    pipeline.add_turn("empty", HOUR - 5, "", "")
    pipeline.add_turn("plain", HOUR)
    assert await pipeline.run_once()
    assert await pipeline.run_once(advance_seconds=DAY)

    records = {record.session.thread_id: record for record in pipeline.list_records()}
    states = {thread_id: record.session.state for thread_id, record in records.items()}
    assert states.pop("deep") == "unreadable" and list(states.values()) == ["judged"] * 8
    assert len(records["long"].messages) == 4000 and records["long"].verdict.shortened
    assert list_message_texts(records["nul"])[0] == "a\ufffdb\ufffdc"
    assert max(len(request.text) for request in pipeline.openai.requests) < 150_000
