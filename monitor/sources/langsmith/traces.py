"""Conversion of a LangSmith root run and its child runs to a `Trace`."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from monitor.domain.conversation import StopReason, Trace, TraceStep, parse_thread_id
from monitor.domain.durations import DAY
from monitor.domain.json import encode_json
from monitor.sources.base import INCOMPLETE_FINGERPRINT_SUFFIX, TraceRef
from monitor.sources.langsmith.feedback import FEEDBACK_KEY_PREFIX
from monitor.sources.langsmith.fetcher import TimeWindow
from monitor.sources.langsmith.runs import PAYLOAD_UNAVAILABLE_REASON, LangSmithRun
from monitor.sources.langsmith.usage import compute_trace_usage
from monitor.transcripts.steps import is_interrupt_error

THREAD_METADATA_KEYS = ("thread_id", "session_id", "conversation_id")
#: The maximum difference between the clocks of a child run's host and its root's.
MAX_CLOCK_SKEW_SECONDS = 10.0
#: How long after the start of an unfinished root its children are searched for.
UNFINISHED_RUN_WINDOW_SECONDS = 3600.0

_STOP_REASONS_BY_STATUS: frozendict[str | None, StopReason] = frozendict(
    {"CANCELLED": "cancelled", "INTERRUPTED": "interrupted"}
)

type StepKind = Literal["tool", "model", "pause"]


class ChildSummary(Struct, gc=False):
    """A child run as a listing returns it, without its payload."""

    started_at: float
    is_finished: bool


class ChildRun(Struct, gc=False):
    """A child run with its payload."""

    kind: StepKind
    run: LangSmithRun
    started_at: float


class RootSummary(Struct, gc=False):
    """The fields of a root run that a scan and a fetch share, so that their fingerprints match."""

    thread_id: str | None
    started_at: float | None
    ended_at: float | None
    ratings: dict[str, float]

    def get_child_window(self, max_delay_seconds: float) -> TimeWindow | None:
        """Return the range in which a child may start, or None if the root has no start time.

        It ends `max_delay_seconds` after the root does, and never depends on a query's window.
        """
        start = self.started_at
        if start is None:
            return None
        end = start + UNFINISHED_RUN_WINDOW_SECONDS if self.ended_at is None else self.ended_at
        return TimeWindow(start - MAX_CLOCK_SKEW_SECONDS, min(end, start + DAY) + max_delay_seconds)

    def compute_fingerprint(self, tools: Mapping[str, ChildSummary]) -> str:
        """Return a value that changes when the run ends, is rated, or a tool starts or ends."""
        ratings_checksum = 0
        if self.ratings:
            ratings_checksum = zlib.crc32(encode_json(sorted(self.ratings.items())).encode())
        finished_count = sum(tool.is_finished for tool in tools.values()) if tools else 0
        return f"{self.ended_at or 'running'} {finished_count}/{len(tools)} {ratings_checksum:x}"


def summarize_root(run: LangSmithRun, thread_key: str) -> RootSummary:
    """Summarize a root run. The metadata key `thread_key`, if set, overrides its thread id."""
    ratings = {
        key: stats.avg
        for key, stats in (run.feedback_stats or {}).items()
        if stats and stats.avg is not None and not key.startswith(FEEDBACK_KEY_PREFIX)
    }
    started_at, ended_at = run.time_range
    return RootSummary(_get_thread_id(run, thread_key), started_at, ended_at, ratings)


def build_trace(
    ref: TraceRef,
    run: LangSmithRun,
    root: RootSummary,
    tools: Mapping[str, ChildSummary],
    children: Sequence[ChildRun],
) -> Trace:
    """Build the trace of the root `run`. `ref` supplies the fields that an unreadable run lacks."""
    steps = [build_step(child) for child in children]
    steps = [step for step in steps if step.kind != "pause" or is_interrupt_error(step.error)]
    steps.sort(key=lambda step: step.started_at)

    is_incomplete = run.unreadable_reason == PAYLOAD_UNAVAILABLE_REASON or any(
        child.run.unreadable_reason == PAYLOAD_UNAVAILABLE_REASON for child in children
    )
    fingerprint = root.compute_fingerprint(tools)
    if is_incomplete:
        fingerprint += INCOMPLETE_FINGERPRINT_SUFFIX

    thread_id = root.thread_id
    read_error = ""
    if run.unreadable_reason:
        # The metadata that contains the thread id may be missing too.
        thread_id = ref.thread_id or root.thread_id
        read_error = f"the run is {run.unreadable_reason}"
    elif root.started_at is None:
        read_error = "the run is missing its start time"

    return Trace(
        id=run.id,
        thread_id=thread_id,
        name=run.name or "",
        started_at=root.started_at or ref.started_at,
        ended_at=root.ended_at,
        inputs=run.inputs,
        outputs=run.outputs,
        error=_get_error_text(run),
        metadata=run.metadata if isinstance(run.metadata, dict) else {},
        tags=[tag for tag in run.tags if isinstance(tag, str)] if type(run.tags) is list else [],
        ratings=root.ratings,
        steps=steps,
        size_bytes=run.size_bytes,
        fingerprint=fingerprint,
        is_incomplete=is_incomplete,
        read_error=read_error,
        stop_reason=_STOP_REASONS_BY_STATUS.get(run.status, ""),
        usage=compute_trace_usage(run, [child.run for child in children]),
    )


def _get_thread_id(run: LangSmithRun, thread_key: str) -> str | None:
    metadata = run.metadata if isinstance(run.metadata, dict) else {}
    configured_value = metadata.get(thread_key) if thread_key else None
    for value in (configured_value, run.thread_id, *map(metadata.get, THREAD_METADATA_KEYS)):
        if value is not None and (thread_id := parse_thread_id(value)):
            return thread_id
    return None


def _get_error_text(run: LangSmithRun) -> str | None:
    if run.error:
        return run.error if isinstance(run.error, str) else encode_json(run.error)
    return "error" if run.status == "ERROR" else None


def build_step(child: ChildRun) -> TraceStep:
    """Convert a child run to a step of its trace."""
    run = child.run
    outputs: Any = run.outputs
    if run.unreadable_reason and child.kind == "tool" and outputs is None:
        outputs = {"output": f"[not read: {run.unreadable_reason}]"}
    return TraceStep(
        child.kind,
        run.name or "",
        child.started_at,
        run.inputs,
        outputs,
        _get_error_text(run),
        _STOP_REASONS_BY_STATUS.get(run.status, ""),
    )
