"""What the rollups tell about a filter: its number of matches, and where they can be."""

import math
from collections.abc import Iterator, Sequence

from sqlalchemy import Connection

from monitor.domain.durations import HOUR
from monitor.domain.project import Project
from monitor.domain.tally import OTHER_SEGMENT_VALUE, OVERALL_SEGMENT, Segment
from monitor.sessions.filters import SessionFilter
from monitor.sessions.queries.predicates import TalliedPredicate, build_tallied_predicates
from monitor.storage import rollups

#: Scanning a period with up to this many sessions is faster than reading its finer rollups.
MAX_DIRECT_SCAN_SIZE = 300
_BUCKETS_PER_HOUR = HOUR // rollups.BUCKET_SECONDS

type TimeRange = tuple[float, float]


def count_tallied_matches(
    tx: Connection, project: Project, session_filter: SessionFilter
) -> tuple[int, list[TimeRange]] | None:
    """Count the closed matches in whole rollup periods, and return the ranges that remain.

    Returns None if the rollups do not determine the count.
    """
    predicates = build_tallied_predicates(session_filter)
    segments = _list_rollup_segments(project, session_filter)
    if (
        len(predicates) > 1
        or len(session_filter.values_by_segment_key) > (1 if segments else 0)
        or session_filter.text
        or session_filter.thread
    ):
        return None
    count_matches = predicates[0].count_matches if predicates else rollups.count_closed_sessions
    match_count, remaining_ranges = 0, []
    for part in rollups.split_period(session_filter.since, session_filter.until):
        if not part.grain:
            remaining_ranges.append((part.start, part.end))
            continue
        for segment in segments or [OVERALL_SEGMENT]:
            series = rollups.iter_tally_series(
                tx, project.id, part.grain, part.start, part.end, segment
            )
            match_count += sum(count_matches(tally) for _, tally in series)
    return match_count, remaining_ranges


def iter_candidate_ranges(
    tx: Connection, project: Project, session_filter: SessionFilter, grains: Sequence[int]
) -> Iterator[TimeRange]:
    """Yield disjoint ranges within the filter's period that contain every match, newest first."""
    since, until = session_filter.since, session_filter.until
    predicates = build_tallied_predicates(session_filter)
    segments = _list_rollup_segments(project, session_filter)
    segment = segments[0] if len(segments) == 1 else OVERALL_SEGMENT
    has_tallied_part = bool(predicates) or segment != OVERALL_SEGMENT
    if has_tallied_part and "open" not in session_filter.states and not session_filter.thread:
        for start, end in _iter_rollup_ranges(
            tx, project, predicates, segment, grains, since, until
        ):
            yield max(start, since), min(end, until)
    else:
        yield since, until


def _iter_rollup_ranges(
    tx: Connection,
    project: Project,
    predicates: Sequence[TalliedPredicate],
    segment: Segment,
    grains: Sequence[int],
    since: float,
    until: float,
    parent_start: float = -math.inf,
) -> Iterator[TimeRange]:
    """Yield the periods that overlap [since, until) and may contain a match, newest first.

    This reads the coarsest of `grains`, and recurses into a period if finer ones are likely to
    rule out part of it. `parent_start` is the start of the period that is being subdivided.
    """
    *finer_grains, grain = grains
    first_start = max(parent_start, since - grain)
    series = list(rollups.iter_tally_series(tx, project.id, grain, first_start, until, segment))
    for start, tally in reversed(series):
        session_count = rollups.count_closed_sessions(tally)
        max_match_count = min(
            (predicate.count_matches(tally) for predicate in predicates), default=session_count
        )
        if not max_match_count:
            continue
        # A segment's count does not bound the number of sessions that a scan would examine.
        is_large = session_count > MAX_DIRECT_SCAN_SIZE or segment != OVERALL_SEGMENT
        is_sparse = grain > HOUR or max_match_count < _BUCKETS_PER_HOUR
        end = start + grain
        if finer_grains and is_large and is_sparse:
            yield from _iter_rollup_ranges(
                tx, project, predicates, segment, finer_grains, since, min(end, until), start
            )
        else:
            yield start, end


def _list_rollup_segments(project: Project, session_filter: SessionFilter) -> list[Segment]:
    """Return segments of one key, with rollups, that together contain every match, or none."""
    for key, values in session_filter.values_by_segment_key.items():
        if rollups.has_rollups(project, key) and OTHER_SEGMENT_VALUE not in values:
            return [(key, value) for value in dict.fromkeys(values)]
    return []
