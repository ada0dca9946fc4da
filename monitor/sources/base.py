"""The interface of a trace store that can be listed by time.

A source that pushes its traces does not implement it, and calls `TraceWriter.write_traces`.
"""

from collections.abc import AsyncIterator, Sequence
from typing import Protocol
from uuid import UUID

from msgspec import Struct

from monitor.domain.conversation import Trace
from monitor.domain.durations import DAY, MINUTE
from monitor.domain.errors import MonitorError

#: Appended to the fingerprint of a trace that has `is_incomplete` set. No scan returns such a
#: fingerprint, so the trace is fetched again until it is complete.
INCOMPLETE_FINGERPRINT_SUFFIX = " incomplete"

#: The upper bound on `max_lateness + overlap` of every source: how far before its previous run a
#: sweep may read. Retention, which has no source to ask, uses this bound.
MAX_REREAD_SECONDS = DAY + 5 * MINUTE


class SourceError(MonitorError):
    """A request to the source failed. It is safe to retry."""


class PermanentSourceError(SourceError):
    """A failure that a retry cannot fix, such as an invalid key, endpoint or project name."""


class TraceRef(Struct, frozen=True):
    """A trace without its payload, which is cheap to list repeatedly."""

    id: str
    thread_id: str | None
    started_at: float
    ended_at: float | None
    #: Equal to the fingerprint of the `Trace` that `fetch_traces` would return.
    fingerprint: str = ""


class Feedback(Struct, frozen=True, kw_only=True):
    """The value of one signal, to attach to a thread in its source."""

    id: UUID
    thread_id: str
    #: The signal's name. The writer adds any prefix that its source needs.
    key: str
    score: float | None
    value: str | None
    comment: str


class FeedbackWriter(Protocol):
    """Writes verdicts back to one project in a trace store."""

    async def write_feedback(self, feedback: Feedback) -> None:
        """Create `feedback`, or replace the content of the feedback that has its id.

        Raises `SourceError` on failure.
        """


class Source(Protocol):
    """One project in a trace store. Every method may raise `SourceError`."""

    @property
    def overlap(self) -> float:
        """The usual maximum delay, in seconds, from the start of a trace until a scan lists it.

        Each poll starts this far before the watermark.
        """

    @property
    def max_lateness(self) -> float:
        """The age, in seconds, above which the store rejects a trace. Sweeps cover this range."""

    @property
    def max_history(self) -> float:
        """The time, in seconds, for which the store keeps every trace. It limits a backfill.

        It is valid after `check_access`. Older traces that remain are not a random sample.
        """

    @property
    def feedback_writer(self) -> FeedbackWriter | None:
        """None if the store does not accept feedback."""

    async def check_access(self) -> None:
        """Raise `PermanentSourceError` if the configuration does not allow reading the project."""

    async def get_project_url(self) -> str:
        """Return the URL of the project in the store's UI, or "" if there is none."""

    def scan_traces(self, start: float, end: float) -> AsyncIterator[list[TraceRef]]:
        """Yield every trace that started in [start, end), in batches and in any order."""

    async def fetch_traces(self, refs: Sequence[TraceRef]) -> list[Trace]:
        """Return the current version of each trace, omitting those that have been deleted."""

    async def list_rated_traces(self, since: float, start: float, end: float) -> list[TraceRef]:
        """Return the traces that started in [start, end) and were rated after `since`.

        The refs have no fingerprint, so each counts as changed.
        """

    async def is_first_in_thread(self, trace: Trace) -> bool:
        """Return whether the thread is known to have no earlier trace. This is called rarely."""
