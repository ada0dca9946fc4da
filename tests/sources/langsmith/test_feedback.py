"""Writing feedback to the fake LangSmith server."""

import copy
import time
from uuid import UUID

import pytest

from monitor.sources.base import Feedback, PermanentSourceError, SourceError
from tests.support.langsmith import FakeHTTPError

FEEDBACK = Feedback(
    id=UUID(int=7),
    thread_id="t",
    key="monitor.resolution",
    score=1.0,
    value="confirmed",
    comment="Done.",
)


async def write_feedback(source, **changes):
    await source.feedback_writer.write_feedback(copy.replace(FEEDBACK, **changes))


async def test_feedback_targets_the_thread_and_does_not_extend_retention(fake_langsmith, source):
    await write_feedback(source, score=2 / 3)
    stored = fake_langsmith.feedback[str(FEEDBACK.id)]
    assert stored["extend_trace_retention"] is False
    assert (stored["feedback_thread_id"], stored["score"]) == ("t", 0.6667)
    assert (stored["key"], stored.get("run_id")) == ("monitor.resolution", None)


@pytest.mark.parametrize("duplicate_id_behavior", ["upsert", "conflict"])
async def test_feedback_is_replaced_by_id_even_after_a_lost_response(
    fake_langsmith, client, source, duplicate_id_behavior
):
    fake_langsmith.repeated_feedback = duplicate_id_behavior
    await client.get_project_id("support")
    fake_langsmith.faults.append("half_sent")
    await write_feedback(source)
    await write_feedback(source, score=None, value="no_request", comment="Spam.")
    [stored] = fake_langsmith.feedback.values()
    assert (stored["score"], stored["value"], stored["comment"]) == (None, "no_request", "Spam.")


async def test_written_feedback_does_not_change_the_fingerprint(fake_langsmith, source):
    now = time.time()
    fake_langsmith.add_turn("support", "t", now - 10, "a", "b")
    batches_before = [batch async for batch in source.scan_traces(now - 60, now)]
    await write_feedback(source, key="resolution")
    assert [batch async for batch in source.scan_traces(now - 60, now)] == batches_before != []


@pytest.mark.parametrize(
    ("faults", "is_permanent"),
    [
        ([403], True),
        ([FakeHTTPError(422, "bad comment: Done.")], True),
        ([409, 404], False),
        ([], False),
    ],
)
async def test_errors_are_classified_and_do_not_quote_the_response(
    fake_langsmith, client, source, retries_disabled, faults, is_permanent
):
    await client.get_project_id("support")
    fake_langsmith.faults.extend(faults)
    fake_langsmith.fault = "garbage"
    with pytest.raises(SourceError) as error:
        await write_feedback(source)
    assert isinstance(error.value, PermanentSourceError) == is_permanent
    assert "Done." not in str(error.value)
