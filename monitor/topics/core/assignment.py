"""Assignment of embeddings to the nearest centroid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from monitor.topics.core.vectors import UNASSIGNED, Labels, Vectors


class Prototype(NamedTuple):
    """The region of a topic: the embeddings with at least `min_similarity` to `centroid`."""

    centroid: Vectors
    min_similarity: float


def assign_embeddings(vectors: Vectors, prototypes: Sequence[Prototype]) -> Labels:
    """Return the index of each row's nearest prototype whose region contains it, or UNASSIGNED."""
    if not prototypes:
        return np.full(len(vectors), UNASSIGNED)
    similarities = vectors @ np.array([prototype.centroid for prototype in prototypes]).T
    is_inside = similarities >= np.array([prototype.min_similarity for prototype in prototypes])
    nearest = np.where(is_inside, similarities, -1).argmax(axis=1)
    labels: Labels = np.where(is_inside.any(axis=1), nearest, UNASSIGNED)
    return labels
