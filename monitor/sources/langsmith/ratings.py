"""Ratings that the `feedback_stats` of recent runs do not reveal: those on threads, and late ones.

A rating of a thread is assigned to the last turn that started before it, so it belongs to the
session that the user had just had, and not to every session of the thread.
"""

import asyncio
import math
import sys
import time
from collections import defaultdict
from collections.abc import Collection
from statistics import fmean
from typing import Any

import structlog
from msgspec import Struct

from monitor.domain.durations import DAY, MINUTE
from monitor.domain.timestamps import format_iso_timestamp
from monitor.sources.base import SourceError
from monitor.sources.langsmith.client import LIST_PAGE_SIZE, MAX_LIST_ITEMS, LangSmithClient
from monitor.sources.langsmith.feedback import FEEDBACK_KEY_PREFIX
from monitor.sources.langsmith.runs import parse_run_timestamp
from monitor.sources.langsmith.threads import list_thread_turns

log = structlog.get_logger()

#: Each listing starts this long before the newest known rating, in case one was listed late.
LISTING_OVERLAP_SECONDS = 5.0 * MINUTE
#: After this long a range is listed again, which finds the ratings that were edited or deleted.
RELIST_INTERVAL_SECONDS = 15.0 * MINUTE
#: After a failure, traces are read with the ratings known so far for this long.
RETRY_INTERVAL_SECONDS = 5.0 * MINUTE
#: Ratings are optional, so their requests must not delay a poll for long.
REQUEST_TIMEOUT_SECONDS = 8.0
#: Ratings that are older than the newest by this much are not kept unless they are requested.
CACHE_SECONDS = 2.0 * DAY
# Evaluators, including this program, write feedback with the source "model" or "auto_eval".
_USER_FEEDBACK_SOURCES = ("api", "app")


class _FeedbackRecord(Struct):
    id: str
    key: str = ""
    score: Any = None
    created_at: Any = None
    run_id: str | None = None
    feedback_thread_id: str | None = None


class _Rating(Struct, gc=False):
    key: str
    score: float
    created_at: float
    #: None for a rating of a thread, until its turn has been looked up.
    run_id: str | None
    thread_id: str | None


