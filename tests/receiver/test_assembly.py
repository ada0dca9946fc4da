"""From staged spans to sessions: delivery order, the watermark, expiry and privacy."""

import itertools
import random
from unittest.mock import Mock

import pytest

from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.domain.errors import StoreError
from monitor.privacy.erasure import erase_threads
from monitor.privacy.retention import apply_retention
from monitor.receiver import assembler, stager
from tests.receiver.helpers import (
    build_attributes,
    build_messages,
    build_request,
    build_span,
    build_turn_spans,
    open_receiver_harness,
)
from tests.support.pipeline import START_TIME

OLD_TIME = START_TIME - 30 * DAY
STAGING_TABLES = ("staged_spans", "staged_traces")
TEXTS = ["It is broken.", "Try again now."]


def build_conversation_spans(thread_id, started_at, turn_count=3):
    return [
        span
        for index in range(turn_count)
        for span in build_turn_spans(
            thread_id, started_at + 60 * index, f"Ask {index}", f"Reply {index}", tools={"look": {}}
        )
    ]


def set_thread_id_on_every_span(spans, thread_id):
    attribute = build_attributes({"gen_ai.conversation.id": thread_id})
    return [span | {"attributes": span["attributes"] + attribute} for span in spans]


def list_revisions(receiver):
    return [record.session.revision for record in receiver.list_records()]


async def test_order_duplicates_delays_and_replicas_do_not_change_sessions(database_url):
    async with (
        open_receiver_harness(database_url) as first,
        open_receiver_harness(database_url) as second,
    ):
        await first.send_spans(build_conversation_spans("reference", OLD_TIME))
        rng = random.Random(1)
        spans = [
            span for index in range(6) for span in build_conversation_spans(f"t{index}", OLD_TIME)
        ]
        spans += rng.sample(spans, 20)
        rng.shuffle(spans)
        for batch in itertools.batched(spans, 5, strict=False):
            first.now = second.now = first.now + rng.choice([0, 1, 300])
            await rng.choice([first, second]).send_spans(batch)
            if rng.random() < 0.4:
                await rng.choice([first, second]).run_once()
        await first.run_once()
        transcripts = first.get_transcripts()
        assert len(first.list_records()) == len(transcripts) == 7
        assert transcripts["reference"][:3] == ["Ask 0", "Done.", "Reply 0"]
        assert all(texts == transcripts["reference"] for texts in transcripts.values())
        assert first.project.unthreaded == 0


async def test_trace_without_a_root_is_a_turn(receiver):
    await receiver.send_spans(
        set_thread_id_on_every_span(build_turn_spans("t", OLD_TIME)[:-1], "t")
    )
    await receiver.run_polls(2 * MINUTE)
    assert receiver.get_transcripts() == {"t": TEXTS}


async def test_retry_does_not_reopen_a_session(receiver):
    for _ in range(2):
        await receiver.send_spans(build_turn_spans("t", OLD_TIME))
        await receiver.run_once()
    assert list_revisions(receiver) == [1]


async def test_run_once_leaves_an_active_conversation_open(receiver):
    await receiver.send_spans(build_turn_spans("active", receiver.now - MINUTE))
    await receiver.send_spans(build_turn_spans("idle", receiver.now - 15 * MINUTE - 5))
    await receiver.run_once()
    assert len(receiver.list_records()) == 2 and list(receiver.get_transcripts()) == ["idle"]


async def test_slow_replay_of_old_spans_closes_one_complete_revision(receiver_on_each_database):
    receiver = receiver_on_each_database
    for index in range(4):
        await receiver.send_spans(build_turn_spans("t", OLD_TIME + 60 * index, f"Ask {index}"))
        await receiver.run_polls(30)
    await receiver.run_polls(MINUTE)
    assert len(receiver.get_transcripts()["t"]) == 8 and list_revisions(receiver) == [1]
    # Late spans do not hold the watermark.
    assert receiver.project.read_until == receiver.now - MINUTE


async def test_delayed_export_arrives_before_the_session_closes(receiver):
    started_at = receiver.now
    await receiver.send_spans(build_turn_spans("t", started_at - 4))
    await receiver.run_polls(15.5 * MINUTE)
    await receiver.send_spans(build_turn_spans("t", started_at + 14.9 * MINUTE, "Still broken."))
    await receiver.run_polls(5 * MINUTE)
    assert list_revisions(receiver) == [0]


