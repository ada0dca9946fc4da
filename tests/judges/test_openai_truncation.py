import json

import pytest

from monitor.domain.verdict import (
    InvalidResponseError,
    ProviderConfigurationError,
)
from monitor.judges.backends.openai.backend import OUTPUT_TOKEN_LIMITS
from monitor.judges.core.prompt import build_rubric
from tests.judges.helpers import LONG_MESSAGES, SHORT_MESSAGES, capture_judge_error
from tests.support.openai import (
    FakeOpenAIResponse,
    build_error_response,
    build_example_value,
)


async def test_truncated_response_is_retried_once_and_both_calls_are_billed(
    create_backend, provider, default_judge
):
    backend = create_backend()
    provider.faults += ["length", None, "length", "length"]
    assert (
        await backend.judge_transcript(default_judge, SHORT_MESSAGES)
    ).usage.output_tokens == 120
    error = await capture_judge_error(backend.judge_transcript(default_judge, SHORT_MESSAGES))
    assert (type(error), error.kind, error.usage.output_tokens) == (
        InvalidResponseError,
        "cut_off",
        120,
    )
    assert [request.body["max_completion_tokens"] for request in provider.requests] == [
        *OUTPUT_TOKEN_LIMITS
    ] * 2


@pytest.mark.parametrize(
    "overflow_response",
    [
        build_error_response(400, "Too much.", "context_length_exceeded"),
        build_error_response(
            400, "'max_tokens' is too large. This model's maximum context length is 4096 tokens"
        ),
        build_error_response(
            400, "request (9000 tokens) exceeds the available context size (4096 tokens)"
        ),
        build_error_response(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        build_error_response(429, "Request too large for gpt-4.1-mini on tokens per min (TPM)"),
        FakeOpenAIResponse(413, b"<html>"),
    ],
)
async def test_context_overflow_truncates_the_transcript(
    create_backend, provider, default_judge, overflow_response
):
    provider.faults.append(overflow_response)
    verdict = await create_backend().judge_transcript(default_judge, LONG_MESSAGES)
    first, second = provider.requests
    assert len(second.text) < 0.6 * len(first.text)
    assert "tool results cut: 1" in verdict.shortened


async def test_truncation_repeats_until_the_prompt_fits_or_the_rubric_overflows(
    create_backend, provider, default_judge
):
    provider.context_limit = len(build_rubric(default_judge)) // 4 + 500
    assert (await create_backend().judge_transcript(default_judge, LONG_MESSAGES)).shortened
    assert provider.requests[-1].text.endswith('[3] agent "Done."')
    provider.context_limit = 10
    error = await capture_judge_error(
        create_backend().judge_transcript(default_judge, LONG_MESSAGES)
    )
    assert (type(error), error.kind) == (ProviderConfigurationError, "context_overflow")


async def test_transcript_limit_applies_before_the_first_call(
    create_backend, provider, default_judge
):
    assert (
        await create_backend(max_transcript_characters=1000).judge_transcript(
            default_judge, LONG_MESSAGES
        )
    ).shortened
    [request] = provider.requests
    assert len(request.text) < 1100


def build_completion_response(request, prompt_tokens, system_fingerprint):
    content = json.dumps(build_example_value(request.schema))
    completion = {
        "choices": [{"message": {"content": content}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": 60},
        "system_fingerprint": system_fingerprint,
    }
    return FakeOpenAIResponse(200, completion)


@pytest.mark.parametrize("model", ["llama", "gpt-4.1-mini"])
@pytest.mark.parametrize("context_length", [2047, 2048, 4096, 2050, 4099])
async def test_prompt_that_ollama_truncated_is_truncated_and_sent_again(
    create_backend, provider, default_judge, model, context_length
):
    provider.fault = lambda request: build_completion_response(
        request, min(request.token_count, context_length), "fp_ollama"
    )
    verdict = await create_backend(model).judge_transcript(default_judge, LONG_MESSAGES)
    assert verdict.shortened
    assert provider.requests[-1].token_count < context_length
    assert verdict.usage.output_tokens == 60 * provider.call_count


@pytest.mark.parametrize(
    ("system_fingerprint", "prompt_tokens"),
    [
        (None, 2047),
        (None, 2048),
        ("b6100-llama.cpp", 4096),
        (7, 2048),
        ("fp_ollama", 1000),
        ("fp_ollama", 8193),
    ],
)
async def test_truncation_heuristic_requires_ollama_and_a_full_context_window(
    create_backend, provider, default_judge, system_fingerprint, prompt_tokens
):
    provider.fault = lambda request: build_completion_response(
        request, prompt_tokens, system_fingerprint
    )
    verdict = await create_backend("llama").judge_transcript(default_judge, LONG_MESSAGES)
    assert (provider.call_count, verdict.shortened) == (1, "")
    assert verdict.usage.input_tokens == prompt_tokens
