"""Fetching runs from the v2 query API, with pagination and isolation of unreadable runs.

Queries use only the typed parameters. Neither filter dialect is documented to take a list of
trace ids, and one of the two fails on some self-hosted servers.
"""

import asyncio
import copy
import math
import time
from collections import Counter, deque
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing, suppress
from itertools import batched, chain
from typing import Any

import structlog
from msgspec import Struct

from monitor.domain.durations import DAY
from monitor.domain.timestamps import format_iso_timestamp
from monitor.sources.base import SourceError
from monitor.sources.langsmith.client import CursorPage, LangSmithClient
from monitor.sources.langsmith.errors import (
    LangSmithRateLimitError,
    RequestRejectedError,
    RequestTimeoutError,
    ResponseLimitError,
    TransientError,
)
from monitor.sources.langsmith.runs import PAYLOAD_UNAVAILABLE_REASON, LangSmithRun, decode_run

log = structlog.get_logger()

MAX_QUERY_RANGE_SECONDS = 400 * DAY
METADATA_PAGE_SIZE = 1000
PAYLOAD_PAGE_SIZE = 500
#: No limit on `ids` is documented, so this is the default page size.
MAX_IDS_PER_QUERY = 100
MAX_EMPTY_PAGES = 200
#: A request for several runs that fails is split into this many.
SPLIT_FACTOR = 10
MAX_CONCURRENT_GROUPS = 16
#: The number of requests for one run alone, in one fetch. One that times out is the last.
MAX_RUN_ATTEMPTS = 3
#: The timeout of a split request, as a fraction of the client's: about 10 s for its one attempt.
ISOLATION_TIMEOUT_FRACTION = 1 / 3
USAGE_FIELDS = ("PROMPT_TOKENS", "COMPLETION_TOKENS", "TOTAL_COST")
#: The fields that contain user-defined JSON, which can have any size and depth.
_UNBOUNDED_FIELDS = frozenset({"INPUTS", "OUTPUTS", "ERROR", "METADATA", "TAGS"})


class RunQuery(Struct, frozen=True):
    """The filters and selected fields of a query. Without `selects` the server returns only ids."""

    filters: Mapping[str, Any]
    selects: tuple[str, ...]

    def add_selects(self, *selects: str) -> RunQuery:
        """Return a copy that also selects `selects`."""
        return RunQuery(self.filters, self.selects + selects)

    def exclude_unbounded_fields(self) -> RunQuery:
        """Return a copy that selects no user-defined JSON."""
        selects = tuple(name for name in self.selects if name not in _UNBOUNDED_FIELDS)
        return RunQuery(self.filters, selects)


class TimeWindow(Struct, frozen=True, order=True, gc=False):
    """The half-open range [start, end)."""

    start: float
    end: float


