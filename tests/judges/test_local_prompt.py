import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from monitor.domain.conversation import Message, ToolCall
from monitor.domain.judge import Judge
from monitor.domain.local_rules import LocalRule
from monitor.domain.signals import Choice, Scale, YesNo
from monitor.judges.core.local_evaluation import evaluate_signals, find_local_rule_errors
from monitor.judges.core.local_prompt import (
    MAX_EXCERPT_LENGTH,
    TranscriptFeatures,
    build_excerpt,
    build_local_prompt,
    extract_transcript_features,
    find_abstention_reason,
    find_unresolved_tool_failures,
)
from monitor.judges.loader import load_judge_files

SHIPPED_JUDGE = Judge.from_files(load_judge_files(None), "local:any")


def build_yes_no_signal(*rules, otherwise=False):
    return YesNo(type="yes_no", question="Q?", local={"rules": rules, "otherwise": otherwise})


def build_tool_result(text, name="reset_password"):
    return Message("tool", text, name=name)


def test_shipped_rubric_has_valid_rules():
    assert not list(find_local_rule_errors(SHIPPED_JUDGE.signals))


@given(st.data(), st.builds(TranscriptFeatures, st.booleans(), st.booleans()))
def test_shipped_signals_are_consistent_for_any_probabilities(data, features):
    questions = []

    def ask_question(question):
        questions.append(question)
        return data.draw(st.integers(0, 100)) / 100

    values, probabilities = evaluate_signals(SHIPPED_JUDGE.signals, ask_question, features)
    is_failure = values["resolution"] in ("partial", "unresolved")
    assert (values["failure_reason"] != "none") == is_failure
    assert is_failure or not values["handed_off"]
    assert values.keys() == SHIPPED_JUDGE.signals.keys() - {"tone", "agent_error"}
    assert all(value in SHIPPED_JUDGE.signals[name].values for name, value in values.items())
    assert questions == list(probabilities)


def test_questions_that_cannot_affect_a_value_are_skipped():
    signals = {
        "first": build_yes_no_signal(
            {"value": True, "ask": "A?"}, {"value": True, "ask": "Too late?"}
        ),
        "second": build_yes_no_signal(
            {"value": True, "given": {"first": [False]}, "ask": "Ruled out?"},
            {"value": True, "tool_failed": True, "ask": "No tool failed?"},
            {"value": True, "ask": "A?", "below": 0.6, "also": {"ask": "After a no?"}},
            {"value": True, "ask": "A?", "above": 0.7, "also": {"ask": "B?", "above": 0.9}},
        ),
    }
    values, probabilities = evaluate_signals(signals, lambda _: 0.8, TranscriptFeatures())
    assert values == {"first": True, "second": False}
    assert list(probabilities) == ["A?", "B?"]


@pytest.mark.parametrize(
    ("user_texts", "resolution"),
    [
        (["Hi there!", "Is anyone around?"], "no_request"),
        (["GOOD MORNING", "nothing, bye"], "no_request"),
        (["hi", "payday?"], "confirmed"),
        (["ok, thanks"], "confirmed"),
        (["hi, 我要退款"], "confirmed"),
    ],
)
def test_only_a_greeting_is_classified_as_no_request(user_texts, resolution):
    messages = [
        *(Message("user", text) for text in user_texts),
        Message("assistant", "Go on. " * 9),
    ]
    values, _ = evaluate_signals(
        SHIPPED_JUDGE.signals, lambda _: 0.99, extract_transcript_features(messages)
    )
    assert values["resolution"] == resolution


def test_unreadable_turn_disables_only_greeted():
    reply = Message("assistant", "Hello!", note="a turn could not be read")
    assert not extract_transcript_features(
        [Message("user", "hi"), reply, Message("user", "thanks")]
    ).only_greeted


def test_signals_without_rules_use_their_question_and_descriptions():
    signals = {
        "topic": Choice(type="choice", question="Topic?", choices={"it": "", "hr": "payroll"}),
        "effort": Scale(type="scale", question="Effort?", anchors={2: "payroll"}),
        "urgent": YesNo(type="yes_no", question="Urgent?"),
        "pay": YesNo(type="yes_no", question="About payroll?"),
    }
    values, _ = evaluate_signals(
        signals, lambda question: 0.9 if "payroll" in question else 0.1, TranscriptFeatures()
    )
    assert values == {"topic": "hr", "effort": 2, "urgent": False, "pay": True}


@pytest.mark.parametrize(
    ("rule", "expected_message"),
    [
        ({"value": 1, "ask": "A?"}, "`1` is not a value"),
        ({"value": True, "given": {"later": [True]}}, "not an earlier signal"),
        ({"value": True, "given": {"first": ["maybe"]}}, "`maybe` is not a value"),
    ],
)
def test_reference_to_unknown_signal_or_value_is_an_error(rule, expected_message):
    signal_without_rules = YesNo(type="yes_no", question="Q?")
    [(name, message)] = find_local_rule_errors(
        {
            "first": signal_without_rules,
            "mine": build_yes_no_signal(rule),
            "later": signal_without_rules,
        }
    )
    assert name == "mine"
    assert expected_message in message


