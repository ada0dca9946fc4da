"""Queries on staged spans, which wait for the rest of their trace. Writers lock the project."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec import Struct
from msgspec.structs import astuple
from sqlalchemy import ColumnElement, Connection, and_, bindparam, exists, func, or_, select

from monitor.domain.durations import DAY, HOUR
from monitor.domain.project_config import ProjectConfig
from monitor.storage.schema import projects, staged_spans, staged_traces
from monitor.storage.upserts import upsert_positional_rows

#: How long a trace stays staged after its last span, so that a late span can still join it.
MIN_STAGING_SECONDS = 2 * HOUR
#: The same for a trace that was never assembled, because no daemon ran for its project.
MAX_PENDING_SECONDS = 7 * DAY


class StagedTrace(Struct, gc=False):
    """The state of one OpenTelemetry trace. The fields are in column order."""

    id: str
    #: The thread id of one of its spans. The turns that are built from them decide their own.
    thread_id: str | None
    #: The earliest start and the latest end of its spans, by the sender's clock.
    started_at: float
    ended_at: float
    #: When its first and its latest new span arrived, by the database's clock.
    first_received_at: float
    received_at: float
    #: When the first span arrived that the stored turns do not include, or None if there is none.
    pending_since: float | None = None
    span_count: int = 0
    size_bytes: int = 0
    #: Its thread was erased, so further spans are discarded even if they have no thread id.
    is_erased: bool = False
    #: One of its spans asks for a sensitive value, or identifies one.
    needs_thread_redaction: bool = False


class StagedSpan(Struct, gc=False):
    """A redacted span or log record. The fields are in column order."""

    trace_id: str
    key: str
    thread_id: str | None
    body: bytes


_traces, _spans = staged_traces.c, staged_spans.c
_SELECT_TRACES = select(*(_traces[name] for name in StagedTrace.__struct_fields__)).where(
    _traces.project_id == bindparam("project")
)
_IN_TRACES = and_(
    _spans.project_id == bindparam("project"), _spans.trace_id.in_(bindparam("ids", expanding=True))
)
_SELECT_SPANS = select(_spans.trace_id, _spans.key, _spans.thread_id, _spans.body).where(_IN_TRACES)
_IS_PENDING = _traces.pending_since.is_not(None)


def get_traces_by_id(
    tx: Connection, project_id: int, ids: Collection[str]
) -> dict[str, StagedTrace]:
    query = _SELECT_TRACES.where(_traces.id.in_(bindparam("ids", expanding=True)))
    rows = tx.execute(query, {"project": project_id, "ids": list(ids)})
    return {row.id: StagedTrace(*row) for row in rows}


def list_thread_traces(
    tx: Connection, project_id: int, thread_ids: Collection[str]
) -> list[StagedTrace]:
    query = _SELECT_TRACES.where(_traces.thread_id.in_(bindparam("threads", expanding=True)))
    rows = tx.execute(query, {"project": project_id, "threads": list(thread_ids)})
    return [StagedTrace(*row) for row in rows]


def list_latest_traces(tx: Connection, project_id: int, limit: int) -> list[StagedTrace]:
    """Return up to `limit` traces, most recently received first."""
    query = _SELECT_TRACES.order_by(_traces.received_at.desc()).limit(limit)
    return [StagedTrace(*row) for row in tx.execute(query, {"project": project_id})]


def list_due_trace_sizes(
    tx: Connection,
    project_id: int,
    *,
    now: float,
    pending_before: float,
    watermark: float,
    late_pending_before: float,
) -> list[tuple[str, int]]:
    """Return the id and `size_bytes` of each trace that has been pending since `pending_before`.

    The session of a trace that ended before `watermark` may close as soon as it is written. Such a
    trace is due only if its thread has received nothing since `pending_before`, or if it has been
    pending since `late_pending_before`. The traces of a thread are adjacent, oldest first.
    """
    sibling = staged_traces.alias("sibling")
    is_thread_active = exists().where(
        sibling.c.project_id == project_id,
        sibling.c.thread_id == _traces.thread_id,
        # The addition keeps SQLite from choosing the index on this column.
        (sibling.c.received_at + 0).between(pending_before, now),
    )
    query = select(_traces.thread_id, _traces.started_at, _traces.id, _traces.size_bytes).where(
        _traces.project_id == project_id,
        _IS_PENDING,
        or_(
            and_(_traces.pending_since <= pending_before, _traces.ended_at >= watermark),
            and_(_traces.received_at <= pending_before, ~is_thread_active),
            _traces.pending_since <= late_pending_before,
            _traces.received_at > now,  # The clock was set back.
        ),
    )
    rows = sorted(tx.execute(query), key=lambda row: (row.thread_id or "", row.started_at))
    return [(row.id, row.size_bytes) for row in rows]


def get_earliest_pending_times(
    tx: Connection, project_id: int, ended_since: float
) -> tuple[float, float] | None:
    """Return the earliest start and end of the pending traces that ended since `ended_since`."""
    query = select(func.min(_traces.started_at), func.min(_traces.ended_at)).where(
        _traces.project_id == project_id, _IS_PENDING, _traces.ended_at >= ended_since
    )
    started_at, ended_at = tx.execute(query).one()
    return None if started_at is None else (started_at, ended_at)


def load_spans(
    tx: Connection, project_id: int, trace_ids: Collection[str]
) -> dict[str, list[StagedSpan]]:
    """Return the spans of each trace, unordered, in a defaultdict."""
    spans_by_trace = defaultdict(list)
    if trace_ids:
        for row in tx.execute(_SELECT_SPANS, {"project": project_id, "ids": list(trace_ids)}):
            spans_by_trace[row.trace_id].append(StagedSpan(*row))
    return spans_by_trace


def list_span_keys(
    tx: Connection, project_id: int, trace_ids: Collection[str]
) -> set[tuple[str, str]]:
    """Return the `(trace_id, key)` of each span of the traces."""
    query = select(_spans.trace_id, _spans.key).where(_IN_TRACES)
    rows = tx.execute(query, {"project": project_id, "ids": list(trace_ids)})
    return {(trace_id, key) for trace_id, key in rows}


def save_traces(tx: Connection, project_id: int, traces: Iterable[StagedTrace]) -> None:
    upsert_positional_rows(tx, staged_traces, [(project_id, *astuple(trace)) for trace in traces])


def save_spans(tx: Connection, project_id: int, spans: Iterable[StagedSpan]) -> None:
    upsert_positional_rows(tx, staged_spans, [(project_id, *astuple(span)) for span in spans])


def set_read_from(tx: Connection, project_id: int, read_from: float) -> None:
    """Store the time from which the project has received traces."""
    tx.execute(projects.update().where(projects.c.id == project_id).values(read_from=read_from))


def erase_thread_spans(tx: Connection, project_id: int, thread_id: str) -> None:
    """Erase each trace that has a span of the thread, or that is the thread (`one_turn`)."""
    query = select(_spans.trace_id).where(
        _spans.project_id == project_id,
        or_(_spans.thread_id == thread_id, _spans.trace_id == thread_id),
    )
    erase_traces(tx, project_id, set(tx.scalars(query)))


def erase_traces(tx: Connection, project_id: int, trace_ids: Collection[str]) -> None:
    """Delete the spans and the thread id of each trace, and set its `is_erased`."""
    if not trace_ids:
        return
    tx.execute(
        staged_spans.delete().where(_IN_TRACES), {"project": project_id, "ids": list(trace_ids)}
    )
    tx.execute(
        staged_traces.update()
        .where(_traces.project_id == project_id, _traces.id.in_(trace_ids))
        .values(thread_id=None, pending_since=None, span_count=0, size_bytes=0, is_erased=True)
    )


def has_staged_traces(tx: Connection, project_id: int) -> bool:
    return bool(tx.scalar(select(exists().where(_traces.project_id == project_id))))


def get_staging_seconds(config: ProjectConfig) -> float:
    """Return how long an assembled trace stays staged after its last span arrived."""
    return max(MIN_STAGING_SECONDS, 2 * config.max_turn)


def delete_expired_traces(
    tx: Connection, project_id: int, config: ProjectConfig, now: float
) -> None:
    """Delete the traces that are past their staging time or the project's `retention`."""
    staging_seconds = get_staging_seconds(config)
    is_old: ColumnElement[bool] = ~_traces.received_at.between(
        now - staging_seconds, now + staging_seconds
    )
    if config.retention is not None:
        is_old |= _traces.ended_at < now - config.retention
    max_pending_seconds = min(MAX_PENDING_SECONDS, config.retention or MAX_PENDING_SECONDS)
    is_expired = and_(
        _traces.project_id == project_id,
        or_(and_(is_old, ~_IS_PENDING), _traces.received_at < now - max_pending_seconds),
    )
    tx.execute(
        staged_spans.delete().where(
            _spans.project_id == project_id,
            _spans.trace_id.in_(select(_traces.id).where(is_expired)),
        )
    )
    tx.execute(staged_traces.delete().where(is_expired))