class RunFetcher:
    """Fetches the runs of one project."""

    def __init__(self, client: LangSmithClient, project_name: str) -> None:
        self._client = client
        self._project_name = project_name
        self._can_select_usage = True

    async def iter_run_pages(
        self, query: RunQuery, window: TimeWindow
    ) -> AsyncIterator[list[LangSmithRun]]:
        """Yield every run that started in `window`, in any order and possibly more than once."""
        bounded_query = query.exclude_unbounded_fields()
        retry_on = TransientError
        try:
            async for page in self._paginate_query(query, window):
                yield page
            return
        except ResponseLimitError:
            pass
        except TransientError as error:
            # One run's metadata may be the cause, if the same listing succeeds without any.
            if isinstance(error, LangSmithRateLimitError) or query == bounded_query:
                raise
            retry_on = LangSmithRateLimitError
        async for page in self._paginate_query(bounded_query, window, retry_on=retry_on):
            yield await self.fetch_by_ids(query, window, [run.id for run in page])

    async def fetch_runs(
        self, query: RunQuery, start_times: Mapping[str, float]
    ) -> dict[str, LangSmithRun]:
        """Return the runs whose ids are the keys of `start_times`, omitting deleted ones."""
        runs: dict[str, LangSmithRun] = {}
        if len(start_times) > MAX_IDS_PER_QUERY:
            runs = await self._fetch_by_window(query, start_times)
        missing_ids = sorted(start_times.keys() - runs.keys(), key=start_times.__getitem__)
        if missing_ids:
            # The margin covers a run whose start time was estimated.
            window = TimeWindow(
                start_times[missing_ids[0]] - DAY, start_times[missing_ids[-1]] + DAY
            )
            for run in await self.fetch_by_ids(query, window, missing_ids):
                runs[run.id] = run
        return runs

    async def _fetch_by_window(
        self, query: RunQuery, start_times: Mapping[str, float]
    ) -> dict[str, LangSmithRun]:
        """Read the window that covers `start_times`, while at least half its runs are requested.

        The result may be partial. That includes a failure, whose cause `fetch_by_ids` isolates.
        """
        runs: dict[str, LangSmithRun] = {}
        received_count = 0
        window = TimeWindow(min(start_times.values()), max(start_times.values()) + 0.001)
        # If the runs are sparse the first page is wasted, so it is no larger than the request.
        page_size = min(len(start_times), PAYLOAD_PAGE_SIZE)
        pages = self._paginate_query(
            query, window, retry_on=LangSmithRateLimitError, page_size=page_size
        )
        with suppress(ResponseLimitError, TransientError):
            async with aclosing(pages):
                async for page in pages:
                    received_count += len(page)
                    runs |= {run.id: run for run in page if run.id in start_times}
                    if len(runs) == len(start_times) or len(runs) < received_count / 2:
                        break
        return runs

    async def fetch_by_ids(
        self, query: RunQuery, window: TimeWindow, run_ids: Sequence[str]
    ) -> list[LangSmithRun]:
        """Return the runs of `run_ids` in `window`. One that cannot be read has no payload.

        Raises `SourceError` only if a request without payloads fails too.
        """
        runs: list[LangSmithRun] = []
        batches = deque(batched(run_ids, MAX_IDS_PER_QUERY, strict=False))
        while batches:
            batch_ids = batches.popleft()
            try:
                runs += await self._fetch_within_limits(query, window, batch_ids)
            except LangSmithRateLimitError:
                raise
            except TransientError:
                groups = [*_split_group(batch_ids), *batches]
                return runs + await self._isolate_failing_runs(query, window, groups)
        return runs

    async def _isolate_failing_runs(
        self, query: RunQuery, window: TimeWindow, groups: list[Sequence[str]]
    ) -> list[LangSmithRun]:
        """Request `groups` of ids concurrently, and split those that fail, in rounds.

        No request is retried for long, and the rounds end after the client's timeout in total.
        The runs that have not arrived by then are returned as unavailable.
        """
        runs: list[LangSmithRun] = []
        unavailable_ids: list[str] = []
        failure_counts: Counter[str] = Counter()
        remaining_seconds = self._client.timeout
        while groups and remaining_seconds > 0:
            # A minimal request with retries waits for an outage to end, or fails the whole read.
            await self._query_ids(query.exclude_unbounded_fields(), window, groups[0][:1])
            started_at = time.monotonic()
            results = await self._fetch_groups(query, window, groups, remaining_seconds)
            remaining_seconds -= time.monotonic() - started_at
            failed_groups: list[Sequence[str]] = []
            for group, result in zip(groups, results, strict=True):
                if isinstance(result, list):
                    runs += result
                elif len(group) > 1:
                    failed_groups += _split_group(group)
                else:
                    failure_counts.update(group)
                    is_last_attempt = failure_counts[group[0]] == MAX_RUN_ATTEMPTS
                    if is_last_attempt or isinstance(result, RequestTimeoutError):
                        unavailable_ids += group
                    else:
                        failed_groups.append(group)
            groups = failed_groups
        unavailable_ids += chain.from_iterable(groups)
        for batch_ids in batched(unavailable_ids, MAX_IDS_PER_QUERY, strict=False):
            runs += await self._fetch_as_unreadable(
                query, window, batch_ids, PAYLOAD_UNAVAILABLE_REASON
            )
        return runs

    async def _fetch_groups(
        self, query: RunQuery, window: TimeWindow, groups: list[Sequence[str]], timeout: float
    ) -> list[list[LangSmithRun] | TransientError | None]:
        """Return the runs or the error of each group, or None if `timeout` passed before it."""
        deadline = time.monotonic() + timeout
        semaphore = asyncio.Semaphore(MAX_CONCURRENT_GROUPS)
        request_timeout = self._client.timeout * ISOLATION_TIMEOUT_FRACTION

        async def fetch_group(ids: Sequence[str]) -> list[LangSmithRun] | TransientError | None:
            async with semaphore:
                if time.monotonic() > deadline:
                    return None
                try:
                    return await self._fetch_within_limits(query, window, ids, request_timeout)
                except LangSmithRateLimitError:
                    raise
                except TransientError as error:
                    return error

        try:
            async with asyncio.TaskGroup() as task_group:
                tasks = [task_group.create_task(fetch_group(group)) for group in groups]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [task.result() for task in tasks]

    async def _fetch_within_limits(
        self,
        query: RunQuery,
        window: TimeWindow,
        run_ids: Sequence[str],
        timeout: float | None = None,
    ) -> list[LangSmithRun]:
        """Fetch `run_ids`, halving a response that is too large. Retries only rate limit errors."""
        try:
            return await self._query_ids(
                query, window, run_ids, retry_on=LangSmithRateLimitError, timeout=timeout
            )
        except ResponseLimitError as error:
            reason = str(error)
        if len(run_ids) == 1:
            return await self._fetch_as_unreadable(query, window, run_ids, reason)
        midpoint = len(run_ids) // 2
        first_half = await self._fetch_within_limits(query, window, run_ids[:midpoint], timeout)
        second_half = await self._fetch_within_limits(query, window, run_ids[midpoint:], timeout)
        return first_half + second_half

    async def _fetch_as_unreadable(
        self, query: RunQuery, window: TimeWindow, run_ids: Sequence[str], reason: str
    ) -> list[LangSmithRun]:
        runs = await self._query_ids(query.exclude_unbounded_fields(), window, run_ids)
        return [copy.replace(run, unreadable_reason=reason) for run in runs]

    async def _query_ids(
        self,
        query: RunQuery,
        window: TimeWindow,
        run_ids: Sequence[str],
        *,
        retry_on: type[TransientError] = TransientError,
        timeout: float | None = None,
    ) -> list[LangSmithRun]:
        id_query = RunQuery({**query.filters, "ids": list(run_ids)}, query.selects)
        pages = self._paginate_query(id_query, window, retry_on=retry_on, timeout=timeout)
        return [run async for page in pages for run in page]

    async def _query_page(
        self,
        project_id: str,
        body: dict[str, Any],
        timeout: float | None,
        retry_on: type[TransientError],
    ) -> CursorPage:
        """Return one page, without `USAGE_FIELDS` if the server rejects only those."""
        selects = [name for name in body["selects"] if name not in USAGE_FIELDS]
        if self._can_select_usage:
            try:
                return await self._client.query_runs(project_id, body, timeout, retry_on=retry_on)
            except RequestRejectedError as error:
                if error.status_code not in (400, 422) or len(selects) == len(body["selects"]):
                    raise
        page = await self._client.query_runs(
            project_id, {**body, "selects": selects}, timeout, retry_on=retry_on
        )
        if self._can_select_usage:
            self._can_select_usage = False
            log.warning("usage_fields_rejected", project=self._project_name)
        return page

    async def _paginate_query(
        self,
        query: RunQuery,
        window: TimeWindow,
        *,
        retry_on: type[TransientError] = TransientError,
        page_size: int = METADATA_PAGE_SIZE,
        timeout: float | None = None,
    ) -> AsyncGenerator[list[LangSmithRun]]:
        """Yield each non-empty page. The SDK's paginator stops at an empty page with a cursor."""
        project_id = await self._client.get_project_id(self._project_name)
        start = window.start
        while start < window.end:
            end = min(window.end, start + MAX_QUERY_RANGE_SECONDS)
            body = {
                **query.filters,
                "page_size": page_size,
                "selects": query.selects,
                # Without both bounds the server silently searches only 24 hours, even with `ids`.
                "min_start_time": format_iso_timestamp(start),
                "max_start_time": format_iso_timestamp(end),
            }
            seen_cursors: set[str] = set()
            empty_page_count = 0
            while True:
                page = await self._query_page(project_id, body, timeout, retry_on)
                if page.items:
                    yield [run for run in map(decode_run, page.items) if run is not None]
                if not page.next_cursor:
                    break
                empty_page_count = 0 if page.items else empty_page_count + 1
                if page.next_cursor in seen_cursors or empty_page_count > MAX_EMPTY_PAGES:
                    raise SourceError(
                        f"Pagination of runs in project {self._project_name!r} did not end: "
                        f"LangSmith repeated a cursor or returned over {MAX_EMPTY_PAGES} "
                        "consecutive empty pages."
                    )
                seen_cursors.add(page.next_cursor)
                body["cursor"] = page.next_cursor
            start = end


def _split_group(run_ids: Sequence[str]) -> list[Sequence[str]]:
    """Split `run_ids` into at most `SPLIT_FACTOR` groups."""
    return list(batched(run_ids, math.ceil(len(run_ids) / SPLIT_FACTOR), strict=False))
