"""Grouping of tallies into the cells of a table with any number of dimensions."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import product

from monitor.domain.dimensions import TOPIC_DIMENSION, CellValues, Dimension, SessionValues
from monitor.domain.tally import (
    OTHER_SEGMENT_VALUE,
    STATE_MEASURE,
    UNSET_SEGMENT_VALUE,
    Tally,
    TallyKey,
    count_closed_sessions,
)
from monitor.domain.usage_tally import weight_sampled_tally
from monitor.stats.metrics import UNSAMPLED

_UNSAMPLED_STATE_KEY = TallyKey(STATE_MEASURE, UNSAMPLED, 1.0, "")

type _Totals = Mapping[SessionValues, Mapping[TallyKey, int]]


def group_cell_tallies(
    dimensions: Sequence[Dimension], totals: _Totals, max_value_count: int | None
) -> dict[CellValues, Tally]:
    """Return the tally of each cell, ordered by the size of its value in each dimension.

    A dimension's values beyond `max_value_count` become OTHER_SEGMENT_VALUE. A session with
    several values is counted once in each of their cells.
    """
    ranks = [_rank_values(totals, index, max_value_count) for index in range(len(dimensions))]
    is_topic_sampled = _is_topic_sampled(dimensions, totals)
    cells: dict[CellValues, Tally] = defaultdict(Counter)
    for session_values, counts in totals.items():
        has_signal_value = any(
            dimension.kind == "signal" and values != (UNSET_SEGMENT_VALUE,)
            for dimension, values in zip(dimensions, session_values, strict=True)
        )
        tally = weight_sampled_tally(counts) if is_topic_sampled or has_signal_value else counts
        retained_values = (
            {value if value in rank else OTHER_SEGMENT_VALUE for value in values}
            for rank, values in zip(ranks, session_values, strict=True)
        )
        for cell_values in product(*retained_values):
            cells[cell_values].update(tally)

    def get_sort_key(cell_values: CellValues) -> list[int]:
        return [rank.get(value, len(rank)) for rank, value in zip(ranks, cell_values, strict=True)]

    return {cell_values: cells[cell_values] for cell_values in sorted(cells, key=get_sort_key)}


def _rank_values(totals: _Totals, index: int, max_value_count: int | None) -> dict[str, int]:
    """Return the rank of each of the most frequent values of the dimension at `index`."""
    session_counts: Counter[str] = Counter()
    for session_values, counts in totals.items():
        session_counts.update(dict.fromkeys(session_values[index], count_closed_sessions(counts)))
    ranked_values = sorted(session_counts, key=lambda value: (-session_counts[value], value))
    return {value: rank for rank, value in enumerate(ranked_values[:max_value_count])}


def _is_topic_sampled(dimensions: Sequence[Dimension], totals: _Totals) -> bool:
    """Return whether only sampled sessions have a topic, as with a hosted embedding model."""
    if TOPIC_DIMENSION not in dimensions:
        return False
    index = dimensions.index(TOPIC_DIMENSION)
    has_topic, unsampled_topics = False, set()
    for session_values, counts in totals.items():
        (topic,) = session_values[index]
        has_topic |= topic != UNSET_SEGMENT_VALUE
        if counts.get(_UNSAMPLED_STATE_KEY):
            unsampled_topics.add(topic)
    return has_topic and unsampled_topics == {UNSET_SEGMENT_VALUE}
