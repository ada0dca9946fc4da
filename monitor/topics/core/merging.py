"""Merging of clusters that are one request with different details.

An embedding weighs the product or place that a request names about as much as what it asks for, so
clustering divides a frequent request by those details. Distance alone cannot undo that: "add a
user" and "remove a user" are as close as "order a laptop for London" and "order a laptop for Oslo".
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from monitor.topics.core.clustering import center_rows, sum_by_label
from monitor.topics.core.vectors import UNASSIGNED, Labels, Vectors, normalize_rows
from monitor.transcripts.words import get_stem, is_content_word, split_words

#: A request's first content word is its action if it follows one of these. After "my" or "the" it
#: is a subject, which different requests share. Other languages have no action, and are not merged.
_ACTION_MARKERS = frozenset(("to", "i", "you", "me", "please", "a", "an"))
#: The fraction of each cluster's requests that must have a common action, and another common word.
_MIN_COMMON_SHARE = 0.4
#: On a scale from the median similarity of two clusters (0) to identity (1).
_MIN_RELATIVE_SIMILARITY = 0.4
#: A cluster's vocabulary is read from this many of its requests, evenly spaced.
_MAX_REQUEST_COUNT = 100


class _Vocabulary(NamedTuple):
    """The fraction of a cluster's requests that has each stem, as its action or elsewhere."""

    actions: dict[str, float]
    other_words: dict[str, float]


def merge_clusters(vectors: Vectors, requests: Sequence[str], labels: Labels) -> Labels:
    """Give one label to similar clusters whose `requests` have the same action and object."""
    cluster_count = labels.max() + 1
    if cluster_count < 2:
        return labels
    is_assigned = labels != UNASSIGNED
    centroids = normalize_rows(sum_by_label(center_rows(vectors)[is_assigned], labels[is_assigned]))
    similarities = centroids @ centroids.T
    median = np.median(similarities[np.triu_indices(cluster_count, 1)])
    is_linked = np.triu(similarities > median + _MIN_RELATIVE_SIMILARITY * (1 - median), 1)

    @cache
    def get_vocabulary(label: int) -> _Vocabulary:
        indexes = np.flatnonzero(labels == label)
        step = ceil(len(indexes) / _MAX_REQUEST_COUNT)
        return _build_vocabulary([requests[index] for index in indexes[::step].tolist()])

    for first, second in np.argwhere(is_linked):
        is_linked[first, second] = _is_same_request(get_vocabulary(first), get_vocabulary(second))
    groups = connected_components(is_linked, directed=False)[1]
    merged: Labels = np.where(is_assigned, groups[labels], UNASSIGNED)
    return merged


def _build_vocabulary(requests: Sequence[str]) -> _Vocabulary:
    vocabulary = _Vocabulary(defaultdict(float), defaultdict(float))
    for request in requests:
        words = split_words(request.lower())
        if action := _find_action(words):
            vocabulary.actions[action] += 1 / len(requests)
        for stem in set(map(get_stem, filter(is_content_word, words))) - {action}:
            vocabulary.other_words[stem] += 1 / len(requests)
    return vocabulary


def _find_action(words: Sequence[str]) -> str:
    """Return the stem of the action among the lower-case `words`, or an empty string."""
    for previous_word, word in pairwise(["", *words]):
        if is_content_word(word):
            return get_stem(word) if previous_word in _ACTION_MARKERS else ""
    return ""


def _is_same_request(first: _Vocabulary, second: _Vocabulary) -> bool:
    action_shares, word_shares = (
        [min(shares[stem], other_shares[stem]) for stem in shares.keys() & other_shares.keys()]
        for shares, other_shares in zip(first, second, strict=True)
    )
    return min(sum(action_shares), max(word_shares, default=0)) >= _MIN_COMMON_SHARE
