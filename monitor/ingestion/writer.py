"""Storing traces as turns. Polled and pushed traces both enter here."""

import copy
import math
from asyncio import to_thread
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence

from msgspec import Struct

from monitor.context import AppContext
from monitor.domain.conversation import Trace, Turn
from monitor.domain.project import Project
from monitor.domain.session import SessionOrigin, hash_text
from monitor.ingestion.erased_traces import find_erased_traces, find_moved_threads
from monitor.ingestion.sessionizer import rebuild_sessions
from monitor.ingestion.stored_redaction import redact_stored_threads
from monitor.ingestion.thread_ids import resolve_thread_id
from monitor.ingestion.thread_redaction import redact_new_turns
from monitor.sources.base import TraceRef
from monitor.storage import projects, retention, sessions, tombstones, turns
from monitor.storage.database import Connection
from monitor.storage.redaction_key import load_redaction_key
from monitor.storage.turns import TurnHeader
from monitor.transcripts.redaction import Redactor
from monitor.transcripts.turns import parse_turn

#: The stored thread id of a run that `ignore_runs` matches. A run without a thread has None.
_IGNORED_THREAD_ID = ""
#: The settings that determine how a trace is converted to a turn.
_TRACE_CONFIG_FIELDS = {"thread_key", "unthreaded", "ignore_runs", "input_path", "output_path"}


class _ParsedTrace(Struct, gc=False):
    header: TurnHeader
    #: None if the trace is ignored or belongs to no thread.
    turn: Turn | None
    trace: Trace


