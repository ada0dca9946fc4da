"""Staging of received spans. Only their redacted summaries reach the database."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from monitor.context import AppContext
from monitor.domain.conversation import Turn
from monitor.domain.project import Project
from monitor.domain.session import normalize_thread_id
from monitor.receiver.thread_context import is_context_span, redact_thread_spans
from monitor.sources.otlp.spans import Span
from monitor.sources.otlp.summaries import SpanSummary, summarize_span
from monitor.storage import staging, tombstones, turns
from monitor.storage.database import Connection
from monitor.storage.redaction_key import load_redaction_key
from monitor.storage.staging import StagedSpan, StagedTrace
from monitor.storage.turns import TurnHeader
from monitor.transcripts.redaction import Redactor, needs_thread_redaction

#: The limits of one trace, which is assembled in memory. The size is that of its summaries.
MAX_TRACE_SPANS = 10_000
MAX_TRACE_BYTES = 32 * 2**20
TRACE_LIMIT_ERROR = (
    f"a trace exceeds {MAX_TRACE_SPANS:,} GenAI spans or {MAX_TRACE_BYTES // 2**20} MiB; "
    "start a new trace for each turn"
)

#: The number of spans per transaction, which limits how long the project is locked.
_COMMIT_SPAN_COUNT = 2000

_SUMMARY_ENCODER = msgspec.msgpack.Encoder()
_SUMMARY_DECODER = msgspec.msgpack.Decoder(SpanSummary)


def decode_summaries(spans: Iterable[StagedSpan]) -> list[SpanSummary]:
    return [_SUMMARY_DECODER.decode(span.body) for span in spans]


class SpanStager:
    """Stages the spans of one project. Writes are idempotent, and their order does not matter."""

    def __init__(self, context: AppContext, project: Project) -> None:
        self._db = context.db
        self._project_id = project.id
        self._config = config = context.settings.get_project_config(project.name)
        with self._db.begin_read() as tx:
            key = load_redaction_key(tx)
        self._redactor = Redactor(key, config.redact_patterns, config.redact_exempt)

    def summarize_spans(self, spans: Iterable[Span]) -> list[SpanSummary]:
        """Reduce each span to what a turn needs, and redact it."""
        return [summarize_span(span, self._config, self._redactor) for span in spans]

    def stage_summaries(self, summaries: Sequence[SpanSummary]) -> tuple[int, int]:
        """Commit `summaries`. Return how many were new, and how many exceeded a trace's limits.

        Those of erased threads are discarded.
        """
        staged_count = rejected_count = 0
        for batch in _split_by_trace(summaries):
            with self._db.lock_project(self._project_id) as (tx, _):
                new_count, excess_count = self._stage_batch(tx, batch)
            staged_count += new_count
            rejected_count += excess_count
        return staged_count, rejected_count

    def _stage_batch(self, tx: Connection, summaries: Sequence[SpanSummary]) -> tuple[int, int]:
        project_id, now = self._project_id, self._db.now(tx)
        traces = staging.get_traces_by_id(tx, project_id, {item.trace_id for item in summaries})
        known_keys = staging.list_span_keys(tx, project_id, traces) if traces else set()
        erased_ids = self._find_erased_traces(tx, summaries)
        new_summaries: dict[str, list[SpanSummary]] = defaultdict(list)
        rejected_count = 0
        for summary in summaries:
            if (trace := traces.get(summary.trace_id)) is None:
                trace = traces[summary.trace_id] = StagedTrace(
                    summary.trace_id, None, summary.started_at, summary.ended_at, now, now
                )
            if trace.is_erased or trace.id in erased_ids or (trace.id, summary.key) in known_keys:
                continue
            known_keys.add((trace.id, summary.key))
            if _add_span(trace, summary, now):
                new_summaries[trace.id].append(summary)
            else:
                rejected_count += 1
        changed_traces = [traces[trace_id] for trace_id in new_summaries.keys() | erased_ids]
        staging.save_traces(tx, project_id, changed_traces)
        staging.erase_traces(tx, project_id, erased_ids)
        if new_summaries:
            redacted_summaries = self._redact_by_thread(tx, traces, new_summaries)
            staging.save_spans(tx, project_id, map(_build_staged_span, redacted_summaries))
        return sum(map(len, new_summaries.values())), rejected_count

    def _redact_by_thread(
        self,
        tx: Connection,
        traces: Mapping[str, StagedTrace],
        new_summaries: Mapping[str, list[SpanSummary]],
    ) -> Iterator[SpanSummary]:
        """Yield the summaries to save: the new ones, and staged ones that those redact further."""
        changed_traces = [traces[trace_id] for trace_id in new_summaries]
        groups = [[trace] for trace in changed_traces if not trace.thread_id]
        thread_ids = {trace.thread_id for trace in changed_traces if trace.thread_id}
        traces_by_thread: dict[str | None, list[StagedTrace]] = defaultdict(list)
        for trace in staging.list_thread_traces(tx, self._project_id, thread_ids):
            traces_by_thread[trace.thread_id].append(trace)
        since = min(trace.started_at for trace in changed_traces) - self._config.max_gap_seconds
        turns_by_thread = turns.load_thread_turns(tx, self._project_id, thread_ids, since)

        for group in (*groups, *traces_by_thread.values()):
            stored_turns = turns_by_thread.get(group[0].thread_id or "", [])
            summaries = [item for trace in group for item in new_summaries.get(trace.id, ())]
            if any(trace.needs_thread_redaction for trace in group) or any(
                needs_thread_redaction(turn) for _, turn in stored_turns
            ):
                summaries = self._redact_thread(tx, group, summaries, stored_turns)
            yield from summaries

    def _redact_thread(
        self,
        tx: Connection,
        traces: Sequence[StagedTrace],
        new_summaries: Sequence[SpanSummary],
        stored_turns: Sequence[tuple[TurnHeader, Turn]],
    ) -> list[SpanSummary]:
        # A late question or value can identify text anywhere in the thread. Otherwise only the
        # pending traces are needed, because the stored turns represent the others.
        has_new_context = any(map(is_context_span, new_summaries))
        trace_ids = [trace.id for trace in traces if has_new_context or trace.pending_since]
        spans_by_trace = staging.load_spans(tx, self._project_id, trace_ids)
        # The earlier spans of a trace may have arrived before its thread id.
        target_ids = trace_ids if has_new_context else {item.trace_id for item in new_summaries}
        staged_targets = [
            item
            for trace_id in target_ids
            for item in decode_summaries(spans_by_trace.pop(trace_id, ()))
        ]
        others = [item for spans in spans_by_trace.values() for item in decode_summaries(spans)]
        redacted = redact_thread_spans(
            [*staged_targets, *new_summaries], others, stored_turns, self._redactor
        )
        changed = [
            new for old, new in zip(staged_targets, redacted, strict=False) if new is not old
        ]
        return changed + redacted[len(staged_targets) :]

    def _find_erased_traces(self, tx: Connection, summaries: Sequence[SpanSummary]) -> set[str]:
        """Return the ids of the traces whose own id, or one of whose thread ids, is erased."""
        if not tombstones.has_tombstones(tx):
            return set()
        trace_ids = {summary.trace_id for summary in summaries}
        # With `unthreaded = "one_turn"`, a trace's id is also its thread id.
        memberships = {(trace_id, trace_id) for trace_id in trace_ids} | {
            (summary.trace_id, normalize_thread_id(summary.thread_id))
            for summary in summaries
            if summary.thread_id
        }
        erased_thread_ids = tombstones.find_erased_threads(
            tx, self._project_id, {thread_id for _, thread_id in memberships}
        )
        return tombstones.find_erased_runs(tx, trace_ids) | {
            trace_id for trace_id, thread_id in memberships if thread_id in erased_thread_ids
        }


def _split_by_trace(summaries: Sequence[SpanSummary]) -> list[list[SpanSummary]]:
    """Split `summaries` into batches of about `_COMMIT_SPAN_COUNT`, with each trace in one."""
    summaries_by_trace: dict[str, list[SpanSummary]] = {}
    for summary in summaries:
        summaries_by_trace.setdefault(summary.trace_id, []).append(summary)
    batches: list[list[SpanSummary]] = []
    for trace_summaries in summaries_by_trace.values():
        if not batches or len(batches[-1]) >= _COMMIT_SPAN_COUNT:
            batches.append([])
        batches[-1] += trace_summaries
    return batches


def _get_thread_id(summary: SpanSummary) -> str | None:
    return normalize_thread_id(summary.thread_id) if summary.thread_id else None


def _build_staged_span(summary: SpanSummary) -> StagedSpan:
    body = _SUMMARY_ENCODER.encode(summary)
    return StagedSpan(summary.trace_id, summary.key, _get_thread_id(summary), body)


def _add_span(trace: StagedTrace, summary: SpanSummary, now: float) -> bool:
    """Update `trace` for a new span. Return False, and change nothing, if it would be too large."""
    size_bytes = trace.size_bytes + len(_SUMMARY_ENCODER.encode(summary))
    if trace.span_count >= MAX_TRACE_SPANS or size_bytes > MAX_TRACE_BYTES:
        return False
    # A sub-agent may have its own thread id, so that of an enclosing span takes precedence.
    if summary.thread_id and (trace.thread_id is None or summary.started_at < trace.started_at):
        trace.thread_id = _get_thread_id(summary)
    trace.started_at = min(trace.started_at, summary.started_at)
    trace.ended_at = max(trace.ended_at, summary.ended_at)
    trace.received_at = now
    trace.pending_since = trace.pending_since or now
    trace.span_count += 1
    trace.size_bytes = size_bytes
    trace.needs_thread_redaction = trace.needs_thread_redaction or is_context_span(summary)
    return True