@pytest.mark.parametrize("is_restarted", [True, False])
async def test_backlog_after_an_outage_holds_the_watermark_until_it_is_drained(
    receiver, is_restarted
):
    started_at = receiver.now
    await receiver.send_spans(build_turn_spans("t", started_at - 4, "Ask 0"))
    await receiver.run_polls(2 * MINUTE)
    receiver.now += 2 * HOUR
    if is_restarted:
        await receiver.restart()
    await receiver.run_polls(30)  # The sender is waiting to retry.
    for index in range(1, 9):
        turn_time = started_at + 10 * MINUTE * index
        await receiver.send_spans(build_turn_spans("t", turn_time, f"Ask {index}"))
        await receiver.run_polls(30)
        assert list_revisions(receiver) == [0]
    await receiver.run_polls(2 * MINUTE)
    assert len(receiver.get_transcripts()["t"]) == 18 and list_revisions(receiver) == [1]


async def test_watermark_is_paused_while_the_receiver_answers_503(receiver, monkeypatch):
    await receiver.run_polls()
    watermark = receiver.project.read_until
    monkeypatch.setattr(stager.staging, "save_spans", Mock(side_effect=StoreError("disk full")))
    for _ in range(4):
        response = await receiver.post(build_request(build_turn_spans("t", receiver.now)))
        assert response.status == 503
        await receiver.run_polls(30)
    assert receiver.project.read_until == watermark
    await receiver.run_polls(MINUTE)
    assert receiver.project.read_until == receiver.now - MINUTE


async def test_long_turn_and_future_timestamps_do_not_stall_the_watermark(receiver):
    started_at = receiver.now
    await receiver.send_spans(build_turn_spans("ahead", started_at + DAY))
    for index in range(20):
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.conversation.id": "long"}
        await receiver.send_spans(
            [build_span("long", f"chat {index}", receiver.now - 1, attributes)]
        )
        await receiver.run_polls(30)
    assert receiver.now - 3 * MINUTE <= receiver.project.read_until <= receiver.now


async def test_span_that_arrives_during_assembly_is_not_lost(receiver, monkeypatch):
    tool_span, *spans = build_turn_spans("t", OLD_TIME, tools={"look": {}})
    await receiver.send_spans(spans)
    write_traces = assembler.TraceWriter.write_traces

    async def receive_and_write(*arguments):
        await receiver.send_spans([tool_span])
        return await write_traces(*arguments)

    monkeypatch.setattr(assembler.TraceWriter, "write_traces", receive_and_write)
    await receiver.run_polls(3 * MINUTE)
    assert "Done." in receiver.get_transcripts()["t"]


async def test_assembled_spans_expire_and_a_later_span_cannot_replace_the_turn(
    receiver_on_each_database,
):
    receiver = receiver_on_each_database
    spans = set_thread_id_on_every_span(build_turn_spans("t", OLD_TIME), "t")
    await receiver.send_spans(spans)
    receiver.now += 3 * HOUR
    apply_retention(receiver.context, receiver.project)  # Pending spans are kept.
    await receiver.run_once()
    assert not receiver.dump_tables(*STAGING_TABLES)
    await receiver.send_spans(spans[-1:])
    await receiver.run_once()
    assert receiver.get_transcripts() == {"t": TEXTS} and list_revisions(receiver) == [1]


async def test_conversation_in_one_trace_resumes_after_its_spans_expired(receiver):
    first, second = (
        set_thread_id_on_every_span(build_turn_spans("t", OLD_TIME + offset, text), "t")
        for offset, text in ((0, "Ask 0"), (3 * HOUR, "Ask 1"))
    )
    await receiver.send_spans(first)
    receiver.now += 3 * HOUR
    await receiver.run_once()
    await receiver.send_spans([span | {"traceId": first[0]["traceId"]} for span in second])
    await receiver.run_once()
    assert receiver.get_transcripts()["t"][::2] == ["Ask 0", "Ask 1"]


async def test_retention_deletes_staged_spans(receiver):
    await receiver.restart(retention="7d")
    await receiver.send_spans(build_turn_spans("old", OLD_TIME, "An old question."))
    await receiver.send_spans(build_turn_spans("new", START_TIME - HOUR, "A new question."))
    await receiver.run_once()
    assert "An old question." not in receiver.dump_tables()
    assert "A new question." in receiver.dump_tables("staged_spans")


