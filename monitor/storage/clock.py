"""The last time at which a daemon read the clock, and the last forward gap between two readings.

A gap is either downtime or a clock that jumped ahead. Only later evidence distinguishes them.
"""

from msgspec import Struct
from sqlalchemy import Connection, func, select

from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.domain.project import Project
from monitor.storage.schema import installation, sessions

#: A smaller error of the clock is ignored. The overlap of polls covers it.
CLOCK_TOLERANCE_SECONDS = MINUTE
#: A longer time between two readings is a gap.
MIN_GAP_SECONDS = HOUR
#: How long the clock must run after a gap until its time counts as confirmed.
CONFIRMATION_SECONDS = DAY

_SELECT_RECORD = select(
    installation.c.clock_seen_at, installation.c.clock_gap_from, installation.c.clock_gap_until
)


class ClockGap(Struct, frozen=True):
    """The readings before and after a gap."""

    start: float
    end: float

    def is_unconfirmed(self, now: float) -> bool:
        return self.end <= now < self.end + CONFIRMATION_SECONDS

    def is_reversed_by(self, step_seconds: float) -> bool:
        """Return whether a step back of `step_seconds` shows that this gap was a jump ahead."""
        duration = self.end - self.start
        return duration / 2 <= step_seconds <= duration + CLOCK_TOLERANCE_SECONDS


class ClockRecord(Struct, frozen=True):
    #: None if no daemon has run.
    seen_at: float | None
    last_gap: ClockGap | None

    def add_reading(self, now: float) -> ClockRecord:
        """Return the record after a reading of `now`. An unconfirmed gap is not replaced."""
        gap = self.last_gap
        is_gap_pending = gap is not None and gap.is_unconfirmed(now)
        if self.seen_at is not None and now - self.seen_at > MIN_GAP_SECONDS and not is_gap_pending:
            gap = ClockGap(self.seen_at, now)
        return ClockRecord(now, gap)


def load_clock_record(tx: Connection) -> ClockRecord:
    seen_at, gap_from, gap_until = tx.execute(_SELECT_RECORD).one()
    return ClockRecord(seen_at, None if gap_from is None else ClockGap(gap_from, gap_until))


def save_clock_record(tx: Connection, record: ClockRecord) -> None:
    """Store `record`. The caller holds the lock of `spend.lock_spend`."""
    gap = record.last_gap
    tx.execute(
        installation.update().values(
            clock_seen_at=record.seen_at,
            clock_gap_from=gap.start if gap else None,
            clock_gap_until=gap.end if gap else None,
        )
    )


def get_confirmed_time(tx: Connection, project: Project, now: float) -> float:
    """Return the latest time that has certainly been reached, for irreversible actions.

    That is `now`, except within `CONFIRMATION_SECONDS` of a gap. Then it is the reading before
    the gap, or the start of the project's newest trace, which another host's clock recorded.
    """
    gap = load_clock_record(tx).add_reading(now).last_gap
    if gap is None or not gap.is_unconfirmed(now):
        return now
    return min(now, max(gap.start, project.newest_trace_at or gap.start))


def get_latest_session_end(tx: Connection, project_id: int) -> float | None:
    query = select(func.max(sessions.c.ended_at)).where(sessions.c.project_id == project_id)
    latest_end: float | None = tx.scalar(query)
    return latest_end
