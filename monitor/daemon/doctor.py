"""`monitor doctor`: checks each component with one real thread, and stores no trace."""

import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing
from itertools import islice
from typing import Literal

from msgspec import Struct

from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.domain.conversation import Message, Trace
from monitor.domain.durations import DAY, HOUR, format_duration
from monitor.domain.errors import MonitorError
from monitor.domain.project_config import MISSING_THREAD_ID_HINT, ProjectConfig
from monitor.domain.verdict import JudgeError
from monitor.formatting import format_usd
from monitor.ingestion.startup import require_monitored_projects
from monitor.ingestion.thread_ids import resolve_thread_id
from monitor.judges.catalog import JudgeCatalog, open_backend
from monitor.notifications.status import diagnose_notifications
from monitor.receiver.access import build_receiver_url
from monitor.receiver.inspection import StagedSample, fetch_receiver_status, load_staged_sample
from monitor.receiver.metrics import UNKNOWN_SERVICE_HINT
from monitor.reports.segments import diagnose_segment_keys
from monitor.sessions.core.lifecycle import get_unreadable_reason
from monitor.sessions.handoff_check import diagnose_handoff_rules
from monitor.sources.base import Source, TraceRef
from monitor.sources.registry import is_otlp_project, open_sources
from monitor.topics.diagnosis import diagnose_topics
from monitor.transcripts.assembly import assemble_transcript
from monitor.transcripts.redaction import Redactor, redact_thread
from monitor.transcripts.turns import parse_turn

MAX_SCANNED_TRACES = 5000
MAX_SAMPLED_THREADS = 10
MAX_SAMPLED_TURNS = 50
#: Tried in order, until one contains a finished trace.
_LOOKBACK_PERIODS = (HOUR, DAY, 7 * DAY)
#: Judged if no project has a readable thread.
_SYNTHETIC_MESSAGES = (
    Message("user", "How do I reset my password?"),
    Message("assistant", "Use Sign in > Forgot."),
)

type DiagnosticStatus = Literal["ok", "note", "failed"]


class DiagnosticResult(Struct, frozen=True):
    """The outcome of one check."""

    component: str
    status: DiagnosticStatus
    detail: str


class _SampleThread(Struct, frozen=True):
    project_name: str
    thread_id: str
    messages: list[Message]
    #: Why it cannot be judged, or empty.
    unreadable_reason: str
    unknown_block_count: int
    has_unread_tool_blocks: bool


