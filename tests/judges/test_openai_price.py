"""Prompt caching and the flex tier."""

import asyncio
import random

import pytest

from monitor.config.settings import DEFAULT_MODEL
from monitor.domain.durations import HOUR, MINUTE
from monitor.domain.judge import Judge
from monitor.judges.backends.base import get_flex_backend
from monitor.judges.backends.openai import prompt_cache
from monitor.judges.backends.openai.prompt_cache import CACHE_TTL_SECONDS, PromptCacheTracker
from tests.judges.helpers import LONG_MESSAGES, SHORT_MESSAGES, capture_judge_error
from tests.support.openai import build_error_response
from tests.support.openai_providers import NO_FLEX_CAPACITY, FakeOpenAIPlatform


@pytest.fixture
def platform(serve_provider):
    return serve_provider(FakeOpenAIPlatform())


def list_cache_operations(platform):
    details = [completion["usage"]["prompt_tokens_details"] for completion in platform.completions]
    return [
        "read" if item["cached_tokens"] else "write" if item["cache_write_tokens"] else "none"
        for item in details
    ]


def list_requested_tiers(platform):
    return [request.body.get("service_tier") for request in platform.requests]


async def test_shipped_rubric_is_written_once_traffic_is_seen_and_then_read(
    create_backend, platform, default_judge
):
    backend = create_backend(DEFAULT_MODEL)
    costs = [
        (await backend.judge_transcript(default_judge, SHORT_MESSAGES)).usage.usd for _ in range(4)
    ]
    assert list_cache_operations(platform) == ["none", "write", "read", "read"]
    assert costs[3] < 0.5 * costs[0] < 0.5 * costs[1]


async def test_concurrent_calls_share_one_write(
    create_backend, platform, default_judge, monkeypatch
):
    monkeypatch.setattr(prompt_cache, "WRITE_WAIT_SECONDS", 10)
    platform.latency_seconds = 0.02
    backend = create_backend(DEFAULT_MODEL, concurrency=8)
    await asyncio.gather(
        *(backend.judge_transcript(default_judge, SHORT_MESSAGES) for _ in range(8))
    )
    assert list_cache_operations(platform) == ["write"] + ["read"] * 7


async def test_call_that_hangs_while_writing_delays_the_others_briefly(
    create_backend, platform, default_judge, monkeypatch
):
    monkeypatch.setattr(prompt_cache, "WRITE_WAIT_SECONDS", 0.05)
    platform.faults.append("hang")
    backend = create_backend(DEFAULT_MODEL)
    hanging_call, other_call = (
        asyncio.create_task(backend.judge_transcript(default_judge, SHORT_MESSAGES))
        for _ in range(2)
    )
    done, _ = await asyncio.wait(
        [hanging_call, other_call], timeout=10, return_when=asyncio.FIRST_COMPLETED
    )
    assert [bool(task.result().signals) for task in done] == [True]
    hanging_call.cancel()
    other_call.cancel()


async def test_short_prefix_and_long_transcript_are_never_written(
    create_backend, platform, default_judge
):
    judge = Judge(model="", instructions="", signals={"tone": default_judge.signals["tone"]})
    backend = create_backend(DEFAULT_MODEL)
    for _ in range(3):
        await backend.judge_transcript(judge, LONG_MESSAGES)
    assert list_cache_operations(platform) == ["none"] * 3


@pytest.mark.parametrize("field", ["prompt_cache_options", "prompt_cache_breakpoint"])
async def test_rejected_cache_field_is_not_sent_again(
    create_backend, provider, default_judge, field
):
    provider.fault = lambda request: (
        field in str(request.body) and build_error_response(400, f"Unknown parameter: '{field}'.")
    )
    backend = create_backend(DEFAULT_MODEL)
    for _ in range(4):
        await backend.judge_transcript(default_judge, SHORT_MESSAGES)
    assert provider.call_count == 5


async def simulate_prefix_cost(intervals, ttl_seconds=CACHE_TTL_SECONDS):
    """Return the mean price of the prefix in calls that are `intervals` apart, 1 being uncached."""
    now, expires_at, cost = 0.0, -1.0, 0.0
    tracker = PromptCacheTracker(lambda: now)
    for interval in intervals:
        now += interval
        operation = await tracker.start_call()
        is_marked = operation != "none"
        is_write = is_marked and now >= expires_at
        cost += 1.25 if is_write else 0.1 if is_marked else 1
        expires_at = now + ttl_seconds if is_marked else expires_at
        tracker.finish_call(operation, is_served=True, is_cache_write=is_write)
    return cost / len(intervals)


