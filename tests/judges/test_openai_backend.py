import asyncio
import time
from email.utils import formatdate

import genai_prices
import pytest

from monitor.config.settings import DEFAULT_MODEL
from monitor.domain.verdict import (
    InvalidResponseError,
    PermanentJudgeError,
    ProviderConfigurationError,
    ProviderError,
    ProviderRateLimitError,
)
from monitor.judges.backends.openai.backend import OUTPUT_TOKEN_LIMITS
from monitor.judges.backends.prices import find_price
from monitor.judges.core.prompt import build_rubric
from tests.judges.helpers import API_KEY, LONG_MESSAGES, SHORT_MESSAGES, capture_judge_error
from tests.support.openai import (
    FakeOpenAIResponse,
    build_error_response,
)


async def test_verdict_uses_one_unstored_request_that_starts_with_the_rubric(
    create_backend, provider, default_judge
):
    provider.answer = lambda request: {"tone": 2, "evidence": [2]}
    verdict = await create_backend().judge_transcript(default_judge, SHORT_MESSAGES)
    [request] = provider.requests
    assert (verdict.signals["tone"], verdict.evidence, verdict.shortened) == (2, (2,), "")
    assert request.messages[0] == {"role": "system", "content": build_rubric(default_judge)}
    assert request.text == '[1] user "My private matter"\n[2] agent "Done."'
    assert request.headers["content-type"] == "application/json"
    assert not [name for name in request.headers if name.startswith("x-stainless")]
    assert request.body["response_format"]["json_schema"]["strict"] is True
    assert (request.body["store"], request.body["prompt_cache_key"]) == (
        False,
        default_judge.version,
    )
    assert not request.body.keys() & {"temperature", "max_tokens", "reasoning_effort"}


async def test_azure_request_uses_the_deployment_path(
    create_backend, provider, server, default_judge
):
    backend = create_backend("prod", azure_endpoint=server.url, azure_api_version="2026-01-01")
    await backend.check_readiness()
    await backend.judge_transcript(default_judge, SHORT_MESSAGES)
    [request] = provider.requests
    assert request.path == "/openai/deployments/prod/chat/completions"
    assert (request.query, request.headers["api-key"]) == ("api-version=2026-01-01", API_KEY)


@pytest.mark.parametrize(
    ("response", "kind", "error_class", "is_billed"),
    [
        ("refusal", "refusal", PermanentJudgeError, True),
        ("content_filter", "content_filter", PermanentJudgeError, True),
        (
            build_error_response(400, "private", "content_filter"),
            "content_filter",
            PermanentJudgeError,
            False,
        ),
        ("not_json", "invalid_reply", InvalidResponseError, True),
        ("throttled", "rate_limit", ProviderRateLimitError, False),
        ("quota", "quota", ProviderConfigurationError, False),
        (build_error_response(402, "private"), "quota", ProviderConfigurationError, False),
        (build_error_response(401, API_KEY), "auth", ProviderConfigurationError, False),
        (build_error_response(403, "private"), "auth", ProviderConfigurationError, False),
        (
            build_error_response(404, "private", "model_not_found"),
            "unknown_model",
            ProviderConfigurationError,
            False,
        ),
        (
            build_error_response(400, "Invalid schema for response_format"),
            "unsupported",
            ProviderConfigurationError,
            False,
        ),
        ("server_error", "server_error", ProviderError, False),
        (FakeOpenAIResponse(502, b"<html>private"), "server_error", ProviderError, False),
        ("garbage", "bad_response", ProviderError, False),
        ("no_choices", "bad_response", ProviderError, False),
        (FakeOpenAIResponse(200, {"choices": []}), "bad_response", ProviderError, False),
        ("half_sent", "connection", ProviderError, False),
    ],
)
async def test_error_is_classified_and_does_not_affect_the_next_call(
    create_backend, provider, default_judge, response, kind, error_class, is_billed
):
    backend = create_backend()
    provider.faults.append(response)
    error = await capture_judge_error(backend.judge_transcript(default_judge, SHORT_MESSAGES))
    assert (type(error), error.kind, error.usage.usd > 0) == (error_class, kind, is_billed)
    assert provider.call_count == 1
    assert (await backend.judge_transcript(default_judge, SHORT_MESSAGES)).signals


async def test_unresponsive_server_times_out(create_backend, provider, default_judge):
    provider.faults.append("hang")
    error = await capture_judge_error(
        create_backend(timeout=0.1).judge_transcript(default_judge, SHORT_MESSAGES)
    )
    assert (type(error), error.kind) == (ProviderError, "timeout")


@pytest.mark.parametrize(
    ("headers", "expected_seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": formatdate(time.time() + 86_400, usegmt=True)}, 3600),
        ({"retry-after": "nan"}, None),
        ({}, None),
    ],
)
async def test_rate_limit_error_has_retry_after(
    create_backend, provider, default_judge, headers, expected_seconds
):
    provider.faults.append(build_error_response(429, "Slow down.", headers=headers))
    assert (
        await capture_judge_error(create_backend().judge_transcript(default_judge, SHORT_MESSAGES))
    ).retry_after == expected_seconds


