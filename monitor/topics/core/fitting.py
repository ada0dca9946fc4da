"""Fitting topics to a sample of embeddings, so that existing topics keep their identity."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import bdtrc

from monitor.topics.core.assignment import Prototype, assign_embeddings
from monitor.topics.core.clustering import MIN_CLUSTER_SIZE, cluster_embeddings
from monitor.topics.core.merging import merge_clusters
from monitor.topics.core.vectors import UNASSIGNED, Labels, Vectors, normalize_rows

#: A region extends from the median similarity of its members (1) to this point on the way to the
#: median of all other embeddings (0). It is relative, because each model has its own scale.
_REGION_BOUNDARY = 0.4
#: A cluster whose two medians differ by less than this is a collection of unrelated requests.
_MIN_CONTRAST = 0.12
#: A cluster is recent if `_MIN_RECENT_SHARE` of it is in a final part of the sample, of at most
#: `_MAX_RECENT_FRACTION`, and chance would cause that with at most this probability.
_MAX_RECENCY_PROBABILITY = 1e-6
_MIN_RECENT_SHARE = 0.7
_MAX_RECENT_FRACTION = 0.6
_RECENT_REFINEMENT_COUNT = 2
#: A cluster that is this similar to an existing topic is more of that topic.
_SAME_TOPIC_SIMILARITY = 0.92
#: A cluster continues a topic if their common sessions are this fraction of either.
_MIN_OVERLAP = 0.5


def build_prototype(vectors: Vectors, is_member: Labels) -> Prototype | None:
    """Return the region of the rows that `is_member` selects, or None if they are unrelated."""
    members = vectors[is_member]
    if len(members) < 2:
        return None
    total = members.sum(axis=0)
    centroid = normalize_rows(total)
    # Each member is left out of its centroid, so that it is as similar as a later session is.
    inside = float(np.median((members * normalize_rows(total - members)).sum(axis=1)))
    others = (vectors @ centroid)[~is_member]
    outside = float(np.median(others)) if len(others) else 0.0
    if inside - outside < _MIN_CONTRAST * (1 - outside):
        return None
    return Prototype(centroid, outside + _REGION_BOUNDARY * (inside - outside))


def fit_prototypes(vectors: Vectors, requests: Sequence[str]) -> list[Prototype]:
    """Find topics from scratch, largest first. `vectors` are the embeddings of `requests`."""
    return [prototype for prototype, _ in _list_clusters(vectors, requests)]


def find_new_prototypes(
    vectors: Vectors, requests: Sequence[str], existing: Sequence[Prototype]
) -> list[Prototype]:
    """Find the clusters that fit none of `existing`, or that have only just appeared.

    The rows of `vectors` must be in order of time.
    """
    is_unassigned = assign_embeddings(vectors, existing) == UNASSIGNED
    prototypes = list(existing)
    for prototype, is_member in _list_clusters(vectors, requests):
        is_distant = is_unassigned[is_member].mean() > 0.5
        candidate = prototype if is_distant else _fit_recent_rows(vectors, is_member, prototypes)
        if candidate and not _is_covered(candidate, prototypes):
            prototypes.append(candidate)
    return prototypes[len(existing) :]


def match_topics(labels: Labels, topic_ids: Sequence[int | None]) -> dict[int, int]:
    """Return the topic id that each cluster continues, given both for each session of a sample."""
    ids, columns = np.unique([topic_id or 0 for topic_id in topic_ids], return_inverse=True)
    overlaps = np.zeros((labels.max() + 2, len(ids)))  # The last row is UNASSIGNED.
    np.add.at(overlaps, (labels, columns), 1)
    overlaps[:, ids == 0] = 0
    smaller_sizes = np.minimum.outer(overlaps.sum(axis=1), overlaps.sum(axis=0))
    overlaps[overlaps < _MIN_OVERLAP * smaller_sizes] = 0
    pairs = zip(*linear_sum_assignment(overlaps[:-1], maximize=True), strict=True)
    return {int(label): int(ids[column]) for label, column in pairs if overlaps[label, column]}


def _list_clusters(vectors: Vectors, requests: Sequence[str]) -> list[tuple[Prototype, Labels]]:
    """Return each coherent cluster's prototype and the mask of its rows, largest first."""
    labels = merge_clusters(vectors, requests, cluster_embeddings(vectors))
    masks = sorted((labels == label for label in range(labels.max() + 1)), key=np.sum, reverse=True)
    return [(prototype, mask) for mask in masks if (prototype := build_prototype(vectors, mask))]


def _is_covered(prototype: Prototype, existing: Sequence[Prototype]) -> bool:
    """Return whether one of `existing` is the same topic as `prototype`."""
    return any(other.centroid @ prototype.centroid >= _SAME_TOPIC_SIMILARITY for other in existing)


def _fit_recent_rows(
    vectors: Vectors, is_member: Labels, existing: Sequence[Prototype]
) -> Prototype | None:
    """Return a region for the recent rows of a cluster, unless it would take many older rows.

    A new kind of request is often close to an existing topic, and shares a cluster with part of it.
    """
    start_index = _find_recent_start(is_member, min_share=0)
    if start_index is None:
        return None
    is_recent = np.arange(len(vectors)) >= start_index
    for _ in range(_RECENT_REFINEMENT_COUNT):
        prototype = build_prototype(vectors, is_member & is_recent)
        if prototype is None:
            return None
        is_member = assign_embeddings(vectors, [*existing, prototype]) == len(existing)
    return None if _find_recent_start(is_member, _MIN_RECENT_SHARE) is None else prototype


def _find_recent_start(is_member: Labels, min_share: float) -> int | None:
    """Return the row from which members are most improbably frequent, or None if there is none.

    At least `min_share` of the members must be in that row or a later one.
    """
    indexes = np.flatnonzero(is_member)
    counts = np.arange(len(indexes), 0, -1)
    fractions = 1 - indexes / len(is_member)
    probabilities = bdtrc(counts - 1, len(indexes), fractions)
    is_recent = (
        (counts >= max(MIN_CLUSTER_SIZE, min_share * len(indexes)))
        & (fractions <= _MAX_RECENT_FRACTION)
        & (probabilities <= _MAX_RECENCY_PROBABILITY)
    )
    return int(indexes[is_recent][probabilities[is_recent].argmin()]) if is_recent.any() else None