@pytest.mark.parametrize(
    ("mean_interval", "max_cost"),
    [(MINUTE, 0.11), (15 * MINUTE, 0.3), (HOUR, 0.9), (3 * HOUR, 1.02), (24 * HOUR, 1.005)],
)
async def test_cache_pays_at_any_random_traffic(mean_interval, max_cost):
    rng = random.Random(3)
    intervals = [rng.expovariate(1 / mean_interval) for _ in range(1000)]
    assert await simulate_prefix_cost(intervals) < max_cost


async def test_no_write_if_calls_are_further_apart_than_the_ttl():
    assert await simulate_prefix_cost([CACHE_TTL_SECONDS + 1] * 50) == 1


async def test_writes_stop_if_the_provider_never_reads_them():
    assert await simulate_prefix_cost([1] * 2000, ttl_seconds=0) < 1.02


async def test_many_slow_concurrent_writes_do_not_stop_caching(monkeypatch):
    monkeypatch.setattr(prompt_cache, "WRITE_WAIT_SECONDS", 0)
    tracker = PromptCacheTracker()
    for operation in await asyncio.gather(*(tracker.start_call() for _ in range(200))):
        tracker.finish_call(operation, is_served=True, is_cache_write=True)
    assert await tracker.start_call() == "read"


async def test_flex_call_costs_half_and_matches_its_estimate(
    create_backend, platform, default_judge
):
    backend = create_backend(DEFAULT_MODEL)
    flex_backend = get_flex_backend(backend)
    costs = [
        (await caller.judge_transcript(default_judge, SHORT_MESSAGES)).usage.usd
        for caller in (backend, backend, backend, flex_backend)
    ]
    assert list_requested_tiers(platform) == [None, None, None, "flex"]
    assert costs[3] == pytest.approx(costs[2] / 2)
    assert flex_backend.estimate_usage(default_judge, 50).usd == pytest.approx(costs[3], rel=0.1)


@pytest.mark.parametrize(
    "fault", [NO_FLEX_CAPACITY, build_error_response(408, "Timeout."), "server_error", "half_sent"]
)
async def test_failed_flex_call_falls_back_and_the_next_tries_flex(
    create_backend, platform, default_judge, fault
):
    platform.faults.append(fault)
    backend = get_flex_backend(create_backend(DEFAULT_MODEL))
    for _ in range(2):
        await backend.judge_transcript(default_judge, SHORT_MESSAGES)
    assert list_requested_tiers(platform) == ["flex", None, "flex"]


async def test_flex_has_a_separate_timeout_and_an_abandoned_call_is_booked(
    create_backend, platform, default_judge
):
    platform.latency_seconds = 0.05
    backend = get_flex_backend(create_backend(DEFAULT_MODEL, timeout=0.01))
    await backend.judge_transcript(default_judge, SHORT_MESSAGES)
    platform.faults.append("hang")
    backend = get_flex_backend(create_backend(DEFAULT_MODEL, flex_timeout=0.3))
    verdict = await backend.judge_transcript(default_judge, SHORT_MESSAGES)
    assert list_requested_tiers(platform) == ["flex", "flex", None]
    assert verdict.usage.output_tokens == 2 * 150


@pytest.mark.parametrize(("fault", "kind"), [("throttled", "rate_limit"), ("quota", "quota")])
async def test_account_limit_does_not_fall_back(
    create_backend, platform, default_judge, fault, kind
):
    platform.faults.append(fault)
    backend = get_flex_backend(create_backend(DEFAULT_MODEL))
    error = await capture_judge_error(backend.judge_transcript(default_judge, SHORT_MESSAGES))
    assert (error.kind, platform.call_count) == (kind, 1)


@pytest.mark.parametrize("is_field_named", [True, False])
async def test_rejected_tier_is_not_requested_again(
    create_backend, platform, default_judge, is_field_named
):
    if is_field_named:
        platform.allowed_tiers = {"default"}
    else:
        platform.faults.append(build_error_response(400, "Bad request."))
    backend = create_backend(DEFAULT_MODEL)
    await get_flex_backend(backend).judge_transcript(default_judge, SHORT_MESSAGES)
    assert list_requested_tiers(platform) == ["flex", None]
    assert get_flex_backend(backend) is backend


@pytest.mark.parametrize(
    ("model", "service_tier", "expected_tiers"),
    [
        (DEFAULT_MODEL, "standard", [None, None]),
        (DEFAULT_MODEL, "flex", ["flex", "flex"]),
        ("gpt-6.2-sol", "auto", [None, None]),
        ("llama", "auto", [None, None]),
    ],
)
async def test_service_tier_setting(
    create_backend, platform, default_judge, model, service_tier, expected_tiers
):
    backend = create_backend(model, service_tier=service_tier)
    for caller in (backend, get_flex_backend(backend)):
        await caller.judge_transcript(default_judge, SHORT_MESSAGES)
    assert list_requested_tiers(platform) == expected_tiers