class DiagnosticRunner:
    """Checks the database, the sources and the judge."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        #: The first readable thread, which the judge check uses.
        self._sample_thread: _SampleThread | None = None

    async def run_diagnostics(self) -> AsyncIterator[DiagnosticResult]:
        """Yield each result. A failure of one component does not skip the later ones."""
        checks = {
            "database": self._check_database,
            "projects": self._check_project_names,
            "LangSmith": self._check_sources,
            "receiver": self._check_receiver,
            "stored sessions": self._check_stored_sessions,
            "notifications": self._check_notifications,
            "topics": self._check_topics,
            "judge": self._check_judge,
        }
        reported_errors = set()
        for component, run_check in checks.items():
            try:
                async for result in run_check():
                    yield result
            except MonitorError as error:
                # Several checks need the database.
                if str(error) not in reported_errors:
                    yield DiagnosticResult(component, "failed", _describe_error(error))
                reported_errors.add(str(error))

    async def _check_database(self) -> AsyncIterator[DiagnosticResult]:
        with AppContext.from_settings(self._settings) as context, context.db.begin_write():
            yield DiagnosticResult("database", "ok", f"{context.db} is up to date and writable")

    async def _check_project_names(self) -> AsyncIterator[DiagnosticResult]:
        names = require_monitored_projects(self._settings)
        yield DiagnosticResult("projects", "ok", ", ".join(names))

    async def _check_notifications(self) -> AsyncIterator[DiagnosticResult]:
        with AppContext.from_settings(self._settings) as context:
            for status, detail in diagnose_notifications(context):
                yield DiagnosticResult("notifications", status, detail)

    async def _check_topics(self) -> AsyncIterator[DiagnosticResult]:
        with AppContext.from_settings(self._settings) as context:
            for status, detail in await diagnose_topics(context):
                yield DiagnosticResult("topics", status, detail)

    async def _check_sources(self) -> AsyncIterator[DiagnosticResult]:
        async with open_sources(self._settings, self._settings.monitored_projects) as sources:
            for name, source in sources.items():
                try:
                    await source.check_access()
                    async for result in self._check_project(name, source):
                        yield result
                except MonitorError as error:
                    yield DiagnosticResult(f"project {name}", "failed", str(error))

    async def _check_project(self, name: str, source: Source) -> AsyncIterator[DiagnosticResult]:
        """Check that recent traces have thread ids, and that the latest thread can be parsed."""

        def build_result(status: DiagnosticStatus, detail: str) -> DiagnosticResult:
            return DiagnosticResult(f"project {name}", status, detail)

        config = self._settings.get_project_config(name)
        lookback_seconds, refs = await _scan_recent_traces(source)
        if not refs:
            yield build_result(
                "note", "no finished run in the last 7 days; check that the agent traces to it"
            )
            return

        refs_by_thread = _group_by_thread(refs, config)
        unthreaded_count = len(refs) - sum(map(len, refs_by_thread.values()))
        if unthreaded_count:
            yield build_result(
                "note" if refs_by_thread else "failed",
                f"{unthreaded_count} of {len(refs)} runs in the last "
                f"{format_duration(lookback_seconds)} have no thread id. {MISSING_THREAD_ID_HINT}",
            )
        if not refs_by_thread:
            return

        thread = await _fetch_latest_thread(name, source, refs_by_thread, config)
        for status, detail in self._check_thread(thread, config):
            yield build_result(status, detail)

    async def _check_receiver(self) -> AsyncIterator[DiagnosticResult]:
        """Check the staged spans of each OTLP project, and the receiver's address."""
        settings = self._settings
        names = [name for name in settings.monitored_projects if is_otlp_project(settings, name)]
        if not names:
            return
        url = build_receiver_url(settings.otlp_host, settings.otlp_port)
        try:
            receiver = await fetch_receiver_status(settings)
        except MonitorError as error:
            yield DiagnosticResult("receiver", "failed", str(error))
        else:
            detail = "listening on" if receiver else "`monitor run` will listen on"
            yield DiagnosticResult("receiver", "ok", f"{detail} {url}")
            for service, count in receiver.unknown_services.items() if receiver else ():
                yield DiagnosticResult(
                    "receiver",
                    "note",
                    f"discarded {count:,} spans of the service {service!r}. {UNKNOWN_SERVICE_HINT}",
                )
        with AppContext.from_settings(settings) as context:
            for name in names:
                sample = load_staged_sample(context, name)
                for status, detail in self._check_staged_sample(name, sample, url):
                    yield DiagnosticResult(f"project {name}", status, detail)

    def _check_staged_sample(
        self, name: str, sample: StagedSample, url: str
    ) -> Iterator[tuple[DiagnosticStatus, str]]:
        config = self._settings.get_project_config(name)
        if not sample.staged_count:
            token_hint = (
                ", and have it send MONITOR_OTLP_TOKEN" if self._settings.otlp_token else ""
            )
            yield (
                "note",
                f"no GenAI span in the last {format_duration(sample.staging_seconds)}. While "
                f"`monitor run` is running, run the agent with OTEL_SERVICE_NAME={name}, "
                f"OTEL_EXPORTER_OTLP_ENDPOINT={url} and OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"
                f"{token_hint}",
            )
            return
        if not sample.traces:
            yield (
                "failed",
                f"none of the latest {sample.staged_count:,} traces is a turn: each has no model "
                "call or agent span, or ignore_runs matches it",
            )
            return
        traces_by_thread = _group_by_thread(sample.traces, config)
        threads = (
            _build_sample_thread(name, thread_id, traces, config)
            for thread_id, traces in traces_by_thread.items()
        )
        # The latest thread may still be arriving, so prefer one that is readable.
        candidates = list(filter(None, islice(threads, MAX_SAMPLED_THREADS)))
        readable_thread = next((item for item in candidates if not item.unreadable_reason), None)
        for problem in sample.problems:
            yield "note" if readable_thread else "failed", f"{problem.message} {problem.fix}"
        if readable_thread or (candidates and not sample.problems):
            yield from self._check_thread(readable_thread or candidates[0], config)

    def _check_thread(
        self, thread: _SampleThread | None, config: ProjectConfig
    ) -> Iterator[tuple[DiagnosticStatus, str]]:
        """Check that `thread` is readable, and keep the first such thread for the judge."""
        if thread is None:
            yield "note", "ignore_runs matches every run of the latest threads"
            return
        if thread.unreadable_reason:
            yield (
                "failed",
                f"thread {thread.thread_id!r}: {thread.unreadable_reason}; "
                "see MONITOR_INPUT_PATH and MONITOR_OUTPUT_PATH",
            )
            return
        self._sample_thread = self._sample_thread or thread
        yield "ok", f"thread {thread.thread_id!r} reads as {len(thread.messages)} messages"
        if thread.unknown_block_count:
            detail = (
                f"{thread.unknown_block_count:,} of its content blocks have an unknown type, and "
                "reach the judge only as a note"
            )
            if thread.has_unread_tool_blocks:
                detail += "; some look like tool calls, so containment is not exact"
            yield "note", detail
        if not (config.handoff_tools or config.handoff_when):
            yield "note", "containment is an estimate; set MONITOR_HANDOFF_TOOLS to make it exact"

    async def _check_stored_sessions(self) -> AsyncIterator[DiagnosticResult]:
        """Check each project's hand-off rules and segment keys against its stored sessions."""
        with AppContext.from_settings(self._settings) as context:
            for name in self._settings.monitored_projects:
                for diagnose in (diagnose_handoff_rules, diagnose_segment_keys):
                    for message in diagnose(context, name):
                        yield DiagnosticResult(f"project {name}", "note", message)

    async def _check_judge(self) -> AsyncIterator[DiagnosticResult]:
        """Validate the judge files, and make one judge call if any project is sampled."""
        settings = self._settings
        thread = self._sample_thread
        project_name = thread.project_name if thread else ""
        judges = JudgeCatalog(settings, None)
        for name in settings.monitored_projects:
            judges.validate_project_floors(name, judges.get_judge(name))
        signal_names = ", ".join(judges.get_signals(project_name))
        yield DiagnosticResult("judge files", "ok", f"signals: {signal_names}")

        configs = map(settings.get_project_config, settings.monitored_projects or [""])
        if not any(config.is_judging_enabled for config in configs):
            yield DiagnosticResult("judge", "ok", "not needed, because the sample rate is 0")
            return
        async with aclosing(open_backend(settings)) as backend:
            await backend.check_readiness()
            judge = JudgeCatalog(settings, backend).get_judge(project_name)
            messages = thread.messages if thread else list(_SYNTHETIC_MESSAGES)
            verdict = await backend.judge_transcript(judge, messages)
        subject = "that thread" if thread else "a synthetic conversation"
        price = format_usd(verdict.usage.usd, 5) if verdict.usage.usd else "no known price"
        values = ", ".join(f"{name}={value}" for name, value in verdict.signals.items())
        yield DiagnosticResult(
            "judge",
            "ok",
            f"{backend.model} judged {subject} ({verdict.usage.token_count:,} tokens, {price}): "
            f"{values}",
        )


