import asyncio
import json
import re
from collections import Counter, defaultdict
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.demo.scripts import HANDOFF_TOOL, load_script_library
from monitor.demo.traffic import (
    BAD_RELEASE,
    BAD_RELEASE_AGE_SECONDS,
    HISTORY_SECONDS,
    SEGMENT_KEYS,
    HelpDeskSource,
)
from monitor.domain.conversation import Message
from monitor.domain.durations import DAY, HOUR
from monitor.transcripts.activity import collect_failed_tool_names

START_TIME = 1_800_000_000.0
ROLLOUT_TIME = START_TIME - BAD_RELEASE_AGE_SECONDS


def fetch_window(source, start, end):
    async def scan_and_fetch():
        return [
            trace
            async for refs in source.scan_traces(start, end)
            for trace in await source.fetch_traces(refs)
        ]

    return sorted(asyncio.run(scan_and_fetch()), key=lambda trace: trace.started_at)


def group_by_thread(traces):
    threads = defaultdict(list)
    for trace in traces:
        threads[trace.thread_id].append(trace)
    return list(threads.values())


def get_replies(trace):
    return trace.outputs["messages"] if trace.outputs else []


def is_contained(thread):
    return all(
        reply.get("name") != HANDOFF_TOOL for trace in thread for reply in get_replies(trace)
    )


def compute_proportion(items, predicate):
    return sum(map(predicate, items)) / len(items)


def compute_gaps(thread):
    return [later.started_at - earlier.started_at for earlier, later in pairwise(thread)]


@pytest.fixture(scope="module")
def source():
    return HelpDeskSource(START_TIME)


@pytest.fixture(scope="module")
def traces(source):
    return fetch_window(source, START_TIME - HISTORY_SECONDS - DAY, START_TIME + 8 * HOUR)


@pytest.fixture(scope="module")
def threads(traces):
    return group_by_thread(traces)


@pytest.fixture(scope="module")
def baseline_threads(threads):
    return [thread for thread in threads if thread[-1].started_at < ROLLOUT_TIME]


@settings(max_examples=25)
@given(offset=st.floats(-HISTORY_SECONDS, 7 * HOUR), length=st.floats(0, HOUR))
def test_scan_returns_exactly_the_traces_that_start_in_the_window(source, traces, offset, length):
    start, end = START_TIME + offset, START_TIME + offset + length
    assert fetch_window(source, start, end) == [
        trace for trace in traces if start <= trace.started_at < end
    ]


def test_traffic_is_determined_by_start_time_and_seed(source):
    window = (START_TIME - 13 * DAY, START_TIME - 12.9 * DAY)
    assert fetch_window(HelpDeskSource(START_TIME), *window) == fetch_window(source, *window)
    assert fetch_window(HelpDeskSource(START_TIME, seed=1), *window) != fetch_window(
        source, *window
    )


