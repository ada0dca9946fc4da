"""Assembly of staged spans into turns, and the watermark of a project that receives OTLP."""

import copy
import math
from asyncio import to_thread
from collections.abc import Iterator, Sequence

import structlog
from msgspec import Struct

from monitor.context import AppContext
from monitor.domain.conversation import Trace
from monitor.domain.project import Project
from monitor.ingestion.reader import ReadProgressCallback
from monitor.ingestion.sessionizer import rebuild_sessions
from monitor.ingestion.writer import TraceWriter
from monitor.receiver.stager import decode_summaries
from monitor.sources.otlp.traces import build_traces
from monitor.storage import projects, sessions, staging, turns
from monitor.storage.database import Connection
from monitor.storage.staging import StagedSpan, StagedTrace

log = structlog.get_logger()

#: The bounds of the time that is allowed for an export. SDKs send a batch every 5 seconds, and a
#: Collector waits up to 45 seconds before a retry.
MIN_EXPORT_DELAY_SECONDS = 10.0
MAX_EXPORT_DELAY_SECONDS = 60.0

_BATCH_TRACE_COUNT = 500
_BATCH_BYTES = 8 * 2**20


class ReceiverAvailability(Struct):
    """Tells the assemblers of a process that its receiver asked a sender to retry."""

    failure_count: int = 0


class _AssembledBatch(Struct, frozen=True):
    traces: list[Trace]
    #: The number of spans that were read from each staged trace.
    span_counts: dict[str, int]
    #: The ids of stored turns that a late span has merged into another turn of their trace.
    stale_turn_ids: list[str]


