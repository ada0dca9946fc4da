"""Fitting a project's stored topics to a sample of its embeddings."""

import random
from collections import Counter
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from monitor.domain.project import Project
from monitor.storage import verdicts
from monitor.storage.database import Connection
from monitor.storage.topics import Topic, insert_topic, update_topic
from monitor.topics import queries
from monitor.topics.core.assignment import Prototype, assign_embeddings
from monitor.topics.core.vectors import (
    UNASSIGNED,
    Vectors,
    decode_centroid,
    decode_embeddings,
    encode_centroid,
)
from monitor.topics.state import SAMPLE_SIZE
from monitor.transcripts.requests import extract_request
lazy from monitor.topics.core import fitting

MAX_TOPIC_COUNT = 200
#: The sample is drawn from this many of the latest sessions.
_POPULATION_SIZE = 200_000
#: It always has this many of the latest sessions, and of the latest unassigned ones.
_LATEST_COUNT = 1000
_TRANSCRIPT_BATCH_SIZE = 100

#: The topic to update, or None for a new one, and its region, or None to retire it.
type TopicChange = tuple[int | None, Prototype | None]


class FitSample(NamedTuple):
    """The sessions that a fit reads, oldest first."""

    vectors: Vectors
    requests: list[str]
    topic_ids: list[int | None]


def list_active_topics(topics: Sequence[Topic]) -> list[Topic]:
    """Return the topics that have a region. A merged topic's region now leads to its target."""
    return [topic for topic in topics if topic.centroid and not topic.is_retired]


def get_prototype(topic: Topic) -> Prototype:
    return Prototype(decode_centroid(topic.centroid), topic.min_similarity)


def assign_topics(vectors: Vectors, topics: Sequence[Topic]) -> list[int | None]:
    """Return the topic id of each row of `vectors`, following merges."""
    active = list_active_topics(topics)
    labels = assign_embeddings(vectors, [get_prototype(topic) for topic in active])
    ids = [topic.merged_into or topic.id for topic in active]
    return [None if label == UNASSIGNED else ids[label] for label in labels.tolist()]


def load_sample(tx: Connection, project_id: int) -> FitSample:
    """Return up to SAMPLE_SIZE embedded sessions, among which new topics are well covered."""
    population = queries.list_latest_assignments(tx, project_id, _POPULATION_SIZE)
    all_ids = [session_id for session_id, _ in population]
    unassigned_ids = [session_id for session_id, topic_id in population if topic_id is None]
    random_ids = random.Random(0).sample(all_ids, min(SAMPLE_SIZE, len(all_ids)))
    ids = dict.fromkeys(all_ids[:_LATEST_COUNT] + unassigned_ids[:_LATEST_COUNT] + random_ids)
    rows = queries.list_embeddings(tx, list(ids)[:SAMPLE_SIZE])
    requests = []
    for batch in batched((row.session_id for row in rows), _TRANSCRIPT_BATCH_SIZE, strict=False):
        transcripts = verdicts.load_latest_transcripts(tx, batch)
        requests += [extract_request(transcripts.get(session_id, ())) for session_id in batch]
    vectors = decode_embeddings([row.vector for row in rows])
    return FitSample(vectors, requests, [row.topic_id for row in rows])


def plan_additions(sample: FitSample, topics: Sequence[Topic]) -> list[TopicChange]:
    """Find new topics, and leave the existing ones as they are."""
    existing = [get_prototype(topic) for topic in list_active_topics(topics)]
    added = fitting.find_new_prototypes(sample.vectors, sample.requests, existing)
    return [(None, prototype) for prototype in added[: max(0, MAX_TOPIC_COUNT - len(existing))]]


def plan_refit(sample: FitSample, topics: Sequence[Topic]) -> list[TopicChange]:
    """Fit from scratch. A cluster takes the id of the topic that most of its sessions have."""
    vectors, requests, topic_ids = sample
    fixed_ids = _list_fixed_ids(topics)
    changes: list[TopicChange] = [
        # The model has changed, so the topic's region is rebuilt from its sessions.
        (topic.id, prototype)
        for topic in topics
        if topic.id in fixed_ids
        and not topic.centroid
        and (prototype := fitting.build_prototype(vectors, np.array(topic_ids) == topic.id))
    ]
    prototypes = fitting.fit_prototypes(vectors, requests)[:MAX_TOPIC_COUNT]
    labels = assign_embeddings(vectors, prototypes)
    matches = fitting.match_topics(labels, topic_ids)
    sizes = Counter(labels.tolist())
    fixed_sizes = Counter(labels[[topic_id in fixed_ids for topic_id in topic_ids]].tolist())
    changes += [
        (None if matches.get(label) in fixed_ids else matches.get(label), prototype)
        for label, prototype in enumerate(prototypes)
        if 2 * fixed_sizes[label] < sizes[label]
    ]
    retained_ids = fixed_ids | {topic_id for topic_id, _ in changes}
    return changes + [(topic.id, None) for topic in topics if topic.id not in retained_ids]


def _list_fixed_ids(topics: Sequence[Topic]) -> set[int]:
    """Return the topics that a person has pinned, renamed or merged."""
    return {topic.merged_into for topic in topics if topic.merged_into} | {
        topic.id
        for topic in topics
        if topic.is_pinned or topic.merged_into or topic.name_source == "user"
    }


def save_changes(
    tx: Connection,
    project: Project,
    topics: Sequence[Topic],
    changes: Sequence[TopicChange],
    now: float,
) -> None:
    """Store a plan. `topics` is read under the lock, so an edit during the fit takes precedence."""
    fixed_ids = _list_fixed_ids(topics)
    frozen_ids = {topic.id for topic in topics if topic.id in fixed_ids and topic.centroid}
    for topic_id, prototype in changes:
        if topic_id in frozen_ids:
            continue
        topic_id = topic_id or insert_topic(tx, Topic(0, project.id, "", created_at=now))
        if prototype is None:
            update_topic(tx, topic_id, is_retired=True, centroid=b"")
        else:
            update_topic(
                tx,
                topic_id,
                is_retired=False,
                centroid=encode_centroid(prototype.centroid),
                min_similarity=prototype.min_similarity,
            )
