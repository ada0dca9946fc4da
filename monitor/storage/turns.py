"""Queries on turns, from which sessions are derived."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import astuple
from sqlalchemy import Connection, and_, bindparam, func, select

from monitor.domain.conversation import Turn
from monitor.domain.session import Session
from monitor.storage.schema import former_threads, sessions, turns
from monitor.storage.upserts import insert_missing_rows, upsert_positional_rows


class TurnHeader(Struct, frozen=True, order=True):
    """A stored turn without its body. The fields are in column order."""

    id: str
    #: None for a run without a thread id, and empty for a run that `ignore_runs` matches.
    thread_id: str | None
    started_at: float
    #: None while the turn is running.
    ended_at: float | None
    #: Changes when the trace or the settings that parse it change. Its column is `stamp`.
    fingerprint: str


class SessionTurns(Struct, frozen=True):
    """The turns from which a session's transcript is assembled, oldest first."""

    turns: list[Turn]
    #: The thread's last two turns before the session.
    preceding_turns: list[Turn]
    #: When each of `turns` ended, or started if it is still running.
    end_times: list[float]


_TURN_ENCODER = msgspec.msgpack.Encoder()
_TURN_DECODER = msgspec.msgpack.Decoder(Turn)

_IN_PROJECT = turns.c.project_id == bindparam("project")
_IN_THREADS = turns.c.thread_id.in_(bindparam("threads", expanding=True))
#: Takes the parameters that `_build_span_parameters` returns.
_IN_SESSION_SPAN = and_(
    _IN_PROJECT,
    turns.c.thread_id == bindparam("thread"),
    turns.c.started_at.between(bindparam("first_turn_at"), bindparam("last_turn_at")),
)

_SELECT_HEADERS = select(
    turns.c.id, turns.c.thread_id, turns.c.started_at, turns.c.ended_at, turns.c.stamp
).where(_IN_PROJECT)
_SELECT_HEADERS_BY_ID = _SELECT_HEADERS.where(turns.c.id.in_(bindparam("ids", expanding=True)))
_SELECT_HEADERS_BY_THREAD = _SELECT_HEADERS.where(
    _IN_THREADS, turns.c.started_at >= bindparam("since")
)
_SELECT_TURNS_BY_THREAD = _SELECT_HEADERS_BY_THREAD.add_columns(turns.c.body)

_preceding = turns.alias("preceding_turns")
_SECOND_PRECEDING_TURN_START = (
    select(_preceding.c.started_at)
    .where(
        _preceding.c.project_id == sessions.c.project_id,
        _preceding.c.thread_id == sessions.c.thread_id,
        _preceding.c.started_at < sessions.c.started_at,
    )
    .order_by(_preceding.c.started_at.desc())
    .offset(1)
    .limit(1)
    .correlate(sessions)
    .scalar_subquery()
)
_SELECT_SESSION_TURNS = (
    select(sessions.c.id, turns.c.started_at, turns.c.id, turns.c.body, turns.c.ended_at)
    .select_from(sessions)
    # An outer join makes SQLite start from the sessions, regardless of its table statistics.
    .outerjoin(
        turns,
        and_(
            turns.c.project_id == sessions.c.project_id,
            turns.c.thread_id == sessions.c.thread_id,
            turns.c.started_at >= func.coalesce(_SECOND_PRECEDING_TURN_START, -1e18),
            turns.c.started_at <= sessions.c.last_turn_at,
        ),
    )
    .where(sessions.c.id.in_(bindparam("ids", expanding=True)))
)


def get_headers_by_id(
    tx: Connection, project_id: int, ids: Collection[str]
) -> dict[str, TurnHeader]:
    """Return the headers of the turns that exist among `ids`."""
    rows = tx.execute(_SELECT_HEADERS_BY_ID, {"project": project_id, "ids": list(ids)}).all()
    headers = [TurnHeader(*row) for row in rows]
    return {header.id: header for header in headers}


def get_headers_by_thread(
    tx: Connection, project_id: int, thread_ids: Collection[str], since: float
) -> dict[str, list[TurnHeader]]:
    """Return the headers of each thread's turns that started at or after `since`, unordered.

    The result is a defaultdict, so a thread without turns maps to an empty list.
    """
    headers_by_thread = defaultdict(list)
    parameters = {"project": project_id, "threads": list(thread_ids), "since": since}
    for row in tx.execute(_SELECT_HEADERS_BY_THREAD, parameters).all():
        header = TurnHeader(*row)
        assert header.thread_id is not None
        headers_by_thread[header.thread_id].append(header)
    return headers_by_thread


def load_thread_turns(
    tx: Connection, project_id: int, thread_ids: Collection[str], since: float
) -> dict[str, list[tuple[TurnHeader, Turn]]]:
    """Return each thread's turns that started at or after `since`, oldest first.

    The result is a defaultdict, so a thread without turns maps to an empty list.
    """
    turns_by_thread = defaultdict(list)
    parameters = {"project": project_id, "threads": list(thread_ids), "since": since}
    rows = tx.execute(_SELECT_TURNS_BY_THREAD, parameters).all()
    for *values, body in sorted(rows, key=lambda row: (row.started_at, row.id)):
        header = TurnHeader(*values)
        assert header.thread_id is not None
        turns_by_thread[header.thread_id].append((header, _TURN_DECODER.decode(body)))
    return turns_by_thread


