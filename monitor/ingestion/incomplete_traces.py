"""Backoff for traces that the source lists but fails to send."""

from collections.abc import Sequence

from msgspec import Struct

from monitor.domain.conversation import Trace
from monitor.domain.durations import HOUR, MINUTE
from monitor.sources.base import MAX_REREAD_SECONDS, TraceRef

#: The delay after each failed fetch. The last one repeats until no sweep lists the trace.
RETRY_DELAYS = (20.0, MINUTE, 2 * MINUTE, 10 * MINUTE, HOUR, 4 * HOUR)


class _FetchFailure(Struct, frozen=True, gc=False):
    failed_at: float
    #: The index in `RETRY_DELAYS`.
    delay_index: int


class IncompleteTraceTracker:
    """The traces whose last fetch was incomplete. After a restart, each is due immediately."""

    def __init__(self) -> None:
        self._failures: dict[str, _FetchFailure] = {}

    def __contains__(self, trace_id: str) -> bool:
        return trace_id in self._failures

    def select_due_refs(self, refs: Sequence[TraceRef], now: float) -> list[TraceRef]:
        """Return the `refs` that are not within a retry delay."""
        return [
            ref
            for ref in refs
            if (failure := self._failures.get(ref.id)) is None
            or not 0 <= now - failure.failed_at < RETRY_DELAYS[failure.delay_index]
        ]

    def record_fetch(self, traces: Sequence[Trace], now: float) -> None:
        """Start the next delay of each incomplete trace, and stop tracking the others."""
        for trace in traces:
            previous = self._failures.pop(trace.id, None)
            if trace.is_incomplete:
                delay_index = previous.delay_index + 1 if previous else 0
                self._failures[trace.id] = _FetchFailure(
                    now, min(delay_index, len(RETRY_DELAYS) - 1)
                )
        # The dict is in order of failure, so the traces that are no longer listed come first.
        while self._failures:
            trace_id, failure = next(iter(self._failures.items()))
            if now - failure.failed_at <= MAX_REREAD_SECONDS:
                break
            del self._failures[trace_id]
