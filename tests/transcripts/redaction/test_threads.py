import random

import msgspec
import pytest

from benchmarks.redaction import redact_parts
from benchmarks.redaction_cases import load_cases
from monitor.domain.conversation import Message, Trace, Turn
from monitor.transcripts.assembly import assemble_transcript
from monitor.transcripts.redaction import (
    Redactor,
    needs_thread_redaction,
    redact_stored_turn,
    redact_thread,
)
from monitor.transcripts.turns import parse_turn
from tests.transcripts.helpers import redactor

CHAT = [
    ("user", "Hello, I cannot sign in."),
    ("assistant", "Sorry about that. May I have your name?"),
    ("user", "Nadia Karimi"),
    ("assistant", "Thank you, Nadia. What is your date of birth?"),
    ("user", "12/03/1984"),
    ("assistant", "I have March 12, 1984 on file. And the CVV?"),
    ("user", "318"),
    ("assistant", "What password are you typing?"),
    ("user", "sunflower"),
    ("assistant", "I see, sunflower is rejected. What is your order number?"),
    ("user", "5551234567"),
    ("assistant", "Order 5551234567 ships on March 12, 2027. Goodbye, Nadia."),
]
SENSITIVE_VALUES = ["Nadia", "Karimi", "12/03/1984", "12, 1984", '"318"', "sunflower"]
#: From the chat so far, a run's input and output messages.
PAYLOAD_FORMATS = {
    "new_messages": lambda chat: (chat[-2:-1], chat[-1:]),
    "history_in_inputs": lambda chat: (chat[:-1], chat[-1:]),
    "history_in_outputs": lambda chat: (chat[-2:-1], chat),
}


def build_turns(payload_format, chat=CHAT, turn_redactor=redactor):
    messages = [{"role": role, "content": text} for role, text in chat]
    turns = []
    for end in range(2, len(messages) + 1, 2):
        inputs, outputs = PAYLOAD_FORMATS[payload_format](messages[:end])
        trace = Trace(
            id=str(end),
            thread_id="t",
            started_at=end,
            ended_at=end + 1,
            inputs={"messages": inputs},
            outputs={"messages": outputs},
        )
        turns.append(parse_turn(trace, turn_redactor))
    return turns


def store_in_order(turns, arrival_order):
    stored = {}
    for new_index in arrival_order:
        thread = dict(sorted((stored | {new_index: turns[new_index]}).items()))
        stored_indexes = [position for position, index in enumerate(thread) if index != new_index]
        redacted = redact_thread(list(thread.values()), redactor, stored_indexes)
        stored = dict(zip(thread, redacted, strict=True))
    return list(stored.values())


@pytest.mark.parametrize("payload_format", PAYLOAD_FORMATS)
@pytest.mark.parametrize("seed", range(12))
def test_answers_and_repeats_are_redacted_in_any_arrival_order(payload_format, seed):
    turns = build_turns(payload_format)
    stored = store_in_order(turns, random.Random(seed).sample(range(len(turns)), len(turns)))

    stored_json = msgspec.json.encode(stored).decode()
    assert [value for value in SENSITIVE_VALUES if value in stored_json] == []
    transcript = assemble_transcript(stored)
    assert [message.role for message in transcript] == [role for role, _ in CHAT]
    assert "ships on March 12, 2027." in transcript[-1].text
    assert redact_thread(stored, redactor) == stored


@pytest.mark.parametrize("payload_format", PAYLOAD_FORMATS)
def test_an_order_number_is_retained_and_unchanged_turns_are_the_same_objects(payload_format):
    turns = build_turns(payload_format)
    stored = store_in_order(turns, range(len(turns)))
    assert assemble_transcript(stored)[-2].text == "5551234567"
    assert list(map(id, redact_thread(stored, redactor))) == list(map(id, stored))


def test_an_answer_is_redacted_if_only_the_history_has_the_question():
    (turn,) = redact_thread(build_turns("history_in_inputs")[2:3], redactor)
    assert "1984" not in msgspec.json.encode(turn).decode()


def test_an_answer_is_redacted_if_only_a_later_history_has_it():
    turns = build_turns("history_in_inputs")
    stored = redact_thread([turns[1], turns[3]], redactor)
    assert "1984" not in msgspec.json.encode(stored).decode()


def test_the_answer_that_resumes_an_interrupt_is_redacted():
    question = Turn(messages=(Message("assistant", "What is your passport number?"),))
    answer = Turn(resume_message=Message("user", "ZX448812"))
    assert needs_thread_redaction(question)
    assert "ZX448812" not in redact_thread([question, answer], redactor)[1].resume_message.text


def test_a_thread_without_sensitive_values_needs_no_redaction():
    assert not any(map(needs_thread_redaction, build_turns("new_messages", CHAT[10:])))


def test_a_stored_turn_is_redacted_with_the_current_rules():
    turn = Turn(
        messages=(Message("user", "I am Ann Lee, [email:12ab]"), Message("assistant", "Bye, Lee")),
        metadata={"dob": "1990-01-02", "release": "v2"},
    )
    (redacted,) = redact_thread([redact_stored_turn(turn, redactor)], redactor)
    stored_json = msgspec.json.encode(redacted).decode()
    assert not any(value in stored_json for value in ("Ann", "Lee", "1990"))
    assert "[email:12ab]" in stored_json
    assert redacted.metadata["release"] == "v2"
    assert redact_stored_turn(redacted, redactor) is redacted


def test_exempt_categories_are_retained_in_answers_and_repeats():
    exempting = Redactor(b"", exempt=["name"])
    turns = redact_thread(build_turns("new_messages", turn_redactor=exempting), exempting)
    texts = [message.text for message in assemble_transcript(turns)]
    assert texts[2] == "Nadia Karimi"
    assert texts[4].startswith("[birth_date:")


def test_custom_patterns_replace_their_value_group_and_its_repeats():
    custom = Redactor(b"", patterns=[r"EMP-\d{5}", r"badge (?P<value>\w+)"])
    parts = [("U", "I am EMP-12345, badge Q7x9"), ("A", "Q7x9 is disabled")]
    request, reply = redact_parts(parts, custom)
    placeholder = reply.removesuffix(" is disabled")
    assert placeholder.startswith("[custom:")
    assert request.endswith(f"], badge {placeholder}")
    assert "EMP" not in request
    assert redact_parts([("U", request)], custom) == [request]


@pytest.mark.parametrize("group", sorted({case.group for case in load_cases()}))
def test_benchmark_cases_meet_the_targets_and_are_idempotent(group):
    cases = [case for case in load_cases() if case.group == group]
    missed, lost = [], []
    for case in cases:
        outputs = redact_parts(case.parts, redactor)
        missed += case.list_missed_values(outputs)
        lost += case.list_lost_values(outputs)
        if case.parts[0][0] != "M":
            parts = [(role, text) for (role, _), text in zip(case.parts, outputs, strict=True)]
            assert redact_parts(parts, redactor) == outputs
    assert len(missed) <= 0.04 * len(cases), missed
    assert len(lost) <= 0.03 * len(cases), lost
