"""An agent that fails without raising is judged, and does not leave the rates."""

import pytest


@pytest.mark.parametrize(
    ("outputs", "expected_note"),
    [({"error": "timeout"}, "the agent failed: timeout"), ({}, "the agent gave no reply")],
)
async def test_failed_turn_is_always_judged_by_the_error_condition(
    pipeline, outputs, expected_note
):
    pipeline.update_settings(sample_rate=1e-6, always_judge="error")
    pipeline.langsmith.override_run_fields(pipeline.add_turn("t", 3000), outputs=outputs)
    assert await pipeline.run_once()
    [record] = pipeline.list_records()
    assert (record.session.state, record.messages[-1].note) == ("judged", expected_note)
