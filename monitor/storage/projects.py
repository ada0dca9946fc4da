"""Queries on projects: their configuration, watermark, backfill cursor and counters."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import Connection, Row, Text, bindparam, cast, select

from monitor.domain.project import SIGNALS_ADAPTER, Project
from monitor.domain.signals import Signal
from monitor.storage.schema import projects
from monitor.storage.upserts import insert_missing_rows

_SIGNALS_INDEX = Project.__struct_fields__.index("signals")

# The signals are selected as JSON text, which is the key of the `_parse_signals` cache.
_SELECT_PROJECTS = select(
    *(
        cast(projects.c.signals, Text) if name == "signals" else projects.c[name]
        for name in Project.__struct_fields__
    )
)
_SELECT_BY_ID = _SELECT_PROJECTS.where(projects.c.id == bindparam("id"))
_LOCK_BY_ID = _SELECT_BY_ID.with_for_update(key_share=True)


@lru_cache(maxsize=256)
def _parse_signals(text: str) -> frozendict[str, Signal]:
    """Parse the `signals` column. It is cached, because most transactions load a project."""
    return frozendict(SIGNALS_ADAPTER.validate_json(text))


def _build_project(row: Row[*tuple[Any, ...]]) -> Project:
    values = list(row)
    values[_SIGNALS_INDEX] = _parse_signals(values[_SIGNALS_INDEX])
    return Project(*values)


def get_or_create_project(tx: Connection, name: str) -> Project:
    """Lock and return the project `name`, which is created with default values if it is new."""
    row = asdict(Project(0, name))
    row["signals"] = {}  # The JSON column takes a plain dict.
    del row["id"]
    insert_missing_rows(tx, projects, [row])
    project_id = tx.scalars(select(projects.c.id).where(projects.c.name == name)).one()
    return lock_project(tx, project_id)


def lock_project(tx: Connection, project_id: int) -> Project:
    """Lock and return a project. Prefer `Database.lock_project` unless `tx` locks several."""
    return _build_project(tx.execute(_LOCK_BY_ID, {"id": project_id}).one())


def get_project(tx: Connection, project_id: int) -> Project:
    return _build_project(tx.execute(_SELECT_BY_ID, {"id": project_id}).one())


def list_projects(tx: Connection) -> list[Project]:
    """Return all projects, ordered by name."""
    return [_build_project(row) for row in tx.execute(_SELECT_PROJECTS.order_by(projects.c.name))]


def save_configuration(tx: Connection, project: Project) -> None:
    """Store the URL, segments, floors, signals and `daemon_judge` of `project`.

    This increments `changes`. The project must be locked.
    """
    _update_columns(
        tx,
        project.id,
        url=project.url,
        segments=project.segments,
        floors=project.floors,
        handoff_cost_usd=project.handoff_cost_usd,
        signals=SIGNALS_ADAPTER.dump_python(dict(project.signals), mode="json"),
        daemon_judge=project.daemon_judge,
        changes=projects.c.changes + 1,
    )


def start_watermark(tx: Connection, project: Project, live_from: float) -> Project:
    """Start live ingestion at `live_from`, and return the updated project.

    The watermark (`read_until`) is set to `live_from`, even if that moves it back. Call this once,
    while `project.live_from` is None. `project` must be locked.
    """
    read_from = min(live_from, project.read_from or live_from)
    _update_columns(tx, project.id, live_from=live_from, read_from=read_from, read_until=live_from)
    return get_project(tx, project.id)


def advance_watermark(tx: Connection, project: Project, read_until: float) -> None:
    """Record that the source is read up to `read_until`. The watermark never moves back.

    If live ingestion has not started, it starts at `read_until`. `project` must be locked.
    """
    if project.live_from is None:
        start_watermark(tx, project, read_until)
    elif project.read_until is None or read_until > project.read_until:
        _update_columns(tx, project.id, read_until=read_until)


def list_projects_read_beyond(tx: Connection, timestamp: float) -> dict[int, str]:
    """Return the names, by id, of the projects whose watermark is after `timestamp`."""
    query = select(projects.c.id, projects.c.name).where(projects.c.read_until > timestamp)
    return dict(tx.execute(query).all())


def reset_read_range(tx: Connection, project: Project) -> None:
    """Store the watermark and the related times of `project`, even if that moves them back.

    `read_from` is lowered to the start of the new range. The project must be locked.
    """
    range_times = (project.read_from, project.live_from, project.read_until)
    _update_columns(
        tx,
        project.id,
        read_from=min(timestamp for timestamp in range_times if timestamp is not None),
        live_from=project.live_from,
        read_until=project.read_until,
        newest_trace_at=project.newest_trace_at,
        swept_at=project.swept_at,
    )


def record_newest_trace(tx: Connection, project_id: int, started_at: float) -> None:
    """Move `newest_trace_at` forward to `started_at`, never back."""
    newest_trace_at = projects.c.newest_trace_at
    statement = projects.update().where(
        projects.c.id == project_id, newest_trace_at.is_(None) | (newest_trace_at < started_at)
    )
    tx.execute(statement.values(newest_trace_at=started_at))


def record_sweep(tx: Connection, project_id: int, swept_at: float) -> None:
    """Store the time of the last completed sweep for late traces."""
    _update_columns(tx, project_id, swept_at=swept_at)


def start_backfill(
    tx: Connection, project_id: int, *, start: float, cursor: float, config_hash: str
) -> None:
    """Mark a backfill from `start` as in progress and read up to `cursor`.

    `config_hash` identifies the trace settings, which must be unchanged for it to resume.
    """
    _update_columns(
        tx, project_id, backfill_from=start, backfill_cursor=cursor, backfill_rules=config_hash
    )


def advance_backfill_cursor(tx: Connection, project: Project, cursor: float) -> None:
    """Move the backfill cursor forward to `cursor`, never back. `project` must be locked."""
    if project.backfill_cursor is None or cursor > project.backfill_cursor:
        _update_columns(tx, project.id, backfill_cursor=cursor)


def finish_backfill(
    tx: Connection, project: Project, read_range: tuple[float, float] | None
) -> None:
    """Clear the backfill cursor. `project` must be locked.

    If live ingestion has not started, `read_range` becomes the range that has been read, so
    that the first poll continues from its end.
    """
    _update_columns(tx, project.id, backfill_from=None, backfill_cursor=None)
    if read_range and project.live_from is None:
        start, end = read_range
        _update_columns(tx, project.id, read_from=start, read_until=end)


def add_unthreaded_runs(tx: Connection, project_id: int, run_count: int) -> None:
    """Add `run_count`, which may be negative, to the number of runs without a thread id."""
    if run_count:
        _update_columns(tx, project_id, unthreaded=projects.c.unthreaded + run_count)


def set_sampling_probability(tx: Connection, project_id: int, probability: float) -> None:
    """Store the probability, after pacing, with which live sessions were last sampled."""
    _update_columns(tx, project_id, probability=probability)


def record_accepted_drops(
    tx: Connection, project: Project, metrics: Iterable[str], accepted_at: float
) -> None:
    """Record that the current level of `metrics` is the new baseline. `project` must be locked.

    This increments `changes`, which invalidates the cached drop state.
    """
    accepted = dict(project.accepted)
    for metric in metrics:
        accepted[metric] = [*project.accepted.get(metric, []), accepted_at]
    _update_columns(tx, project.id, accepted=accepted, changes=projects.c.changes + 1)


def _update_columns(tx: Connection, project_id: int, **values: object) -> None:
    tx.execute(projects.update().where(projects.c.id == project_id).values(values))