async def test_forget_deletes_staged_and_future_spans(receiver_on_each_database):
    receiver = receiver_on_each_database
    tool_span, *staged_spans = build_turn_spans(
        "gone-1", OLD_TIME, "Private 1", tools={"t": "Private"}
    )
    await receiver.send_spans(staged_spans + build_turn_spans("kept", OLD_TIME))
    erase_threads(receiver.context, "gone-1")
    await receiver.send_spans([tool_span])
    for span in build_turn_spans("gone-1", OLD_TIME + 60, "Private 2"):
        await receiver.send_spans([span])
    assert "Private" not in receiver.dump_tables() and "gone-1" not in receiver.dump_tables()
    await receiver.run_once()
    assert receiver.get_transcripts() == {"kept": TEXTS} and receiver.project.unthreaded == 0


async def test_values_are_redacted_before_the_commit(receiver):
    spans = build_turn_spans(
        "t", OLD_TIME, "I am ann@example.com", tools={"pay": {"card": 4111111111111111}}
    )
    await receiver.send_spans(spans)
    tables = receiver.dump_tables()
    assert "[email:" in tables and "ann@example" not in tables and "411111" not in tables


@pytest.mark.parametrize(
    "question_state", ["same request", "staged", "assembled", "expired", "late"]
)
async def test_answer_to_a_question_in_the_previous_trace_is_never_staged(receiver, question_state):
    question = build_turn_spans("t", OLD_TIME, "Let me in.", "What is your password?")
    answer = build_turn_spans(
        "t", OLD_TIME + 60, "tulip-Harbor7", "Thanks.", tools={"log_in": {"text": "tulip-Harbor7"}}
    )
    if question_state == "same request":
        await receiver.send_spans(question + answer)
    elif question_state == "late":
        await receiver.send_spans(answer)
        await receiver.run_once()
        await receiver.send_spans(question)
    else:
        await receiver.send_spans(question)
        if question_state != "staged":
            receiver.now += 3 * HOUR if question_state == "expired" else 0
            await receiver.run_once()
        for span in set_thread_id_on_every_span(answer[1::-1], "t"):
            await receiver.send_spans([span])
            assert "tulip" not in receiver.dump_tables()
        await receiver.send_spans(answer[2:])
    assert "tulip" not in receiver.dump_tables("staged_spans")
    await receiver.run_once()
    assert "tulip" not in receiver.dump_tables()
    assert receiver.get_transcripts()["t"][:2] == ["Let me in.", "What is your password?"]


async def test_late_root_that_merges_two_turns_leaves_one(receiver):
    def build_call(name, offset, *messages):
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.conversation.id": "t",
            "gen_ai.input.messages": [
                item for pair in messages[:-1] for item in build_messages(*pair)
            ],
            "gen_ai.output.messages": build_messages(*messages[-1]),
        }
        return build_span("trace", name, OLD_TIME + offset, attributes, parent="root")

    draft = [("user", "Help me."), ("assistant", "A draft.")]
    calls = [
        build_call("first", 1, *draft),
        build_call(
            "second", 3, *draft, ("user", "Improve the draft."), ("assistant", "An answer.")
        ),
    ]
    root_attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.input.messages": build_messages("user", "Help me."),
        "gen_ai.output.messages": build_messages("assistant", "An answer."),
    }
    await receiver.send_spans(calls)
    await receiver.run_once()
    assert len(receiver.get_transcripts()["t"]) == 4
    await receiver.send_spans([build_span("trace", "root", OLD_TIME, root_attributes, duration=9)])
    await receiver.run_once()
    assert receiver.get_transcripts() == {"t": ["Help me.", "An answer."]}


async def test_spans_are_assembled_after_the_clock_is_set_back(receiver):
    receiver.now += DAY
    await receiver.send_spans(build_turn_spans("t", OLD_TIME))
    receiver.now -= DAY
    await receiver.run_polls()
    assert receiver.get_transcripts() == {"t": TEXTS}


async def test_only_the_message_after_a_question_is_an_answer(receiver):
    dialogue = [
        ("Good morning", "What is your PIN?"),
        ("4821", "That is incorrect. Please try again."),
        ("7395", "Thanks. What is the order number?"),
        ("5512", "It ships today."),
    ]
    for index, texts in enumerate(dialogue):
        await receiver.send_spans(build_turn_spans("t", OLD_TIME + 60 * index, *texts))
    summaries = receiver.list_staged_summaries()
    texts = [summary.inputs[0].text for summary in summaries if summary.inputs]
    assert [text[0] == "[" for text in texts] == [False, True, True, False]