class RatingIndex:
    """A cache of the ratings of one project. A failure to list them is logged, and not raised."""

    def __init__(self, client: LangSmithClient, project_name: str) -> None:
        self._client = client
        self._project_name = project_name
        self._lock = asyncio.Lock()
        self._ratings_by_id: dict[str, _Rating] = {}
        #: The ratings that were created from `_listed_from` to `_listed_until` are all cached.
        self._listed_from = math.inf
        self._listed_until = 0.0
        #: Both in terms of `time.monotonic`.
        self._expires_at = 0.0
        self._retry_at = 0.0

    async def get_thread_ratings(
        self, thread_ids: Collection[str], since: float, *, should_refresh: bool
    ) -> dict[str, dict[str, float]]:
        """Return the mean scores of `thread_ids` by run id and key, for runs started after `since`.

        Without `should_refresh`, a range that has been listed is not checked for new ratings.
        """
        async with self._lock:
            await self._update_cache(since, should_refresh)
            ratings = [
                rating
                for rating in self._ratings_by_id.values()
                if rating.thread_id in thread_ids
                and rating.created_at >= since - LISTING_OVERLAP_SECONDS
            ]
            await self._assign_runs(ratings)
        scores: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for rating in ratings:
            if rating.run_id:
                scores[rating.run_id][rating.key].append(rating.score)
        return {
            run_id: {key: fmean(values) for key, values in scores_by_key.items()}
            for run_id, scores_by_key in scores.items()
        }

    async def list_rated_run_ids(self, since: float) -> set[str]:
        """Return the ids of the runs that got a rating after `since`, directly or by thread."""
        async with self._lock:
            await self._update_cache(since, should_refresh=True)
            ratings = [item for item in self._ratings_by_id.values() if item.created_at >= since]
            await self._assign_runs(ratings)
        return {rating.run_id for rating in ratings if rating.run_id}

    async def _update_cache(self, since: float, should_refresh: bool) -> None:
        now = time.monotonic()
        if now < self._retry_at:
            return
        if now >= self._expires_at:
            self._expires_at, self._listed_from = now + RELIST_INTERVAL_SECONDS, math.inf
            cutoff = min(since, self._listed_until) - CACHE_SECONDS
            self._ratings_by_id = {
                rating_id: rating
                for rating_id, rating in self._ratings_by_id.items()
                if rating.created_at >= cutoff
            }
        start = since - LISTING_OVERLAP_SECONDS
        if start >= self._listed_from:
            if not should_refresh:
                return
            start = max(self._listed_from, self._listed_until - LISTING_OVERLAP_SECONDS)
        try:
            listed_ratings = await self._list_ratings(start)
        except SourceError as error:
            self._record_failure(error)
            return
        for rating_id, rating in list(self._ratings_by_id.items()):
            if rating_id in listed_ratings:
                listed_ratings[rating_id].run_id = rating.run_id
            elif rating.created_at > start:
                del self._ratings_by_id[rating_id]
        self._ratings_by_id |= listed_ratings
        self._listed_from = min(self._listed_from, start)
        self._listed_until = max(
            (rating.created_at for rating in listed_ratings.values()), default=self._listed_until
        )

    async def _list_ratings(self, start: float) -> dict[str, _Rating]:
        params = {
            "session": await self._client.get_project_id(self._project_name),
            "source": _USER_FEEDBACK_SOURCES,
            "has_score": True,
            "min_created_at": format_iso_timestamp(start),
            "limit": LIST_PAGE_SIZE,
        }
        ratings: dict[str, _Rating] = {}
        for offset in range(0, MAX_LIST_ITEMS, LIST_PAGE_SIZE):
            records = await self._client.send_request(
                "GET",
                "/api/v1/feedback",
                response_type=list[_FeedbackRecord],
                params={**params, "offset": offset},
                timeout=min(REQUEST_TIMEOUT_SECONDS, self._client.timeout),
            )
            ratings |= {
                record.id: rating for record in records if (rating := _parse_rating(record))
            }
            if len(records) < LIST_PAGE_SIZE:
                return ratings
        log.warning("ratings_truncated", project=self._project_name, limit=MAX_LIST_ITEMS)
        return ratings

    async def _assign_runs(self, ratings: list[_Rating]) -> None:
        """Set the `run_id` of each rating of a thread that has none yet."""
        ratings_by_thread: defaultdict[str, list[_Rating]] = defaultdict(list)
        for rating in ratings:
            if rating.thread_id and not rating.run_id:
                ratings_by_thread[rating.thread_id].append(rating)
        for thread_id, thread_ratings in ratings_by_thread.items():
            if time.monotonic() < self._retry_at:
                return
            try:
                turns = await list_thread_turns(
                    self._client,
                    self._project_name,
                    thread_id,
                    timeout=min(REQUEST_TIMEOUT_SECONDS, self._client.timeout),
                )
            except SourceError as error:
                self._record_failure(error)
                return
            for rating in thread_ratings:
                earlier_turns = [turn for turn in turns if turn.started_at <= rating.created_at]
                if candidates := earlier_turns[-1:] or turns[:1]:
                    rating.run_id = candidates[0].trace_id

    def _record_failure(self, error: SourceError) -> None:
        self._retry_at = time.monotonic() + RETRY_INTERVAL_SECONDS
        log.warning("ratings_not_read", project=self._project_name, error=str(error))


def _parse_rating(record: _FeedbackRecord) -> _Rating | None:
    """Return None unless `record` is a user's numeric or boolean score."""
    created_at = parse_run_timestamp(record.created_at)
    if not created_at or record.key.startswith(FEEDBACK_KEY_PREFIX):
        return None
    if not isinstance(record.score, int | float) or abs(record.score) > sys.maxsize:
        return None
    # The `feedback_stats` of a run already include a rating that has its id.
    thread_id = None if record.run_id else record.feedback_thread_id
    return _Rating(record.key, float(record.score), created_at, record.run_id, thread_id)
