"""The backend against each provider's quirks."""

import asyncio
import json
import random

import genai_prices
import pytest

from monitor.config.settings import DEFAULT_MODEL
from monitor.domain.conversation import Message
from monitor.domain.verdict import PermanentJudgeError, ProviderConfigurationError
from monitor.judges.backends.base import JsonPrompt
from monitor.judges.backends.openai.reasons import MAX_REASON_LENGTH, redact_provider_reason
from monitor.judges.backends.prices import find_price
from monitor.judges.core.prompt import format_transcript
from tests.judges.helpers import API_KEY, LONG_MESSAGES, SHORT_MESSAGES, capture_judge_error
from tests.support.openai import build_error_response
from tests.support.openai_providers import (
    FakeAnthropic,
    FakeAzure,
    FakeGemini,
    FakeOllama,
    FakeOpenAIPlatform,
    FakeVllm,
    get_output_limit,
)


def compute_listed_price(model, usage):
    tokens = genai_prices.Usage(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)
    return float(genai_prices.calc_price(tokens, model).total_price)


@pytest.mark.parametrize("can_force_tool", [True, False])
@pytest.mark.parametrize("model", ["claude-opus-4-7", "gateway-alias"])
async def test_claude_gives_verdicts_through_a_tool_call(
    create_backend, serve_provider, default_judge, model, can_force_tool
):
    provider = serve_provider(
        FakeAnthropic(can_force_tool=can_force_tool, answer=lambda request: {"tone": 2})
    )
    backend = create_backend(model)
    await backend.check_readiness()
    verdicts = await asyncio.gather(
        *(backend.judge_transcript(default_judge, SHORT_MESSAGES) for _ in range(3))
    )
    assert [verdict.signals["tone"] for verdict in verdicts] == [2, 2, 2]
    # Only a name that does not identify the model costs one reply in prose.
    assert verdicts[0].usage.output_tokens == (120 if model == "gateway-alias" else 60)

    provider.requests.clear()
    await backend.judge_transcript(default_judge, SHORT_MESSAGES)
    [request] = provider.requests
    assert ("tool_choice" in request.body) == can_force_tool
    assert "response_format" not in request.body


async def test_rejected_response_format_is_replaced_by_a_tool_call(
    create_backend, provider, default_judge
):
    provider.fault = lambda request: (
        "response_format" in request.body
        and build_error_response(400, "response_format is not supported")
    )
    assert (await create_backend("llama").judge_transcript(default_judge, SHORT_MESSAGES)).signals


async def test_server_with_no_structured_output_is_a_configuration_error(
    create_backend, provider, default_judge
):
    provider.fault = lambda request: build_error_response(
        400, f"{'tools' if request.answer_tool else 'response_format'} is not supported"
    )
    backend = create_backend("llama")
    for _ in range(2):
        error = await capture_judge_error(backend.judge_transcript(default_judge, SHORT_MESSAGES))
        assert (type(error), error.kind) == (ProviderConfigurationError, "unsupported")
    assert provider.call_count == 3 + 1


async def test_tool_calls_that_do_not_repair_replies_are_not_billed_again(
    create_backend, provider, default_judge
):
    provider.answer = lambda request: "It went well."
    backend = create_backend("llama")
    for _ in range(5):
        error = await capture_judge_error(backend.judge_transcript(default_judge, SHORT_MESSAGES))
        assert error.kind == "invalid_reply"
    assert provider.call_count == 5 + 3


async def test_json_prompt_uses_the_same_adaptations(create_backend, serve_provider):
    serve_provider(FakeAnthropic(answer=lambda request: {"name": "Refunds"}))
    schema = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    prompt = JsonPrompt("topic", "Name the topic.", schema)
    reply = await create_backend("claude-opus-4-7").fetch_json(prompt, "I want my money back.")
    assert reply.value == {"name": "Refunds"}
    assert reply.usage.usd == pytest.approx(compute_listed_price("claude-opus-4-7", reply.usage))


@pytest.mark.parametrize(
    "path",
    ["", "/", "/openai", "/openai/v1/", "/openai/deployments/x/chat/completions?api-version=2024"],
)
async def test_azure_uses_the_v1_api_and_the_price_of_the_served_model(
    create_backend, serve_provider, server, default_judge, path
):
    provider = serve_provider(FakeAzure({"gpt-4o-mini": "gpt-6.2-sol"}, api_key=API_KEY))
    backend = create_backend("gpt-4o-mini", azure_endpoint=server.url + path)
    await backend.check_readiness()
    usage = (await backend.judge_transcript(default_judge, [Message("user", "Hi")])).usage
    written_tokens = provider.completions[0]["usage"]["prompt_tokens_details"]["cache_write_tokens"]
    assert usage.usd == pytest.approx(
        compute_listed_price("gpt-6.2-sol", usage) + written_tokens * 0.5e-6
    )
    estimate = backend.estimate_usage(default_judge, 1000)
    assert estimate.usd == pytest.approx(compute_listed_price("gpt-6.2-sol", estimate))
    await backend.judge_transcript(default_judge, SHORT_MESSAGES)
    assert provider.requests[-1].body["prompt_cache_options"] == {"mode": "explicit"}