class TraceWriter:
    """Writes the traces of one project. Writes are idempotent, and their order does not matter."""

    def __init__(self, context: AppContext, project: Project) -> None:
        self._db = context.db
        self._project_id = project.id
        self._config = context.settings.get_project_config(project.name)
        with self._db.begin_read() as tx:
            self._redactor = Redactor(
                load_redaction_key(tx), self._config.redact_patterns, self._config.redact_exempt
            )
        trace_config = self._config.model_dump_json(
            include=_TRACE_CONFIG_FIELDS, exclude_defaults=True
        )
        #: Prefixes each stored fingerprint, so that a change of settings makes every trace changed.
        self.trace_config_hash = hash_text(trace_config)[:4]

    def filter_new_or_changed_refs(self, refs: Sequence[TraceRef]) -> list[TraceRef]:
        """Return the `refs` that need to be fetched, omitting those of erased threads."""
        with self._db.begin_read() as tx:
            stored_headers = turns.get_headers_by_id(tx, self._project_id, [ref.id for ref in refs])
            # Changes before this time are ignored: retention has deleted the session's text, so
            # reopening it would only discard its verdict.
            expired_until = retention.load_retention_progress(tx, self._project_id).until
            changed_refs = [
                ref
                for ref in refs
                if ref.id not in stored_headers
                or (
                    stored_headers[ref.id].fingerprint != self.trace_config_hash + ref.fingerprint
                    and ref.started_at >= expired_until
                )
            ]
            erased_ids = find_erased_traces(tx, self._project_id, changed_refs, self._config)
            erased_refs = [ref for ref in changed_refs if ref.id in erased_ids]
            if not erased_refs:
                return changed_refs
            moved_thread_ids = find_moved_threads(tx, self._project_id, erased_refs, self._config)
        if moved_thread_ids:
            with self._db.begin_write() as tx:
                tombstones.insert_thread_tombstones(tx, self._project_id, moved_thread_ids)
        return [ref for ref in changed_refs if ref.id not in erased_ids]

    async def write_traces(
        self,
        traces: Sequence[Trace],
        origin: SessionOrigin,
        watermark: float | None = None,
        *,
        is_first_in_thread: Callable[[Trace], Awaitable[bool]] | None = None,
    ) -> int:
        """Redact and store `traces`, update their sessions, and return the number new or changed.

        `watermark` is the time before which all traces have now been written. It is stored in the
        same transaction: as `read_until` if `origin` is "live", and else as the backfill cursor.

        A trace may repeat history of which no turn is stored. That history is kept only if the
        trace has `is_first_in_thread` set, or the callback of that name returns True for it.
        Otherwise it belongs to an earlier session that was never read.
        """
        if not traces and watermark is None:
            return 0
        parsed_traces = await to_thread(self._parse_traces, traces) if traces else {}
        if parsed_traces and is_first_in_thread:
            candidate_ids = await to_thread(self._find_traces_missing_history, parsed_traces)
            for trace in traces:
                if trace.id in candidate_ids and await is_first_in_thread(trace):
                    first_trace = copy.replace(trace, is_first_in_thread=True)
                    parsed_traces[trace.id] = self._parse_trace(first_trace)
        return await to_thread(self._commit_batch, parsed_traces, origin, watermark)

    def write_traces_sync(self, traces: Sequence[Trace], origin: SessionOrigin) -> int:
        """Do as `write_traces` does, blocking, with no watermark."""
        return self._commit_batch(self._parse_traces(traces), origin, None)

    def _parse_traces(self, traces: Sequence[Trace]) -> dict[str, _ParsedTrace]:
        return {trace.id: self._parse_trace(trace) for trace in traces}

    def _parse_trace(self, trace: Trace) -> _ParsedTrace:
        config = self._config
        is_ignored = config.should_ignore_run(trace.name)
        thread_id = _IGNORED_THREAD_ID if is_ignored else resolve_thread_id(trace, config)
        fingerprint = self.trace_config_hash + trace.fingerprint
        header = TurnHeader(trace.id, thread_id, trace.started_at, trace.ended_at, fingerprint)
        turn = None
        if thread_id:
            turn = parse_turn(trace, self._redactor, config.input_path, config.output_path)
        return _ParsedTrace(header, turn, trace)

    def _find_traces_missing_history(self, parsed_traces: Mapping[str, _ParsedTrace]) -> set[str]:
        """Return the ids of traces that continue a conversation with no earlier known turn."""
        earliest_by_thread: dict[str, _ParsedTrace] = {}
        for parsed in sorted(parsed_traces.values(), key=lambda parsed: parsed.header.started_at):
            if parsed.header.thread_id:
                earliest_by_thread.setdefault(parsed.header.thread_id, parsed)
        continuing_headers = {
            thread_id: parsed.header
            for thread_id, parsed in earliest_by_thread.items()
            if parsed.turn and parsed.turn.has_prior_user_message
        }
        if not continuing_headers:
            return set()
        with self._db.begin_read() as tx:
            start_times = sessions.get_thread_start_times(tx, self._project_id, continuing_headers)
        return {
            header.id
            for thread_id, header in continuing_headers.items()
            if header.started_at <= start_times.get(thread_id, math.inf)
        }

    def _commit_batch(
        self,
        parsed_traces: Mapping[str, _ParsedTrace],
        origin: SessionOrigin,
        watermark: float | None,
    ) -> int:
        stored_count = 0
        with self._db.lock_project(self._project_id) as (tx, project):
            if parsed_traces:
                stored_count = self._store_turns(tx, project, parsed_traces, origin)
            if watermark is not None:
                if origin == "live":
                    projects.advance_watermark(tx, project, watermark)
                else:
                    projects.advance_backfill_cursor(tx, project, watermark)
        return stored_count

    def _store_turns(
        self,
        tx: Connection,
        project: Project,
        parsed_traces: Mapping[str, _ParsedTrace],
        origin: SessionOrigin,
    ) -> int:
        stored_headers = turns.get_headers_by_id(tx, project.id, parsed_traces)
        traces = [parsed.trace for parsed in parsed_traces.values()]
        erased_ids = find_erased_traces(tx, project.id, traces, self._config)
        # A trace that only its metadata identifies would otherwise be fetched by every sweep.
        tombstones.insert_run_tombstones(tx, erased_ids)
        new_turns = [
            (parsed.header, parsed.turn)
            for trace_id, parsed in parsed_traces.items()
            if trace_id not in erased_ids and _should_store(parsed, stored_headers.get(trace_id))
        ]
        redacted = redact_new_turns(
            tx, project.id, new_turns, self._redactor, self._config.max_session_age
        )
        turns.save_turns(tx, project.id, redacted.turns_to_save)
        if redacted.affected_thread_ids:
            redact_stored_threads(tx, project, redacted.affected_thread_ids, self._redactor)

        new_headers = [header for header, _ in new_turns]
        replaced_headers = [
            stored_headers[header.id] for header in new_headers if header.id in stored_headers
        ]
        moved_headers = [
            header
            for header in replaced_headers
            if header.thread_id != parsed_traces[header.id].header.thread_id
        ]
        turns.save_former_threads(tx, project.id, moved_headers)
        unthreaded_change = _count_unthreaded(new_headers) - _count_unthreaded(replaced_headers)
        projects.add_unthreaded_runs(tx, project.id, unthreaded_change)
        rebuild_sessions(tx, project, [*new_headers, *replaced_headers], origin, self._config)
        return len(new_turns)


def _should_store(parsed: _ParsedTrace, stored_header: TurnHeader | None) -> bool:
    """Return whether `parsed` is new, or should replace the stored version.

    Only a finished, complete trace replaces a finished one. A slow reader may deliver a copy from
    before the turn ended, and a failing source may deliver a partial one.
    """
    if stored_header is None:
        return True
    if parsed.header == stored_header:
        return False
    is_final = parsed.header.ended_at is not None and not parsed.trace.is_incomplete
    return is_final or stored_header.ended_at is None


def _count_unthreaded(headers: Iterable[TurnHeader]) -> int:
    return sum(header.thread_id is None for header in headers)
