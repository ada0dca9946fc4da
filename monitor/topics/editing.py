"""Renaming, merging and pinning topics."""

from collections.abc import Iterable
from itertools import batched

from msgspec.structs import replace

from monitor.context import AppContext
from monitor.domain.errors import MonitorError, NotFoundError
from monitor.domain.project import Project
from monitor.domain.session import Session
from monitor.storage import sessions
from monitor.storage.database import Connection
from monitor.storage.topics import Topic, list_topics, update_topic
from monitor.topics import queries

MAX_NAME_LENGTH = 80
#: The number of sessions in one transaction, during which the project is locked.
WRITE_BATCH_SIZE = 256


def find_topic_project(context: AppContext, topic_id: int) -> Project:
    """Return the project of a topic. Raises NotFoundError if there is no such topic."""
    all_projects = context.list_projects()
    with context.db.begin_read() as tx:
        for project in all_projects:
            if any(topic.id == topic_id for topic in list_topics(tx, project.id)):
                return project
    raise NotFoundError(f"There is no topic {topic_id}. `monitor topics` lists the ids.")


def list_topic_names(context: AppContext, project: Project) -> dict[int, str]:
    """Return the name of each topic that is not merged, by id."""
    with context.db.begin_read() as tx:
        topics = list_topics(tx, project.id)
    return {topic.id: topic.name for topic in topics if not topic.merged_into}


def rename_topic(context: AppContext, project: Project, topic_id: int, name: str) -> None:
    """Give a topic a name that no update replaces. Prometheus and notifications get that name."""
    name = " ".join(name.split())
    if not (name and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
        raise MonitorError(
            f"A topic name must be 1 to {MAX_NAME_LENGTH} printable characters, "
            f"got {name[:MAX_NAME_LENGTH]!r} (length {len(name)})."
        )
    with context.db.lock_project(project.id) as (tx, _):
        _get_topic(tx, project, topic_id)
        update_topic(tx, topic_id, name=name, name_source="user")


def pin_topic(context: AppContext, project: Project, topic_id: int, is_pinned: bool = True) -> None:
    """Set whether refits leave a topic as it is."""
    with context.db.lock_project(project.id) as (tx, _):
        _get_topic(tx, project, topic_id)
        update_topic(tx, topic_id, is_pinned=is_pinned)


def merge_topics(context: AppContext, project: Project, source_id: int, target_id: int) -> None:
    """Move the present and future sessions of `source_id` to `target_id`."""
    if source_id == target_id:
        raise MonitorError(f"Topic {source_id} cannot be merged into itself. Choose another topic.")
    with context.db.lock_project(project.id) as (tx, _):
        _get_topic(tx, project, source_id)
        _get_topic(tx, project, target_id)
        update_topic(tx, target_id, is_retired=False)
        for topic in list_topics(tx, project.id):
            if source_id in (topic.id, topic.merged_into):
                update_topic(tx, topic.id, merged_into=target_id)
    move_merged_sessions(context, project)


def move_merged_sessions(context: AppContext, project: Project) -> None:
    """Move the sessions of merged topics. An update also calls this, to finish a partial merge."""
    with context.db.begin_read() as tx:
        source_ids = [topic.id for topic in list_topics(tx, project.id) if topic.merged_into]
        if not source_ids:
            return
        session_ids = queries.list_topic_session_ids(tx, project.id, source_ids)
    for batch in batched(session_ids, WRITE_BATCH_SIZE, strict=False):
        with context.db.lock_project(project.id) as (tx, project):
            current = sessions.get_sessions_by_id(tx, batch).values()
            set_session_topics(tx, project, [(session, session.topic_id) for session in current])


def set_session_topics(
    tx: Connection, project: Project, assignments: Iterable[tuple[Session, int | None]]
) -> None:
    """Store each `(session, topic_id)`, following merges. `project` must be locked."""
    final_ids = {topic.id: topic.merged_into or topic.id for topic in list_topics(tx, project.id)}
    changes = [
        (session, replace(session, topic_id=final_id))
        for session, topic_id in assignments
        if (final_id := final_ids[topic_id] if topic_id else None) != session.topic_id
    ]
    sessions.update_sessions(tx, project, changes)


def _get_topic(tx: Connection, project: Project, topic_id: int) -> Topic:
    topic = next((topic for topic in list_topics(tx, project.id) if topic.id == topic_id), None)
    if topic is None:
        raise NotFoundError(f"There is no topic {topic_id} in project {project.name!r}.")
    if topic.merged_into:
        raise MonitorError(f"Topic {topic_id} was merged. Use topic {topic.merged_into} instead.")
    return topic