class TraceAssembler:
    """Writes the staged traces of one project as turns, and advances its watermark.

    It has the methods of `Poller`, and the same jobs run it. It does not close sessions.
    """

    def __init__(
        self,
        context: AppContext,
        project: Project,
        availability: ReceiverAvailability,
        on_progress: ReadProgressCallback,
    ) -> None:
        self._db = context.db
        self._settings = context.settings
        self._config = context.settings.get_project_config(project.name)
        self._project = project
        self._writer = TraceWriter(context, project)
        self._availability = availability
        self._on_progress = on_progress
        self._export_delay = _clamp_export_delay(2 * self._settings.poll_interval)
        self._seen_failure_count = availability.failure_count
        #: When `_advance_watermark` last ran. A new project has had no outage to recover from.
        self._last_run_at = None if project.live_from is None else -math.inf
        self._hold_until = -math.inf

    async def poll_source(self) -> None:
        """Assemble the traces whose export delay has passed, then advance the watermark."""
        await self._assemble_traces(self._export_delay)
        await to_thread(self._advance_watermark)

    async def sweep_late_traces(self, *, force: bool = False) -> None:
        """With `force`, treat every span that has been received as all that there is.

        Otherwise do nothing: `poll_source` finds late spans.
        """
        if force:
            now = await self._assemble_traces(None)
            await to_thread(self._complete_watermark, now)

    async def _assemble_traces(self, export_delay: float | None) -> float:
        """Write the due traces, or for None every pending one. Return the time of the listing."""
        now, trace_sizes = await to_thread(self._list_due_traces, export_delay)
        for trace_ids in _iter_batches(trace_sizes):
            batch = await to_thread(self._build_batch, trace_ids)
            turn_count = await self._writer.write_traces(batch.traces, "live")
            await to_thread(self._mark_assembled, batch)
            self._on_progress(turn_count, now)
        return now

    def _list_due_traces(self, export_delay: float | None) -> tuple[float, list[tuple[str, int]]]:
        with self._db.begin_read() as tx:
            project, now = projects.get_project(tx, self._project.id), self._db.now(tx)
            trace_sizes = staging.list_due_trace_sizes(
                tx,
                project.id,
                now=now,
                pending_before=now - (export_delay or 0),
                watermark=now if project.read_until is None else project.read_until,
                late_pending_before=(
                    math.inf
                    if export_delay is None
                    else now - max(self._config.max_turn, export_delay)
                ),
            )
        if project.live_from is None:
            self._start_watermark(now)
        return now, trace_sizes

    def _start_watermark(self, now: float) -> None:
        with self._db.lock_project(self._project.id) as (tx, project):
            if project.live_from is None:
                # As for a polled project, a drop within `lookback` counts as live.
                live_from = now - max(self._settings.lookback, self._export_delay)
                projects.start_watermark(tx, project, live_from)
                staging.set_read_from(tx, project.id, project.read_from or now)
                sessions.transfer_sessions_to_poller(tx, project.id, since=live_from)

    def _build_batch(self, trace_ids: Sequence[str]) -> _AssembledBatch:
        project_id = self._project.id
        with self._db.begin_read() as tx:
            staged_traces = staging.get_traces_by_id(tx, project_id, trace_ids)
            spans_by_trace = staging.load_spans(tx, project_id, trace_ids)
        built_traces = {
            trace_id: self._build_traces(trace_id, spans_by_trace[trace_id])
            for trace_id in staged_traces
        }
        # `build_traces` numbers the turns of a trace. The first unused number shows a stale turn.
        unused_ids = {
            trace_id: f"{trace_id}-{len(traces) + 1}"
            for trace_id, traces in built_traces.items()
            if traces
        }
        turn_ids = [trace.id for traces in built_traces.values() for trace in traces]
        with self._db.begin_read() as tx:
            headers = turns.get_headers_by_id(tx, project_id, [*turn_ids, *unused_ids.values()])
        batch = _AssembledBatch([], {}, [])
        for trace_id, staged in staged_traces.items():
            batch.span_counts[trace_id] = staged.span_count
            for trace in built_traces[trace_id]:
                if resolved := self._resolve_generation(staged, trace, headers.get(trace.id)):
                    batch.traces.append(resolved)
            unused_header = headers.get(unused_ids.get(trace_id, ""))
            if unused_header and unused_header.fingerprint.endswith(_format_generation(staged)):
                numbers = range(len(built_traces[trace_id]) + 1, staged.span_count + 1)
                batch.stale_turn_ids.extend(f"{trace_id}-{number}" for number in numbers)
        return batch

    def _build_traces(self, trace_id: str, spans: Sequence[StagedSpan]) -> list[Trace]:
        try:
            return build_traces(decode_summaries(spans)) if spans else []
        except Exception:  # One malformed trace must not stop the ingestion of a project.
            log.exception("trace_assembly_failed", project=self._project.name, trace=trace_id)
            return []

    def _resolve_generation(
        self, staged: StagedTrace, trace: Trace, stored_header: turns.TurnHeader | None
    ) -> Trace | None:
        """Return `trace` as it must be written, or None if it would replace a more complete turn.

        A generation is the time for which a trace stays staged. A turn of an earlier generation
        was built from spans that have since been deleted, so a late span cannot join it.
        """
        generation = _format_generation(staged)
        trace = copy.replace(trace, fingerprint=trace.fingerprint + generation)
        if stored_header is None or stored_header.fingerprint.endswith(generation):
            return trace
        if trace.started_at > stored_header.started_at + self._config.max_turn:
            # One trace covers a whole conversation, which has resumed.
            return copy.replace(trace, id=trace.id + generation)
        log.info("late_spans_ignored", project=self._project.name, trace=staged.id)
        return None

    def _mark_assembled(self, batch: _AssembledBatch) -> None:
        """Clear `pending_since`, unless the trace has received a span since it was read.

        In that case it is set, even if another process has cleared it: the turn that this process
        wrote may have replaced a newer one.
        """
        with self._db.lock_project(self._project.id) as (tx, project):
            staged_traces = staging.get_traces_by_id(tx, project.id, batch.span_counts).values()
            for staged in staged_traces:
                is_current = staged.is_erased or staged.span_count == batch.span_counts[staged.id]
                staged.pending_since = None if is_current else staged.received_at
            staging.save_traces(tx, project.id, staged_traces)
            if batch.stale_turn_ids:
                self._delete_turns(tx, project, batch.stale_turn_ids)
            earliest_start = min((trace.started_at for trace in batch.traces), default=math.inf)
            if earliest_start < (project.read_from or math.inf):
                staging.set_read_from(tx, project.id, earliest_start)

    def _delete_turns(self, tx: Connection, project: Project, turn_ids: Sequence[str]) -> None:
        headers = turns.get_headers_by_id(tx, project.id, turn_ids)
        turns.delete_turns(tx, project.id, headers)
        unthreaded_count = sum(header.thread_id is None for header in headers.values())
        projects.add_unthreaded_runs(tx, project.id, -unthreaded_count)
        rebuild_sessions(tx, project, list(headers.values()), "live", self._config)

    def _advance_watermark(self) -> None:
        """Advance the watermark to the time before which no span is pending or still expected."""
        with self._db.lock_project(self._project.id) as (tx, project):
            now = self._db.now(tx)
            if self._is_recovering(now):
                return
            assert project.read_until is not None
            watermark = now - self._export_delay
            # While a sender delivers a backlog, the watermark follows the oldest span that arrives.
            if pending_times := staging.get_earliest_pending_times(
                tx, project.id, project.read_until
            ):
                started_at, ended_at = pending_times
                # A long turn must not delay the sessions of every other thread by its duration.
                watermark = min(watermark, max(started_at, ended_at - self._export_delay))
            projects.advance_watermark(tx, project, watermark)
            projects.record_sweep(tx, project.id, now)

    def _is_recovering(self, now: float) -> bool:
        """Return whether senders may still be waiting to retry what they could not deliver.

        That follows a 503, and a gap between runs: a restart, a new leader or a database outage.
        """
        max_gap_seconds = 2 * self._settings.poll_interval + MIN_EXPORT_DELAY_SECONDS
        has_gap = self._last_run_at is not None and abs(now - self._last_run_at) > max_gap_seconds
        if has_gap or self._availability.failure_count != self._seen_failure_count:
            self._hold_until = now + _clamp_export_delay(self._config.inactivity)
        self._seen_failure_count = self._availability.failure_count
        self._last_run_at = now
        return now < self._hold_until

    def _complete_watermark(self, read_until: float) -> None:
        with self._db.lock_project(self._project.id) as (tx, project):
            projects.advance_watermark(tx, project, read_until)
            projects.record_sweep(tx, project.id, read_until)


def _format_generation(staged: StagedTrace) -> str:
    return f"@{staged.first_received_at:.0f}"


def _clamp_export_delay(seconds: float) -> float:
    return min(max(seconds, MIN_EXPORT_DELAY_SECONDS), MAX_EXPORT_DELAY_SECONDS)


def _iter_batches(trace_sizes: Sequence[tuple[str, int]]) -> Iterator[list[str]]:
    """Split the `(id, size_bytes)` pairs into lists of ids of limited count and total size."""
    trace_ids: list[str] = []
    batch_bytes = 0
    for trace_id, size_bytes in trace_sizes:
        trace_ids.append(trace_id)
        batch_bytes += size_bytes
        if len(trace_ids) == _BATCH_TRACE_COUNT or batch_bytes >= _BATCH_BYTES:
            yield trace_ids
            trace_ids, batch_bytes = [], 0
    if trace_ids:
        yield trace_ids