def list_running_turns(tx: Connection, project_id: int, since: float) -> list[TurnHeader]:
    """Return the unfinished turns that belong to a thread and started at or after `since`."""
    query = _SELECT_HEADERS.where(turns.c.ended_at.is_(None), turns.c.started_at >= since)
    return [TurnHeader(*row) for row in tx.execute(query, {"project": project_id}) if row.thread_id]


def save_turns(
    tx: Connection, project_id: int, new_turns: Sequence[tuple[TurnHeader, Turn | None]]
) -> None:
    """Insert or replace each `(header, turn)`. `turn` is None for a run that has no thread."""
    rows = [
        (project_id, *astuple(header), None if turn is None else _TURN_ENCODER.encode(turn))
        for header, turn in new_turns
    ]
    upsert_positional_rows(tx, turns, rows)


def load_session_turns(tx: Connection, session_batch: Sequence[Session]) -> dict[int, SessionTurns]:
    """Return the turns of each session in `session_batch`, by session id."""
    start_times = {session.id: session.started_at for session in session_batch}
    turns_by_session = {session_id: SessionTurns([], [], []) for session_id in start_times}
    rows = tx.execute(_SELECT_SESSION_TURNS, {"ids": list(start_times)}).all()
    # The outer join returns one row of nulls for a session without turns.
    turn_rows = [
        (session_id, started_at, turn_id, body, ended_at)
        for session_id, started_at, turn_id, body, ended_at in rows
        if body is not None
    ]
    for session_id, started_at, _, body, ended_at in sorted(turn_rows):
        session_turns, turn = turns_by_session[session_id], _TURN_DECODER.decode(body)
        if started_at < start_times[session_id]:
            session_turns.preceding_turns.append(turn)
        else:
            session_turns.turns.append(turn)
            session_turns.end_times.append(ended_at or started_at)
    return turns_by_session


def delete_thread_turns(tx: Connection, project_id: int, thread_ids: Collection[str]) -> None:
    if thread_ids:
        statement = turns.delete().where(_IN_PROJECT, _IN_THREADS)
        tx.execute(statement, {"project": project_id, "threads": list(thread_ids)})


def delete_session_turns(tx: Connection, session_batch: Sequence[Session]) -> None:
    if session_batch:
        tx.execute(turns.delete().where(_IN_SESSION_SPAN), _build_span_parameters(session_batch))


def overwrite_session_turns(
    tx: Connection, session_batch: Sequence[Session], placeholder: Turn
) -> None:
    """Replace the body of every turn in the sessions with `placeholder`. Headers are unchanged."""
    if session_batch:
        body = _TURN_ENCODER.encode(placeholder)
        statement = turns.update().where(_IN_SESSION_SPAN).values(body=body)
        tx.execute(statement, _build_span_parameters(session_batch))


def _build_span_parameters(session_batch: Sequence[Session]) -> list[dict[str, object]]:
    return [
        {
            "project": session.project_id,
            "thread": session.thread_id,
            "first_turn_at": session.started_at,
            "last_turn_at": session.last_turn_at,
        }
        for session in session_batch
    ]


def save_former_threads(tx: Connection, project_id: int, headers: Sequence[TurnHeader]) -> None:
    """Record the threads of `headers`, whose turns are moving to other threads."""
    rows = [
        {"turn_id": header.id, "project_id": project_id, "thread_id": header.thread_id}
        for header in headers
        if header.thread_id
    ]
    if rows:
        insert_missing_rows(tx, former_threads, rows)


def list_former_threads(
    tx: Connection, project_id: int, turn_ids: Collection[str]
) -> list[tuple[str, str | None]]:
    """Return (turn id, thread id) for each thread that one of `turn_ids` has left."""
    query = select(former_threads.c.turn_id, former_threads.c.thread_id).where(
        former_threads.c.project_id == project_id, former_threads.c.turn_id.in_(list(turn_ids))
    )
    return [(turn_id, thread_id) for turn_id, thread_id in tx.execute(query)]


def list_thread_run_ids(tx: Connection, project_ids: Collection[int], thread_id: str) -> set[str]:
    """Return the ids of the runs that are or were in `thread_id`, in any of `project_ids`.

    A turn from a file is no run: its id is the thread id and an index, which other files reuse.
    """
    turn_ids: set[str] = set()
    for id_column in (turns.c.id, former_threads.c.turn_id):
        columns = id_column.table.c
        query = select(id_column).where(
            columns.project_id.in_(list(project_ids)), columns.thread_id == thread_id
        )
        turn_ids.update(tx.scalars(query))
    return {turn_id for turn_id in turn_ids if not turn_id.startswith(f"{thread_id}/")}


def delete_turns(tx: Connection, project_id: int, turn_ids: Collection[str]) -> None:
    """Delete turns, and the records of their former threads."""
    for id_column in (turns.c.id, former_threads.c.turn_id):
        table = id_column.table
        tx.execute(
            table.delete().where(table.c.project_id == project_id, id_column.in_(list(turn_ids)))
        )
