"""Calls outside the queue."""

from contextlib import aclosing

import pytest

from monitor.domain.durations import HOUR
from monitor.domain.verdict import InvalidResponseError, ProviderRateLimitError, Spend
from monitor.judges.backends.base import JsonPrompt
from monitor.judges.catalog import open_backend, open_embedder
from monitor.scoring.budgeted import BudgetedCaller, BudgetExhaustedError
from monitor.storage import spend

SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string"}},
    "required": ["name"],
    "additionalProperties": False,
}
PROMPT = JsonPrompt("topic", "Name the topic.", SCHEMA)


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


def get_day_spend(pipeline):
    with pipeline.db.begin_read() as tx:
        return spend.get_current_day_spend(tx, pipeline.now)


async def fetch_topic_name(pipeline):
    async with aclosing(open_backend(pipeline.settings)) as backend:
        return await BudgetedCaller(pipeline.app_context).fetch_json(backend, PROMPT, "Refund me.")


async def test_billed_usage_is_booked_for_replies_and_errors(pipeline):
    pipeline.openai.faults += [None, "not_json", "throttled"]
    usage = (await fetch_topic_name(pipeline)).usage
    for error_class in (InvalidResponseError, ProviderRateLimitError):
        with pytest.raises(error_class):
            await fetch_topic_name(pipeline)
    assert usage.usd > 0
    assert get_day_spend(pipeline) == Spend(2, 2 * usage.token_count, pytest.approx(2 * usage.usd))
    await fetch_topic_name(pipeline)  # The rate limit did not pause other calls.


async def test_no_call_is_sent_over_the_budget_or_during_a_pause(pipeline):
    pipeline.update_settings(daily_budget_tokens=100)
    with pytest.raises(BudgetExhaustedError):
        await fetch_topic_name(pipeline)
    with pipeline.db.begin_write() as tx:
        spend.pause_calls_until(tx, pipeline.now + HOUR)
    with pytest.raises(ProviderRateLimitError):
        await fetch_topic_name(pipeline)
    assert (pipeline.openai.call_count, get_day_spend(pipeline)) == (0, Spend())


async def test_embeddings_are_in_input_order_and_within_the_size_limits(pipeline):
    texts = ["late order", "", "é" * 9000, "order late"]
    async with aclosing(open_embedder(pipeline.settings, "text-embedding-3-small", 64)) as embedder:
        reply = await BudgetedCaller(pipeline.app_context).fetch_embeddings(embedder, texts)
    assert reply.vectors[0] == reply.vectors[3] != reply.vectors[1]
    assert reply.vectors[2].count(0) == 63
    assert pipeline.openai.embedding_requests[0].body["input"][2] == "é" * 4000
    assert get_day_spend(pipeline).usd == pytest.approx(reply.usage.input_tokens * 0.02e-6)