def test_history_covers_two_weeks_with_daily_seasonality(baseline_threads):
    arrivals = [thread[0].started_at for thread in baseline_threads]
    assert START_TIME - HISTORY_SECONDS <= arrivals[0] < START_TIME - HISTORY_SECONDS + HOUR
    assert len(arrivals) / 13.6 == pytest.approx(400, rel=0.1)
    assert max(later - earlier for earlier, later in pairwise(arrivals)) < 2 * HOUR
    by_hour = Counter(int(time % DAY // HOUR) for time in arrivals)
    assert by_hour[14] > 3 * by_hour[2]


def test_live_threads_start_every_10_to_15_seconds_from_a_minute_before_start(threads):
    first_traces = [thread[0] for thread in threads if thread[0].started_at >= START_TIME - 60]
    assert first_traces[0].started_at < START_TIME - 55
    assert all(10 <= gap <= 15 for gap in compute_gaps(first_traces))


def test_turns_are_seconds_apart_unless_the_user_returns(baseline_threads):
    assert not any(25 <= gap < 600 for thread in baseline_threads for gap in compute_gaps(thread))
    assert (
        0.05
        < compute_proportion(
            baseline_threads, lambda thread: any(600 < gap < DAY for gap in compute_gaps(thread))
        )
        < 0.09
    )
    assert (
        0.005
        < compute_proportion(
            baseline_threads, lambda thread: any(gap > DAY for gap in compute_gaps(thread))
        )
        < 0.03
    )


def test_containment_is_stable_across_normal_releases(baseline_threads):
    releases = {thread[0].metadata["release"] for thread in baseline_threads}
    assert len(releases) == 3
    assert BAD_RELEASE not in releases
    for release in releases:
        release_threads = [
            thread for thread in baseline_threads if thread[0].metadata["release"] == release
        ]
        assert compute_proportion(release_threads, is_contained) == pytest.approx(0.89, abs=0.03)


def test_bad_release_serves_most_traffic_and_lowers_containment(threads, baseline_threads):
    recent_threads = [thread for thread in threads if thread[0].started_at >= ROLLOUT_TIME]
    rollout_proportion = compute_proportion(
        recent_threads, lambda thread: thread[0].metadata["release"] == BAD_RELEASE
    )
    # The demo must show a large drop, and needs another release to compare the bad one with.
    assert 0.6 < rollout_proportion < 0.8
    assert (
        compute_proportion(recent_threads, is_contained)
        < compute_proportion(baseline_threads, is_contained) - 0.12
    )


def test_bad_release_breaks_only_locked_accounts(threads):
    locked_threads, other_threads = [], []
    for thread in threads:
        if thread[0].metadata["release"] == BAD_RELEASE:
            is_locked = any(re.search(r"\blocked\b", str(trace.inputs)) for trace in thread)
            (locked_threads if is_locked else other_threads).append(thread)
    assert compute_proportion(locked_threads, is_contained) < 0.25
    assert compute_proportion(other_threads, is_contained) == pytest.approx(0.85, abs=0.04)


def test_parking_topic_appears_two_days_before_start(traces):
    times = [trace.started_at for trace in traces if "garage" in str(trace.inputs)]
    assert 0 <= times[0] - (START_TIME - 2 * DAY) < 6 * HOUR
    assert sum(time < START_TIME for time in times) > 40


def test_agent_usage_grows_with_the_thread(baseline_threads):
    for thread in baseline_threads:
        usages = [trace.usage for trace in thread if len(get_replies(trace)) == 1]
        assert all(usage.output_tokens > 0 and 0.001 < usage.cost_usd < 0.02 for usage in usages)
        assert all(first.input_tokens < second.input_tokens for first, second in pairwise(usages))


def test_bad_release_has_minimum_traffic_overnight():
    morning_start = START_TIME - START_TIME % DAY + 6 * HOUR
    assert (
        len(
            group_by_thread(
                fetch_window(
                    HelpDeskSource(morning_start),
                    morning_start - BAD_RELEASE_AGE_SECONDS,
                    morning_start - 60,
                )
            )
        )
        >= 150
    )


def test_ratings_are_sparse_and_mostly_negative_after_handoff(baseline_threads):
    rated_threads = [thread for thread in baseline_threads if thread[-1].ratings]
    assert len(rated_threads) / len(baseline_threads) == pytest.approx(0.2, abs=0.03)
    handed_off = [thread for thread in rated_threads if not is_contained(thread)]
    assert compute_proportion(handed_off, lambda thread: thread[-1].ratings["user_rating"]) < 0.3
    assert compute_proportion(rated_threads, lambda thread: thread[-1].ratings["user_rating"]) > 0.6


def test_traces_are_valid_chat_messages_without_outcome_labels(traces):
    assert any(trace.error for trace in traces)
    for trace in traces:
        assert tuple(trace.metadata) == SEGMENT_KEYS
        assert not trace.tags
        assert [message["role"] for message in trace.inputs["messages"]] == ["user"]
        assert trace.error or get_replies(trace)[-1]["content"]
        for message, next_message in pairwise(get_replies(trace)):
            for call in message.get("tool_calls", ()):
                assert call["id"] == next_message["tool_call_id"]
                assert json.loads(call["function"]["arguments"])


def test_addresses_and_phone_numbers_are_from_reserved_ranges(baseline_threads):
    text = " ".join(
        {trace.inputs["messages"][0]["content"] for thread in baseline_threads for trace in thread}
    )
    assert set(re.findall(r"@(\w+\.\w+)", text)) == {"example.com"}
    assert set(re.findall(r"\d{3}-(\d{3}-\d\d)\d\d", text)) == {"555-01"}


def test_every_phrase_is_used_and_every_scenario_has_a_topic_in_every_department():
    library = load_script_library()
    scenarios = library.scenarios
    follow_ups = [*scenarios.returns_after_help.values(), *scenarios.returns_after_failure.values()]
    used_phrase_names = set().union(
        *(scenario.phrase_names for scenario in [*scenarios.visits.values(), *follow_ups])
    )
    assert sum(map(len, library.topics.values())) >= 30
    for topic in library.shared_topics.values():
        assert topic.keys() <= used_phrase_names
        assert all(scenario.phrase_names <= topic.keys() for scenario in follow_ups)
    for topics in map(dict.values, library.topics.values()):
        for scenario in scenarios.visits.values():
            assert any(scenario.phrase_names <= topic.keys() for topic in topics)
        for topic in topics:
            assert topic.keys() <= used_phrase_names
            assert all(scenario.phrase_names <= topic.keys() for scenario in follow_ups)


def test_every_outage_result_counts_as_a_failed_tool():
    for result in load_script_library().topics["it"]["vpn"]["outage"]:
        assert collect_failed_tool_names([Message("tool", result, name="unlock")]) == {"unlock"}