async def test_azure_error_for_an_old_api_version_names_the_setting(
    create_backend, serve_provider, server, default_judge
):
    serve_provider(FakeAzure({"prod": DEFAULT_MODEL}))
    backend = create_backend("prod", azure_endpoint=server.url, azure_api_version="2024-10-21")
    error = await capture_judge_error(backend.judge_transcript(default_judge, SHORT_MESSAGES))
    assert type(error) is ProviderConfigurationError and "OPENAI_API_VERSION" in str(error)


async def test_project_on_the_priority_tier_is_priced_double(
    create_backend, serve_provider, default_judge
):
    serve_provider(FakeOpenAIPlatform()).default_tier = "priority"
    backend = create_backend(DEFAULT_MODEL)
    usage = (await backend.judge_transcript(default_judge, SHORT_MESSAGES)).usage
    for amount in (usage, backend.estimate_usage(default_judge, 1000)):
        assert amount.usd == pytest.approx(2 * compute_listed_price(DEFAULT_MODEL, amount))


@pytest.mark.parametrize(
    ("url", "tier", "expected_factor"),
    [
        ("https://eu.api.openai.com/v1/", "default", 1.1),
        ("https://eu.api.openai.com/v1/", "flex", 0.55),
        ("https://team.openai.azure.com/openai/v1/", "flex", 0.5),
        ("https://api.openai.com/v1/", "unknown", 1),
    ],
)
def test_price_depends_on_the_region_and_the_tier(url, tier, expected_factor):
    cost = find_price(DEFAULT_MODEL, url, tier).compute_cost_usd(1000, 100)
    assert cost == pytest.approx(0.00015 * expected_factor)


async def test_gemini_thinking_is_billed_and_its_filter_is_permanent(
    create_backend, serve_provider, default_judge
):
    provider = serve_provider(FakeGemini())
    backend = create_backend("gemini-3-flash-preview")
    usage = (await backend.judge_transcript(default_judge, SHORT_MESSAGES)).usage
    assert usage.output_tokens == 60 + FakeGemini.THINKING_TOKEN_COUNT
    assert usage.usd == pytest.approx(compute_listed_price(backend.model, usage))
    provider.faults.append("content_filter")
    error = await capture_judge_error(backend.judge_transcript(default_judge, SHORT_MESSAGES))
    assert (type(error), error.kind) == (PermanentJudgeError, "content_filter")


@pytest.mark.parametrize("word_count", [1, 4900, 20_000])
async def test_vllm_gets_an_output_limit_that_fits_its_window(
    create_backend, serve_provider, default_judge, word_count
):
    provider = serve_provider(FakeVllm(8192, thinking_token_count=2000, models=["deepseek-r1"]))
    backend = create_backend("deepseek-r1")
    await backend.check_readiness()
    messages = [SHORT_MESSAGES[0], Message("tool", "row " * word_count, name="search")]
    verdict = await backend.judge_transcript(default_judge, messages)
    request = provider.requests[-1]
    assert request.token_count + get_output_limit(request) == 8192
    assert (bool(verdict.shortened), verdict.usage.usd) == (word_count > 1, 0)


async def test_output_limit_is_bisected_if_the_error_names_no_window(
    create_backend, provider, default_judge
):
    def reject_or_truncate(request):
        if get_output_limit(request) > 4096:
            return build_error_response(400, "max_tokens is too large: this model supports 4096")
        return "length" if get_output_limit(request) < 2000 else None

    provider.fault = reject_or_truncate
    await create_backend("llama").judge_transcript(default_judge, SHORT_MESSAGES)
    assert list(map(get_output_limit, provider.requests)) == [1500, 8000, 4750, 3125]


@pytest.mark.parametrize("context_length", [2048, 4096, 5000, 8192, 11_000])
async def test_ollama_verdict_is_never_from_a_truncated_prompt_and_is_free(
    create_backend, serve_provider, default_judge, context_length
):
    provider = serve_provider(FakeOllama(context_length))
    verdict = await create_backend("deepseek-r1:8b").judge_transcript(default_judge, LONG_MESSAGES)
    assert verdict.shortened and provider.requests[-1].token_count <= context_length
    assert verdict.usage.usd == 0


async def test_rejection_has_the_redacted_reason_outside_its_message(
    create_backend, provider, default_judge
):
    provider.fault = lambda request: build_error_response(
        400, f"Region is disabled for {API_KEY}, ask ann@example.com. Input: {request.text!r}"
    )
    error = await capture_judge_error(
        create_backend().judge_transcript(default_judge, SHORT_MESSAGES)
    )
    assert error.provider_reason.startswith("Region is disabled for [key], ask [email:")
    assert "private" not in error.provider_reason and "Region" not in str(error)


def test_reason_never_quotes_the_transcript():
    rng = random.Random(1)
    for _ in range(50):
        words = [f"{rng.choice(['zq', 'zqé', 'zq注文'])}{index}" for index in range(200)]
        text = "".join(word + rng.choice([" ", "\n", '" ', ", "]) for word in words)
        transcript = format_transcript([Message("user", text)])
        start = rng.randrange(150)
        quotation = transcript[transcript.index(words[start]) : transcript.index(words[start + 9])]
        escape = rng.choice([str, repr, json.dumps])
        reason = redact_provider_reason(f"Bad input\x1b: {escape(quotation)}", "", transcript)
        assert reason.startswith("Bad input") and "zq" not in reason and reason.isprintable()
    assert len(redact_provider_reason("error " * 10_000, "", "")) == MAX_REASON_LENGTH
