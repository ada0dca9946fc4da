"""Recounting of stored sessions after a change of hand-off settings or of the rollup format."""

import math
from collections.abc import Sequence

import structlog
from sqlalchemy import Connection, and_, or_, select

from monitor.domain import handoff
from monitor.domain.conditions import ConditionContext
from monitor.domain.durations import DAY
from monitor.domain.project import Project
from monitor.domain.project_config import ProjectConfig
from monitor.domain.session import UNCOUNTED_STATES, Session
from monitor.domain.tally import HANDOFF_MEASURE, ROLLUP_VERSION
from monitor.storage import rollups, schema, sessions, turns
from monitor.storage.database import Database
from monitor.storage.retention import EXPIRED_TURN
from monitor.transcripts.activity import record_activity, redetect_handoff
from monitor.transcripts.assembly import assemble_transcript, collect_tool_names

#: The number of sessions per transaction.
RECOUNT_BATCH_SIZE = 1000

log = structlog.get_logger()


def upgrade_rollups(db: Database) -> None:
    """Rebuild the rollups of each project that were built with an earlier ROLLUP_VERSION."""
    is_outdated = schema.projects.c.rollup_version < ROLLUP_VERSION
    with db.begin_read() as tx:
        project_ids = tx.scalars(select(schema.projects.c.id).where(is_outdated)).all()
    for project_id in project_ids:
        with db.lock_project(project_id) as (tx, project):
            if project.rollup_version < ROLLUP_VERSION:
                sessions.rebuild_rollups(tx, project)


def recount_handoffs(db: Database, project: Project, config: ProjectConfig) -> None:
    """Apply the hand-off settings in `config` to every closed session, if they have changed.

    Revisions and verdicts are unchanged. An interrupted recount is repeated by the next call.
    """
    config_hash = handoff.compute_handoff_config_hash(config)
    with db.begin_read() as tx:
        if project.handoff_config_hash == config_hash and not _has_other_rules(tx, project, config):
            return
    cursor = (-math.inf, 0)
    changed_count = 0
    while True:
        with db.lock_project(project.id) as (tx, locked_project):
            batch = _list_closed_sessions(tx, project.id, cursor)
            changes = [
                (before, after)
                for before, after in zip(batch, _recount_batch(tx, batch, config), strict=True)
                if before != after
            ]
            sessions.update_sessions(tx, locked_project, changes)
            is_last_batch = len(batch) < RECOUNT_BATCH_SIZE
            statement = schema.projects.update().where(schema.projects.c.id == project.id)
            tx.execute(statement.values(handoff_config_hash=config_hash if is_last_batch else ""))
        changed_count += sum(before.handoff != after.handoff for before, after in changes)
        if is_last_batch:
            break
        cursor = batch[-1].ended_at, batch[-1].id
    if changed_count:
        log.info("handoffs_recounted", project=project.name, sessions=changed_count)


def _has_other_rules(tx: Connection, project: Project, config: ProjectConfig) -> bool:
    """Detect sessions that another process closed with other settings since the last recount."""
    rules_hash = handoff.compute_handoff_rules_hash(config)
    return any(
        key.measure == HANDOFF_MEASURE and key.version != rules_hash
        for _, tally in rollups.iter_tally_series(tx, project.id, DAY)
        for key in tally
    )


def _list_closed_sessions(
    tx: Connection, project_id: int, cursor: tuple[float, int]
) -> list[Session]:
    """Return the next batch after `cursor`, which is the (`ended_at`, `id`) of a session."""
    columns, (ended_at, session_id) = schema.sessions.c, cursor
    query = sessions.SELECT_SESSIONS.where(
        columns.project_id == project_id,
        columns.state.not_in(UNCOUNTED_STATES),
        and_(
            columns.ended_at >= ended_at, or_(columns.ended_at > ended_at, columns.id > session_id)
        ),
    )
    return sessions.fetch_sessions(
        tx, query.order_by(columns.ended_at, columns.id).limit(RECOUNT_BATCH_SIZE)
    )


def _recount_batch(
    tx: Connection, batch: Sequence[Session], config: ProjectConfig
) -> list[Session]:
    """Use each session's stored summary, and its turns only where the summary is not enough."""
    needs_every_turn = any(rule.lower().startswith("metadata") for rule in config.handoff_when)
    turns_by_session = turns.load_session_turns(
        tx, [session for session in batch if needs_every_turn or session.tools is None]
    )
    recounted_sessions = []
    for session in batch:
        stored = turns_by_session.get(session.id)
        if not (stored and stored.turns) or EXPIRED_TURN in stored.turns:
            recounted_sessions.append(redetect_handoff(session, config))
            continue
        tool_names = collect_tool_names(stored.turns, stored.preceding_turns)
        context = ConditionContext(stored.turns, tool_names, session.ratings)
        messages = assemble_transcript(stored.turns, stored.preceding_turns)
        recounted_sessions.append(record_activity(session, context, messages, config))
    return recounted_sessions