async def _scan_recent_traces(source: Source) -> tuple[float, list[TraceRef]]:
    """Return the shortest lookback period that has finished traces, and their refs."""
    refs: list[TraceRef] = []
    now = time.time()
    for lookback_seconds in _LOOKBACK_PERIODS:
        async for batch in source.scan_traces(now - lookback_seconds, now):
            refs += (ref for ref in batch if ref.ended_at is not None)
            if len(refs) >= MAX_SCANNED_TRACES:
                break
        if refs:
            break
    return lookback_seconds, refs


def _group_by_thread[T: (Trace, TraceRef)](
    refs: Sequence[T], config: ProjectConfig
) -> dict[str, list[T]]:
    """Group the refs that have a thread id. Threads, and the refs in each, are newest first."""
    refs_by_thread: dict[str, list[T]] = defaultdict(list)
    for ref in sorted(refs, key=lambda ref: ref.started_at, reverse=True):
        if thread_id := resolve_thread_id(ref, config):
            refs_by_thread[thread_id].append(ref)
    return refs_by_thread


async def _fetch_latest_thread(
    project_name: str,
    source: Source,
    refs_by_thread: Mapping[str, list[TraceRef]],
    config: ProjectConfig,
) -> _SampleThread | None:
    """Return the first thread that has a run which `ignore_runs` does not match, redacted."""
    for thread_id, refs in islice(refs_by_thread.items(), MAX_SAMPLED_THREADS):
        traces = await source.fetch_traces(refs[:MAX_SAMPLED_TURNS])
        if thread := _build_sample_thread(project_name, thread_id, traces, config):
            return thread
    return None


def _build_sample_thread(
    project_name: str, thread_id: str, traces: Sequence[Trace], config: ProjectConfig
) -> _SampleThread | None:
    """Redact and assemble the `traces` of one thread. Return None if all are ignored."""
    redactor = Redactor(secrets.token_bytes(32), config.redact_patterns, config.redact_exempt)
    turns = [
        parse_turn(trace, redactor, config.input_path, config.output_path)
        for trace in sorted(traces, key=lambda trace: trace.started_at)
        if not config.should_ignore_run(trace.name)
    ]
    if not turns:
        return None
    turns = redact_thread(turns, redactor)
    messages = assemble_transcript(turns)
    return _SampleThread(
        project_name,
        thread_id,
        messages,
        get_unreadable_reason(turns, messages),
        sum(turn.unknown_block_count for turn in turns),
        any(turn.has_unread_tool_blocks for turn in turns),
    )


def _describe_error(error: MonitorError) -> str:
    """Return the message, with the provider's redacted reason if it rejected a request."""
    if isinstance(error, JudgeError) and error.provider_reason:
        return f"{error} The provider said: {error.provider_reason}"
    return str(error)
