"""When each step of a topic update is due. The daemon imports this, so it must not load numpy."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import Literal

from monitor.context import AppContext
from monitor.domain.durations import HOUR, MINUTE
from monitor.domain.project import Project
from monitor.storage import projects
from monitor.storage.topics import Topic, list_topics
from monitor.topics import queries
from monitor.topics.models import is_local_model, select_model
from monitor.topics.state import MIN_SESSION_COUNT, SAMPLE_SIZE, TopicState

#: New topics are searched for after this much growth of the sample, or after `_SEARCH_INTERVAL`.
_SEARCH_GROWTH = 0.05
_SEARCH_INTERVAL = HOUR
_MIN_ADDED_COUNT = 5
_DESCRIPTION_INTERVAL = HOUR
_RETRY_INTERVAL = 5 * MINUTE


def plan_fit(
    state: TopicState,
    embedding_count: int,
    now: float,
    *,
    refit: bool = False,
    is_command: bool = False,
) -> Literal["refit", "search"] | None:
    """Return which fit is due: from scratch, a search for new topics, or neither.

    A fit from scratch is due whenever the sample has doubled, so never once it is over half full.
    From then on the daemon searches only hourly, because a search takes seconds of CPU.
    """
    if embedding_count < MIN_SESSION_COUNT:
        return None
    if refit or embedding_count >= 2 * state.fitted_count:
        return "refit"
    has_grown = state.added_count >= _SEARCH_GROWTH * state.searched_count
    has_grown &= is_command or 2 * embedding_count <= SAMPLE_SIZE
    is_outdated = abs(now - state.searched_at) >= _SEARCH_INTERVAL
    is_due = state.added_count >= _MIN_ADDED_COUNT and (has_grown or is_outdated)
    return "search" if is_due else None


def is_description_due(
    state: TopicState, topics: Sequence[Topic], project_changes: int, now: float
) -> bool:
    """Return whether names and summaries should be written, given `Project.changes`."""
    unnamed_ids = list_unnamed_ids(topics)
    if not set(unnamed_ids) <= set(state.unnamed_ids):
        return True
    is_outdated = abs(now - state.described_at) >= _DESCRIPTION_INTERVAL
    return bool(topics) and is_outdated and project_changes != state.described_changes


def list_unnamed_ids(topics: Sequence[Topic]) -> list[int]:
    return [topic.id for topic in topics if topic.name_source == "none"]


def find_due_model(context: AppContext, project: Project) -> str:
    """Return the project's embedding model if an update has work to do, or an empty string."""
    if not select_model(context.settings, project):
        return ""
    with context.db.begin_read() as tx:
        now = context.db.now(tx)
        state = queries.load_state(tx, project.id)
        model = select_model(context.settings, project, state.used_model)
        if state.error:
            return model if abs(now - state.failed_at) >= _RETRY_INTERVAL else ""
        topics = list_topics(tx, project.id)
        changes = projects.get_project(tx, project.id).changes
        is_due = (
            queries.list_unembedded_sessions(tx, project.id, 1, is_hosted=not is_local_model(model))
            or (state.model and state.model != model)
            or (state.fitted_count and state.assignment_hash != hash_topics(topics))
            or is_description_due(state, topics, changes, now)
            or plan_fit(state, queries.count_embeddings(tx, project.id, SAMPLE_SIZE), now)
        )
    return model if is_due else ""


def hash_topics(topics: Sequence[Topic]) -> str:
    """Hash everything on which the assignment of an embedding depends."""
    digest = blake2b(digest_size=8)
    for topic in topics:
        digest.update(repr((topic.id, topic.merged_into, topic.is_retired)).encode())
        digest.update(topic.centroid)
    return digest.hexdigest()
