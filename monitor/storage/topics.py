"""Queries on topics, and deletion of what topics derive from a session's text."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, select

from monitor.domain.session import Session
from monitor.storage.schema import embeddings, sessions, topics

#: Who chose a topic's name. A topic with "none" has a placeholder until the next update.
#: "fallback" keeps the keywords, because the model gave no usable name.
type NameSource = Literal["none", "keywords", "fallback", "model", "user"]


class Topic(Struct, frozen=True):
    """A row of the `topics` table. The field names are its column names."""

    #: Unique across projects, and never reused.
    id: int
    project_id: int
    name: str
    name_source: NameSource = "none"
    #: A refit neither moves nor retires a pinned topic.
    is_pinned: bool = False
    #: It gets no new sessions. Sessions whose embedding has expired may still refer to it.
    is_retired: bool = False
    #: The topic that gets this topic's sessions. That topic is never merged itself.
    merged_into: int | None = None
    created_at: float = 0.0
    #: Why its sessions fail, written by the judge's model from `summarized_session_ids`.
    summary: str = ""
    cited_session_ids: list[int] = []
    summarized_session_ids: list[int] = []
    summarized_at: float = 0.0
    #: The normalized mean of its embeddings, as little-endian float32.
    centroid: bytes = b""
    #: The cosine similarity to `centroid` below which a session stays unassigned.
    min_similarity: float = 0.0

    @property
    def public_name(self) -> str:
        """A name for Prometheus and notifications. Keywords are customer text, so not those."""
        return self.name if self.name_source in ("model", "user") else format_placeholder(self.id)


_SELECT_TOPICS = select(*(topics.c[name] for name in Topic.__struct_fields__))


def format_placeholder(topic_id: int) -> str:
    return f"Topic {topic_id}"


def list_topics(tx: Connection, project_id: int) -> list[Topic]:
    """Return all topics of a project in order of id, including merged and retired ones."""
    query = _SELECT_TOPICS.where(topics.c.project_id == project_id).order_by(topics.c.id)
    return [Topic(*row) for row in tx.execute(query)]


def load_topic_names(tx: Connection, project_id: int, *, public: bool = False) -> dict[int, str]:
    """Return the name of each topic by id, or its `public_name` if `public` is true."""
    return {
        topic.id: topic.public_name if public else topic.name
        for topic in list_topics(tx, project_id)
    }


def insert_topic(tx: Connection, topic: Topic) -> int:
    """Insert `topic` with a generated id, and return the id. An empty name gets a placeholder."""
    row = asdict(topic)
    del row["id"]
    topic_id: int = tx.scalars(topics.insert().values(row).returning(topics.c.id)).one()
    if not topic.name:
        update_topic(tx, topic_id, name=format_placeholder(topic_id))
    return topic_id


def update_topic(tx: Connection, topic_id: int, **values: Any) -> None:
    """Set the columns in `values`. The topic's project must be locked."""
    tx.execute(topics.update().where(topics.c.id == topic_id).values(values))


def delete_derived_text(tx: Connection, expired_sessions: Sequence[Session]) -> None:
    """Delete the embeddings of `expired_sessions`, and each summary that was written from one.

    The sessions keep their topics. Their projects must be locked.
    """
    session_ids = {session.id for session in expired_sessions}
    tx.execute(embeddings.delete().where(embeddings.c.session_id.in_(session_ids)))
    for project_id in {session.project_id for session in expired_sessions}:
        for topic in list_topics(tx, project_id):
            if not session_ids.isdisjoint(topic.summarized_session_ids):
                update_topic(
                    tx,
                    topic.id,
                    summary="",
                    cited_session_ids=[],
                    summarized_session_ids=[],
                    summarized_at=0.0,
                )


def erase_derived_text(tx: Connection, erased_sessions: Sequence[Session]) -> None:
    """Do as `delete_derived_text` does, and also reset the keyword names of the sessions' topics.

    The next update chooses the keywords again, and embeds those of the sessions that still exist.
    """
    delete_derived_text(tx, erased_sessions)
    session_ids = [session.id for session in erased_sessions]
    tx.execute(sessions.update().where(sessions.c.id.in_(session_ids)).values(embedded_revision=0))
    topic_ids = select(sessions.c.topic_id).where(sessions.c.id.in_(session_ids))
    query = select(topics.c.id).where(
        topics.c.id.in_(topic_ids), topics.c.name_source.in_(("keywords", "fallback"))
    )
    for topic_id in tx.scalars(query).all():
        update_topic(tx, topic_id, name=format_placeholder(topic_id), name_source="none")
