"""Ratings of threads, and ratings that arrive after the sweeps of their turn."""

from monitor.domain.durations import DAY
from monitor.sources.langsmith import ratings as ratings_module
from monitor.sources.langsmith.source import LangSmithSource
from tests.sources.langsmith.helpers import BASE_TIME, add_turns, read_traces, scan_refs


async def read_ratings(source, *time_range):
    return [trace.ratings for trace in await read_traces(source, *time_range)]


async def test_thread_rating_belongs_to_the_last_turn_before_it(fake_langsmith, client, source):
    for offset in (0, 60, 3000):
        fake_langsmith.add_turn("support", "a/b", BASE_TIME + offset, "Hi", "Hello")
    previous_refs = await scan_refs(source)
    fake_langsmith.add_thread_feedback("support", "a/b", "thumbs", False, BASE_TIME + 90)
    fake_langsmith.add_thread_feedback("support", "a/b", "monitor.tone", 1, BASE_TIME + 90)
    fake_langsmith.add_thread_feedback("support", "a/b", "comment", None, BASE_TIME + 90)
    assert await read_ratings(source) == [{}, {"thumbs": 0}, {}]
    refs = await scan_refs(source)
    assert [old == new for old, new in zip(previous_refs, refs, strict=True)] == [True, False, True]
    # Neither a restart nor the bounds of a scan change the result.
    assert (
        await scan_refs(LangSmithSource(client, "support"), BASE_TIME, BASE_TIME + 30) == refs[:1]
    )
    assert await scan_refs(LangSmithSource(client, "support"), BASE_TIME + 30) == refs[1:]


async def test_ratings_and_long_threads_are_paginated(fake_langsmith, source):
    for offset in range(105):
        fake_langsmith.add_turn("support", "t", BASE_TIME + offset, "Hi", "Hello")
    for index in range(200):
        fake_langsmith.add_thread_feedback("support", "t", "stars", index, BASE_TIME + 200 + index)
    assert await read_ratings(source) == [{}] * 104 + [{"stars": 99.5}]


async def test_edited_and_deleted_ratings_are_detected(fake_langsmith, source, monkeypatch):
    monkeypatch.setattr(ratings_module, "RELIST_INTERVAL_SECONDS", 0)
    add_turns(fake_langsmith, 2)
    edited = fake_langsmith.add_thread_feedback("support", "t0", "thumbs", 1, BASE_TIME + 60)
    fake_langsmith.add_thread_feedback("support", "t1", "thumbs", 1, BASE_TIME + 9000)
    assert await read_ratings(source) == [{"thumbs": 1}] * 2
    edited["score"] = 0
    del fake_langsmith.projects["support"].feedback["thread", "t1"]
    assert await read_ratings(source) == [{"thumbs": 0}, {}]


async def test_failure_to_list_ratings_keeps_the_known_ones(
    fake_langsmith, source, retries_disabled
):
    add_turns(fake_langsmith, 1)
    fake_langsmith.add_thread_feedback("support", "t0", "thumbs", 1, BASE_TIME + 60)
    await scan_refs(source)
    fake_langsmith.fault = lambda request: 500 if request.path.endswith("/feedback") else None
    for _ in range(2):
        assert await read_ratings(source) == [{"thumbs": 1}]
    assert sum(request.status == 500 for request in fake_langsmith.requests) == 1


async def test_late_ratings_list_their_traces(fake_langsmith, source):
    run_ids = add_turns(fake_langsmith, 4)
    since = BASE_TIME + 2 * DAY
    fake_langsmith.add_feedback(run_ids[0], "thumbs", 1, since - 3600)
    fake_langsmith.add_feedback(run_ids[1], "thumbs", 0, since + 1)
    fake_langsmith.add_thread_feedback("support", "t2", "stars", 2, since + 1)
    refs = await source.list_rated_traces(since, BASE_TIME, BASE_TIME + DAY)
    assert [(trace.id, trace.ratings) for trace in await source.fetch_traces(refs)] == [
        (run_ids[1], {"thumbs": 0}),
        (run_ids[2], {"stars": 2}),
    ]