async def test_unrecognized_rejection_consumes_an_attempt_only_after_a_success(
    create_backend, provider, default_judge
):
    backend = create_backend()
    provider.faults += [
        build_error_response(400, "private"),
        None,
        build_error_response(400, "private"),
    ]
    assert (
        type(await capture_judge_error(backend.judge_transcript(default_judge, SHORT_MESSAGES)))
        is ProviderError
    )
    await backend.judge_transcript(default_judge, SHORT_MESSAGES)
    assert (
        type(await capture_judge_error(backend.judge_transcript(default_judge, SHORT_MESSAGES)))
        is InvalidResponseError
    )


async def test_rejected_options_are_omitted_from_later_requests(
    create_backend, provider, default_judge
):
    def reject_options(request):
        for name in ("store", "prompt_cache_key", "max_completion_tokens"):
            if name in request.body:
                return build_error_response(400, f"Unrecognized request argument supplied: {name}")
        return None

    provider.fault = reject_options
    backend = create_backend()
    await backend.judge_transcript(default_judge, SHORT_MESSAGES)
    await backend.judge_transcript(default_judge, SHORT_MESSAGES)
    assert provider.call_count == 5
    assert provider.requests[-1].body["max_tokens"] == OUTPUT_TOKEN_LIMITS[0]


async def test_open_model_schema_is_bounded_unless_rejected(
    create_backend, provider, default_judge
):
    provider.faults.append(
        build_error_response(400, "json_schema: property 'maxItems' is not supported")
    )
    await create_backend("llama").judge_transcript(default_judge, SHORT_MESSAGES)
    assert [
        request.schema["properties"]["evidence"].get("maxItems") for request in provider.requests
    ] == [
        4,
        None,
    ]


async def test_explicit_reasoning_effort_is_never_omitted(create_backend, provider, default_judge):
    provider.fault = lambda request: (
        "reasoning_effort" in request.body
        and build_error_response(400, "Unsupported: reasoning_effort")
    )
    await create_backend(DEFAULT_MODEL).judge_transcript(default_judge, SHORT_MESSAGES)
    error = await capture_judge_error(
        create_backend(DEFAULT_MODEL, reasoning_effort="max").judge_transcript(
            default_judge, SHORT_MESSAGES
        )
    )
    assert (type(error), error.kind) == (ProviderConfigurationError, "unsupported")
    assert [request.body.get("reasoning_effort") for request in provider.requests] == [
        "low",
        None,
        "max",
    ]


@pytest.mark.parametrize("input_tokens", [2000, 300_000])
async def test_cost_matches_the_price_list(create_backend, provider, default_judge, input_tokens):
    details = {"cached_tokens": 1024, "cache_write_tokens": 500}
    usage = {
        "prompt_tokens": input_tokens,
        "completion_tokens": 90,
        "prompt_tokens_details": details,
    }
    provider.usage = lambda request: usage
    library_usage = genai_prices.Usage(
        input_tokens=input_tokens, output_tokens=90, cache_read_tokens=1024, cache_write_tokens=500
    )
    expected = float(genai_prices.calc_price(library_usage, DEFAULT_MODEL).total_price)
    assert (
        await create_backend(DEFAULT_MODEL).judge_transcript(default_judge, SHORT_MESSAGES)
    ).usage.usd == pytest.approx(expected)
    assert 0 < expected < find_price(DEFAULT_MODEL, "").compute_cost_usd(input_tokens, 90)


async def test_missing_usage_is_estimated_for_an_unpriced_model(
    create_backend, provider, default_judge
):
    provider.usage = lambda request: None
    backend = create_backend("unpriced")
    usage = (await backend.judge_transcript(default_judge, LONG_MESSAGES)).usage
    assert usage.usd == 0 and usage.output_tokens > 0
    assert usage.input_tokens == pytest.approx(
        backend.estimate_usage(default_judge, 40_000).input_tokens, 0.01
    )
    assert usage.input_tokens > 10_000


async def test_estimate_is_capped_at_the_transcript_limit(create_backend, default_judge):
    small_cost, large_cost, huge_cost = (
        create_backend().estimate_usage(default_judge, character_count).usd
        for character_count in (100, 10**6, 10**9)
    )
    assert 0 < small_cost < large_cost == huge_cost


async def test_500_calls_run_concurrently(create_backend, provider, default_judge):
    async def wait_for_all_requests(request):
        while provider.peak_in_flight_count < 500:
            await asyncio.sleep(0.1)

    provider.answer = wait_for_all_requests
    backend = create_backend(concurrency=500, timeout=30)
    await asyncio.gather(
        *(backend.judge_transcript(default_judge, SHORT_MESSAGES) for _ in range(520))
    )
    assert (provider.peak_in_flight_count, provider.call_count) == (500, 520)
