"""Judging through the Python API."""

import asyncio
import signal
import threading
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

import monitor
from monitor.api.event_loop import run_coroutine

MESSAGES = [{"role": "user", "content": "Help"}, {"role": "assistant", "content": "Done."}]


@pytest.fixture
def openai(fake_servers):
    return fake_servers[1]


def test_verdict_is_on_redacted_text_and_nothing_is_stored_or_printed(openai, capfd):
    openai.answer = lambda request: {"resolution": "assumed", "reasoning": "Fine.", "evidence": [2]}
    secrets = ["ada@example.com", "4111 1111 1111 1111", "tr0ub4dor&3", "ORD-77"]
    Path("monitor.toml").write_text("[project.billing]\nredact_patterns = ['ORD-\\d+']")
    verdict = monitor.judge_conversation(
        [
            HumanMessage(f"I am {secrets[0]}, about {secrets[3]}."),
            AIMessage("", tool_calls=[{"id": "1", "name": "pay", "args": {"card": secrets[1]}}]),
            ToolMessage("declined", tool_call_id="1"),
            ("assistant", "What is your password?"),
            {"role": "user", "content": secrets[2]},
        ]
    )
    [request] = openai.requests
    assert [secret for secret in secrets if secret in str(request.body)] == []
    assert "pay" in request.text and "declined" in request.text
    assert (verdict.signals["resolution"], verdict.reasoning) == ("assumed", "Fine.")
    assert verdict.evidence == [2] and verdict.cost_usd > 0
    assert [path.name for path in Path().iterdir()] == ["monitor.toml"]
    assert capfd.readouterr() == ("", "")


async def test_both_forms_work_in_a_running_event_loop(openai):
    verdict = monitor.judge_conversation(MESSAGES)
    assert (await monitor.judge_conversation_async(MESSAGES)).signals == verdict.signals


def test_batch_keeps_order_and_isolates_failures(openai):
    openai.fault = lambda request: "refusal" if "forbidden" in request.text else None
    openai.answer = lambda request: {"tone": 1 if "rude" in request.text else 5}
    texts = ["rude", None, "forbidden", "kind \ud800"]
    rude, invalid, refused, kind = monitor.judge_conversations(
        text and [("user", text)] for text in texts
    )
    assert (rude.signals["tone"], kind.signals["tone"]) == (1, 5)
    assert isinstance(invalid, monitor.InvalidConversationError)
    assert isinstance(refused, monitor.PermanentJudgeError)


def test_exhausted_quota_raises_unless_verdicts_were_billed(openai):
    settings = monitor.load_settings(judge_concurrency=1)
    openai.faults += [None, "quota", "quota"]
    first, *rest = monitor.judge_conversations([MESSAGES] * 3, settings=settings)
    assert isinstance(first, monitor.Verdict) and openai.call_count == 2
    assert [type(error) for error in rest] == [monitor.ProviderConfigurationError] * 2
    with pytest.raises(monitor.ProviderConfigurationError):
        monitor.judge_conversations([MESSAGES], settings=settings)


def test_batch_over_the_budget_makes_no_call(openai):
    settings = monitor.load_settings(daily_budget_tokens=10_000)
    with pytest.raises(monitor.SpendingCapError):
        monitor.judge_conversations([MESSAGES] * 50, settings=settings)
    assert openai.call_count == 0


def test_invalid_conversations_raise_a_specific_error():
    cyclic = []
    cyclic.append(cyclic)
    for messages in ("Hello", None, [], [1], [{"role": "robot", "content": "x"}], {}, cyclic):
        with pytest.raises(monitor.InvalidConversationError) as error_info:
            monitor.judge_conversation(messages)
        assert "--" not in str(error_info.value)


def test_interrupt_cancels_the_coroutine():
    events = []

    async def wait_for_interrupt():
        try:
            await asyncio.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            events.append("cancelled")
            raise

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_coroutine(wait_for_interrupt)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert events == ["cancelled"]