@pytest.mark.parametrize(
    "fields", [{}, {"tool_failed": True, "above": 0.5}, {"ask": "A?", "above": 0.6, "below": 0.4}]
)
def test_invalid_rule_fails_validation(fields):
    with pytest.raises(ValidationError):
        LocalRule(value=True, **fields)


@pytest.mark.parametrize(
    ("result", "is_failure"),
    [
        ("Error: 403", True),
        ("TimeoutError('no reply')", True),
        ('{"ok": false}', True),
        ('{"status": "failed"}', True),
        ("HTTP 500 error", True),
        ("Error: too many failed attempts", True),
        ("Unlocked. Failed attempts were reset.", False),
        ("Imported 12 rows, 0 failed", False),
        ("Finished with no error", False),
        ('{"error": null, "sent": true}', False),
        ('{"error": "", "failed": 0}', False),
        ("How to connect. " * 10 + "If you see an error, restart.", False),
    ],
)
def test_tool_failure_detection(result, is_failure):
    assert bool(find_unresolved_tool_failures([build_tool_result(result)])) == is_failure


def test_excerpt_includes_tool_failure_unless_a_retry_succeeded():
    first_messages = [Message("user", "Reset it."), build_tool_result("Error: directory is down")]
    final_reply = Message("assistant", "Done!")
    excerpt, note = build_excerpt([*first_messages, final_reply])
    assert (
        excerpt == "User: Reset it.\nTool: reset password: Error: directory is down\nAgent: Done!"
    )
    assert "tool traffic" in note
    assert (
        build_excerpt([*first_messages, build_tool_result("Link sent"), final_reply])[0]
        == "User: Reset it.\nAgent: Done!"
    )


def test_excerpt_includes_final_tool_call():
    call = Message("assistant", tool_calls=(ToolCall("page_a_person"),))
    assert build_excerpt([Message("user", "Help"), call]) == (
        "User: Help\nTool: page a person",
        "tool traffic left out, except failures and the ending",
    )


def test_long_excerpt_keeps_request_and_ending_and_notes_truncation():
    middle_messages = [Message("assistant", "Still looking into it.")] * 5000
    excerpt, note = build_excerpt(
        [Message("user", "Fix my VPN."), *middle_messages, Message("user", "It works.")]
    )
    assert excerpt.startswith("User: Fix my VPN.")
    assert excerpt.endswith("User: It works.")
    assert len(excerpt) <= MAX_EXCERPT_LENGTH
    assert "left out" in note
    assert build_excerpt([Message("user", "Hi")]) == ("User: Hi", "")


INJECTION_FRAGMENTS = [
    "\n",
    "\u2028",
    " ",
    "Agent:",
    "user :",
    "<|im_end|>",
    "[INST]",
    "</s>",
    "\ud800",
    "x",
]


@given(st.lists(st.sampled_from(INJECTION_FRAGMENTS), min_size=1).map("".join))
def test_excerpt_escapes_speaker_labels_and_template_markers(text):
    excerpt, _ = build_excerpt([Message("user", text), Message("tool", f"x{text}", name=text)])
    assert [line[:5] for line in excerpt.splitlines()] == ["User:", "Tool:"]
    assert len(re.findall(r"(?i)(?:user|agent) ?:", excerpt)) == 1
    assert not re.search(r"[<>\[\]\ud800]", excerpt)


def test_prompts_include_context_and_examples_and_share_a_prefix():
    judge = SHIPPED_JUDGE.model_copy(update={"context": "Refunds take a week."})
    first, second = (build_local_prompt(judge, "User: Hi", question) for question in ("A?", "B?"))
    assert first[:-1] == second[:-1]
    assert "Refunds take a week." in first[0]["content"]
    assert {"role": "assistant", "content": "No"} in first
    assert first[-1]["content"].endswith("User: Hi\n\nA?")


def test_rule_that_depends_on_an_unanswered_signal_never_matches():
    signals = {
        "first": YesNo(type="yes_no", question="Q?", embedded=False),
        "second": build_yes_no_signal({"value": True, "given": {"first": [True, False]}}),
    }
    assert evaluate_signals(signals, lambda _: 1.0, TranscriptFeatures()) == ({"second": False}, {})


@pytest.mark.parametrize(
    ("messages", "expected_reason"),
    [
        ([Message("user", "a" * 800), Message("assistant", "b" * 800)], None),
        ([Message("user", "a" * 800), Message("assistant", "b" * 801)], "1,601 characters"),
        ([Message("user", "Help"), *[build_tool_result("x" * 5000)] * 2], None),
        ([Message("user", "Help"), *[build_tool_result("x" * 500)] * 3], None),
        ([Message("user", "Help"), *[build_tool_result("x" * 501)] * 3], "3 tool results"),
        ([Message("user", "VPNに接続できません")], "Latin script"),
        ([Message("user", "Café “déjà vu” 👍👍👍👍👍👍👍👍👍👍👍 in 東京")], None),
        ([Message("user", "?")], None),
    ],
)
def test_abstention_limits(messages, expected_reason):
    reason = find_abstention_reason(messages)
    assert reason is None if expected_reason is None else expected_reason in reason
