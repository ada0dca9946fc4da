import asyncio

import pytest

from monitor.domain.verdict import (
    InvalidResponseError,
    ProviderConfigurationError,
    ProviderError,
    ProviderRateLimitError,
    Verdict,
)
from monitor.judges.core.retry_policy import RetryPolicy
from monitor.judges.retry import OfflineJudgeRunner
from tests.judges.helpers import LONG_MESSAGES, SHORT_MESSAGES

NO_WAIT_POLICY = RetryPolicy(retry_timeout_seconds=0)


async def test_usage_includes_failed_attempts(create_backend, provider, default_judge):
    provider.faults.append("not_json")
    runner = OfflineJudgeRunner(create_backend())
    verdict = await runner.judge_transcript(default_judge, SHORT_MESSAGES)
    assert (provider.call_count, verdict.usage.output_tokens) == (2, 120)


async def test_invalid_responses_are_retried_up_to_the_limit(
    create_backend, provider, default_judge
):
    provider.fault = lambda _: "not_json"
    runner = OfflineJudgeRunner(create_backend(), RetryPolicy(max_invalid_responses=2))
    with pytest.raises(InvalidResponseError) as exc_info:
        await runner.judge_transcript(default_judge, SHORT_MESSAGES)
    assert (provider.call_count, exc_info.value.usage.output_tokens) == (2, 120)


async def test_batch_reports_each_result_with_its_index(create_backend, provider, default_judge):
    provider.faults += [None, "refusal"]
    results = {}
    runner = OfflineJudgeRunner(create_backend(concurrency=1))
    await runner.judge_transcripts(default_judge, [SHORT_MESSAGES] * 3, results.__setitem__)
    assert [isinstance(results[index], Verdict) for index in range(3)] == [True, False, True]


@pytest.mark.parametrize(
    ("response", "error_class", "expected_call_count"),
    [
        ("quota", ProviderConfigurationError, 1),
        ("server_error", ProviderError, NO_WAIT_POLICY.outage_transcript_count),
        ("throttled", ProviderRateLimitError, NO_WAIT_POLICY.outage_transcript_count),
    ],
)
async def test_batch_aborts_on_configuration_error_or_outage(
    create_backend, provider, default_judge, response, error_class, expected_call_count
):
    provider.fault = lambda _: response
    runner = OfflineJudgeRunner(create_backend(concurrency=1), NO_WAIT_POLICY)
    with pytest.raises(error_class):
        await runner.judge_transcripts(default_judge, [SHORT_MESSAGES] * 20, lambda *_: None)
    assert provider.call_count == expected_call_count


async def test_rate_limited_call_is_retried_while_other_calls_succeed(default_judge):
    verdict = Verdict(judge_version="v", signals={}, reasoning="")
    other_call_finished = asyncio.Event()

    class RateLimitedBackend:
        async def judge_transcript(self, judge, messages):
            if messages is LONG_MESSAGES and not other_call_finished.is_set():
                await other_call_finished.wait()
                raise ProviderRateLimitError("rate_limit", "Rate limit exceeded.")
            other_call_finished.set()
            return verdict

    runner = OfflineJudgeRunner(RateLimitedBackend(), NO_WAIT_POLICY)
    verdicts = await asyncio.gather(
        runner.judge_transcript(default_judge, LONG_MESSAGES),
        runner.judge_transcript(default_judge, SHORT_MESSAGES),
    )
    assert verdicts == [verdict, verdict]
