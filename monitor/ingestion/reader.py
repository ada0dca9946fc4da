"""Reading a time range of a source into the database, fetching only new or changed traces."""

import math
from asyncio import to_thread
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import batched

from monitor.context import AppContext
from monitor.domain import boundaries
from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.domain.project import Project
from monitor.domain.session import SessionOrigin
from monitor.ingestion.incomplete_traces import IncompleteTraceTracker
from monitor.ingestion.thread_ids import resolve_thread_id
from monitor.ingestion.writer import TraceWriter
from monitor.sources.base import Source, TraceRef
from monitor.storage import projects, sessions, turns

MIN_READ_BATCH_SIZE = 10
MAX_READ_BATCH_SIZE = 1000
#: The batch size adapts to this, so that long histories and images do not multiply memory use.
TARGET_BATCH_BYTES = 8 * 2**20
#: The window length adapts to this, which needs few requests and repeats little after a crash.
TARGET_TRACES_PER_WINDOW = 10_000
MAX_WINDOW_GROWTH_FACTOR = 8

#: Called after each batch with the number of turns that it stored, and the time read up to.
type ReadProgressCallback = Callable[[int, float], None]


class TraceReader:
    """Copies traces from `source` to `project`. New sessions get `origin`."""

    def __init__(
        self,
        context: AppContext,
        project: Project,
        source: Source,
        origin: SessionOrigin,
        on_progress: ReadProgressCallback,
    ) -> None:
        self._db = context.db
        self._project_id = project.id
        self._config = context.settings.get_project_config(project.name)
        self._source = source
        self._origin = origin
        self._on_progress = on_progress
        self._batch_size = MAX_READ_BATCH_SIZE // 4
        self._incomplete_traces = IncompleteTraceTracker()
        self._newest_trace_at = -math.inf
        self.writer = TraceWriter(context, project)

    async def read_time_range(
        self,
        start: float,
        end: float,
        *,
        should_advance_watermark: bool = False,
        first_window_seconds: float = HOUR,
    ) -> None:
        """Read the traces that started in [start, end), one window at a time, oldest first.

        With `should_advance_watermark`, the end of each window is passed to
        `TraceWriter.write_traces` together with the window's last batch.
        """
        window_seconds = first_window_seconds
        while start < end:
            window_end = min(end, start + window_seconds)
            watermark = window_end if should_advance_watermark else None
            listed_count = await self._read_window(start, window_end, watermark)
            target_seconds = window_seconds * TARGET_TRACES_PER_WINDOW / max(listed_count, 1)
            window_seconds = min(
                DAY, MAX_WINDOW_GROWTH_FACTOR * window_seconds, max(MINUTE, target_seconds)
            )
            start = window_end
            if should_advance_watermark and start < end:
                # Stop early if `end` came from a clock that was ahead and has been corrected.
                end = min(end, await to_thread(self._db.now))

    async def read_running_traces(self, since: float) -> None:
        """Fetch again the turns that started after `since` and are stored as still running."""
        refs = await to_thread(self._list_running_refs, since)
        incomplete_refs = [ref for ref in refs if ref.id in self._incomplete_traces]
        healthy_refs = [ref for ref in refs if ref.id not in self._incomplete_traces]
        await self._read_in_batches(healthy_refs, since)
        await self._retry_incomplete_traces(incomplete_refs, since)

    async def read_rated_traces(self, since: float, start: float, end: float) -> None:
        """Fetch the stored traces that started in [start, end) and were rated after `since`."""
        refs = await self._source.list_rated_traces(since, start, end)
        for batch in batched(refs, MAX_READ_BATCH_SIZE, strict=False):
            await self._read_in_batches(await to_thread(self._filter_stored_refs, batch), end)

    async def read_preceding_turns(self, range_start: float) -> None:
        """Read the earlier turns of sessions in progress at `range_start`, to complete them."""
        end = range_start
        while end > range_start - self._config.max_session_age:
            start = end - self._config.max_gap_seconds
            refs = await self._scan_preceding_refs(start, end, range_start)
            if not refs:
                return
            await self._read_in_batches(refs, range_start)
            end = start

    async def _read_window(self, start: float, end: float, watermark: float | None) -> int:
        """Store the new and changed traces of one window, and return the number listed."""
        listed_count = 0
        newest_trace_at = -math.inf
        pending_refs: list[TraceRef] = []
        incomplete_refs: list[TraceRef] = []
        async for refs in self._source.scan_traces(start, end):
            listed_count += len(refs)
            newest_trace_at = max([newest_trace_at, *(ref.started_at for ref in refs)])
            for batch in batched(refs, MAX_READ_BATCH_SIZE, strict=False):
                for ref in await to_thread(self.writer.filter_new_or_changed_refs, batch):
                    is_incomplete = ref.id in self._incomplete_traces
                    (incomplete_refs if is_incomplete else pending_refs).append(ref)
            while len(pending_refs) >= self._batch_size:
                # Traces that are close in time share threads, and are fetched in one request.
                pending_refs.sort(key=lambda ref: ref.started_at)
                batch_refs = pending_refs[: self._batch_size]
                del pending_refs[: self._batch_size]
                self._on_progress(await self._read_batch(batch_refs), start)
            self._on_progress(0, start)
        self._on_progress(await self._read_batch(pending_refs, watermark), end)
        if watermark and self._origin == "live" and newest_trace_at > self._newest_trace_at:
            await to_thread(self._record_newest_trace, min(newest_trace_at, end))
        await self._retry_incomplete_traces(incomplete_refs, end)
        return listed_count

    def _record_newest_trace(self, started_at: float) -> None:
        with self._db.begin_write() as tx:
            projects.record_newest_trace(tx, self._project_id, started_at)
        self._newest_trace_at = started_at

    async def _retry_incomplete_traces(
        self, refs: Sequence[TraceRef], progress_time: float
    ) -> None:
        """Fetch those of `refs` whose backoff has ended, apart from the traces that are healthy."""
        if refs:
            due_refs = self._incomplete_traces.select_due_refs(refs, await to_thread(self._db.now))
            await self._read_in_batches(due_refs, progress_time)

    async def _scan_preceding_refs(
        self, start: float, end: float, progress_time: float
    ) -> list[TraceRef]:
        """Return the refs in [start, end) that belong to a stored session that follows `end`."""
        refs_by_thread: dict[str, list[TraceRef]] = defaultdict(list)
        session_starts: dict[str, float] = {}
        async for refs in self._source.scan_traces(start, end):
            session_starts |= await to_thread(self._get_session_starts, refs, end)
            for ref in refs:
                thread_id = resolve_thread_id(ref, self._config)
                if thread_id in session_starts:
                    refs_by_thread[thread_id].append(ref)
            self._on_progress(0, progress_time)

        preceding_refs = []
        for thread_id, thread_refs in refs_by_thread.items():
            turn_times = [(ref.started_at, ref.ended_at) for ref in thread_refs]
            turn_times.append((session_starts[thread_id], session_starts[thread_id]))
            last_span = boundaries.split_into_sessions(turn_times, self._config)[-1]
            preceding_refs += [ref for ref in thread_refs if ref.started_at >= last_span.started_at]
        return preceding_refs

    def _get_session_starts(self, refs: Sequence[TraceRef], since: float) -> dict[str, float]:
        """Return, for each thread of `refs`, when its first session after `since` starts."""
        thread_ids = set(filter(None, (resolve_thread_id(ref, self._config) for ref in refs)))
        with self._db.begin_read() as tx:
            by_thread = sessions.get_sessions_by_thread(tx, self._project_id, thread_ids, since)
        return {
            thread_id: max(since, thread_sessions[0].started_at)
            for thread_id, thread_sessions in by_thread.items()
        }

    def _filter_stored_refs(self, refs: Sequence[TraceRef]) -> list[TraceRef]:
        """Return the `refs` that are stored and may be updated."""
        with self._db.begin_read() as tx:
            headers = turns.get_headers_by_id(tx, self._project_id, [ref.id for ref in refs])
        return self.writer.filter_new_or_changed_refs([ref for ref in refs if ref.id in headers])

    def _list_running_refs(self, since: float) -> list[TraceRef]:
        with self._db.begin_read() as tx:
            headers = turns.list_running_turns(tx, self._project_id, since)
        return [
            TraceRef(header.id, header.thread_id, header.started_at, None) for header in headers
        ]

    async def _read_in_batches(self, refs: Sequence[TraceRef], progress_time: float) -> None:
        offset = 0
        while offset < len(refs):
            # Each fetch may change `_batch_size`.
            batch_refs = refs[offset : offset + self._batch_size]
            offset += len(batch_refs)
            self._on_progress(await self._read_batch(batch_refs), progress_time)

    async def _read_batch(self, refs: Sequence[TraceRef], watermark: float | None = None) -> int:
        """Fetch and store `refs`, adapt the batch size, and return the number of turns stored."""
        traces = await self._source.fetch_traces(refs) if refs else []
        size_bytes = sum(trace.size_bytes for trace in traces)
        if size_bytes:
            target_size = TARGET_BATCH_BYTES * len(traces) // size_bytes
            self._batch_size = max(MIN_READ_BATCH_SIZE, min(MAX_READ_BATCH_SIZE, target_size))
        stored_count = await self.writer.write_traces(
            traces, self._origin, watermark, is_first_in_thread=self._source.is_first_in_thread
        )
        if any(trace.is_incomplete or trace.id in self._incomplete_traces for trace in traces):
            self._incomplete_traces.record_fetch(traces, await to_thread(self._db.now))
        return stored_count
