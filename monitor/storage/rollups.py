"""Tallies by period, so that the cost of reading a rate is independent of the session count.

Each project has one row per period at three grains (5 minutes, 1 hour, 1 day), for all its
sessions, for each topic, and for each value of each segment key. Each pair of a topic and a segment
value has only daily rows, from which comparisons adjust for topics.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain

import msgspec
from msgspec import Struct
from sqlalchemy import (
    Connection,
    Executable,
    and_,
    bindparam,
    select,
    union_all,
)

from monitor.domain.dimensions import CellValues, Dimension, SessionValues
from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.domain.project import Project
from monitor.domain.session import HISTORY_PRIORITY_OFFSET, Session
from monitor.domain.tally import (
    OVERALL_SEGMENT,
    TOPIC_KEY,
    Segment,
    Tally,
    TallyKey,
)
from monitor.domain.tally import count_closed_sessions as count_closed_sessions
from monitor.domain.usage_tally import build_sampling_counts
from monitor.stats.backlog import Backlog, has_backlog
from monitor.stats.cells import group_cell_tallies
from monitor.storage.schema import projects, rollups, sessions
from monitor.storage.session_scan import PartialTally, scan_sessions
from monitor.storage.upserts import upsert_rows

BUCKET_SECONDS = 5 * MINUTE
GRAIN_SECONDS = (BUCKET_SECONDS, HOUR, DAY)
#: A segment key's most frequent values are reported separately, and the rest as one.
MAX_SEGMENT_VALUES = 20
#: Replaces infinity in time ranges, which are compared with an integer column.
MAX_TIMESTAMP = 10**7 * DAY

#: Joins TOPIC_KEY to a segment key, and a topic to a segment value. No topic id contains it.
_PAIR_SEPARATOR = ","

#: A tally as a plain dict, which is faster than a Counter.
type _Counts = dict[TallyKey, int]


class _TimeRange(Struct, frozen=True):
    start: float
    end: float
    #: The grain whose periods fill the range exactly, or None if its sessions must be scanned.
    grain: int | None


_encode_counts = msgspec.msgpack.Encoder().encode
_decode_counts = msgspec.msgpack.Decoder(dict[TallyKey, int]).decode

_HAS_PROJECT_AND_KEY = and_(
    rollups.c.project_id == bindparam("project"), rollups.c.key == bindparam("key")
)
_SELECT_ROWS = select(rollups.c.grain, rollups.c.start, rollups.c.value, rollups.c.tally).where(
    _HAS_PROJECT_AND_KEY,
    rollups.c.grain.in_(GRAIN_SECONDS),
    rollups.c.start.in_(bindparam("starts", expanding=True)),
    rollups.c.value.in_(bindparam("values", expanding=True)),
)
_SELECT_SERIES = (
    select(rollups.c.start, rollups.c.tally)
    .where(_HAS_PROJECT_AND_KEY)
    .where(rollups.c.grain == bindparam("grain"), rollups.c.value == bindparam("value"))
    .where(rollups.c.start >= bindparam("since"), rollups.c.start < bindparam("until"))
    .order_by(rollups.c.start)
)
_DELETE_ROW = rollups.delete().where(
    *(column == bindparam(column.name) for column in rollups.primary_key)
)
_SELECT_FIRST_BACKLOG_PRIORITY = (
    select(sessions.c.priority)
    .where(sessions.c.project_id == bindparam("project"))
    .where(sessions.c.priority >= HISTORY_PRIORITY_OFFSET, sessions.c.lease.is_(None))
    .where(sessions.c.state == "due", sessions.c.reason == "")
    .order_by(sessions.c.priority)
    .limit(1)
)
_INCREMENT_CHANGES = (
    projects.update()
    .where(projects.c.id == bindparam("project"))
    .values(changes=projects.c.changes + 1)
)


def update_rollups(
    tx: Connection, project: Project, removed: Iterable[Session], added: Iterable[Session]
) -> None:
    """Subtract the `removed` sessions and add the `added` ones. `project` must be locked."""
    changes = []
    for session_group, sign in ((removed, -1), (added, 1)):
        for session in session_group:
            if counts := session.tally_counts:
                changes.append((session, sign, counts))
    if not changes:
        return
    topic_changes = [
        (session, sign, counts | build_sampling_counts(counts, session.state, session.probability))
        for session, sign, counts in changes
    ]
    for keys, grains in _list_groupings(project).items():
        deltas: dict[tuple[int, str], _Counts] = defaultdict(dict)
        for session, sign, counts in topic_changes if TOPIC_KEY in keys else changes:
            start = int(session.ended_at // grains[0]) * grains[0]
            delta = deltas[start, _PAIR_SEPARATOR.join(map(session.get_segment_value, keys))]
            for tally_key, count in counts.items():
                delta[tally_key] = delta.get(tally_key, 0) + sign * count
        if deltas := {row: delta for row, delta in deltas.items() if any(delta.values())}:
            _apply_deltas(tx, project.id, _PAIR_SEPARATOR.join(keys), grains, deltas)
    tx.execute(_INCREMENT_CHANGES, {"project": project.id})


def _list_groupings(project: Project) -> dict[tuple[str, ...], Sequence[int]]:
    """Return the grains, finest first, of each combination of keys that has rollups."""
    groupings: dict[tuple[str, ...], Sequence[int]] = {(): GRAIN_SECONDS}
    groupings |= {(key,): GRAIN_SECONDS for key in (TOPIC_KEY, *project.segments)}
    return groupings | {(TOPIC_KEY, key): (DAY,) for key in project.segments}


def _apply_deltas(
    tx: Connection,
    project_id: int,
    segment_key: str,
    grains: Sequence[int],
    deltas: Mapping[tuple[int, str], _Counts],
) -> None:
    """Add `deltas`, keyed by (period start, segment value), to the rows of each of `grains`."""
    totals: dict[tuple[int, int, str], _Counts] = defaultdict(dict)
    for (start, value), delta in deltas.items():
        for grain in grains:
            _add_counts(totals[grain, start // grain * grain, value], delta)

    parameters = {
        "project": project_id,
        "key": segment_key,
        "starts": list({start for _, start, _ in totals}),
        "values": list({value for _, _, value in totals}),
    }
    for grain, start, value, encoded in tx.execute(_SELECT_ROWS, parameters).all():
        if (grain, start, value) in totals:
            _add_counts(totals[grain, start, value], _decode_counts(encoded))

    updated_rows, empty_rows = [], []
    common_columns = {"project_id": project_id, "key": segment_key}
    for (grain, start, value), total in totals.items():
        row = {**common_columns, "grain": grain, "start": start, "value": value}
        counts = {tally_key: count for tally_key, count in total.items() if count}
        if counts:
            row["sessions"] = count_closed_sessions(counts)
            row["tally"] = _encode_counts(counts)
            updated_rows.append(row)
        else:
            empty_rows.append(row)
    upsert_rows(tx, rollups, updated_rows)
    if empty_rows:
        tx.execute(_DELETE_ROW, empty_rows)


def delete_rollups(tx: Connection, project_id: int) -> None:
    tx.execute(rollups.delete().where(rollups.c.project_id == project_id))


def load_total_tally(
    tx: Connection, project: Project, since: float, until: float = math.inf
) -> Tally:
    """Return the tally of exactly the closed sessions that ended in [since, until)."""
    return load_cell_tallies(tx, project, (), since, until).get((), Counter())


def load_segment_tallies(
    tx: Connection,
    project: Project,
    key: str,
    since: float,
    until: float = math.inf,
    max_value_count: int | None = MAX_SEGMENT_VALUES,
) -> dict[str, Tally]:
    """Return `load_cell_tallies` for the one dimension whose `Dimension.key` is `key`."""
    dimensions = [Dimension.from_key(key)] if key else []
    tallies = load_cell_tallies(tx, project, dimensions, since, until, max_value_count)
    return {values[0] if values else "": tally for values, tally in tallies.items()}


def has_rollups(project: Project, key: str) -> bool:
    """Return whether the segment `key` can be read without a scan of the sessions."""
    return key == TOPIC_KEY or key in project.segments


def load_cell_tallies(
    tx: Connection,
    project: Project,
    dimensions: Sequence[Dimension],
    since: float,
    until: float = math.inf,
    max_value_count: int | None = MAX_SEGMENT_VALUES,
) -> dict[CellValues, Tally]:
    """Return the tally of [since, until) for each combination of values, largest first.

    A dimension's values beyond `max_value_count` are summed under OTHER_SEGMENT_VALUE. Where only
    sampled sessions have a value, hand-offs and usage are weighted like verdicts. Dimensions
    without rollups require a scan of the range's sessions.
    """
    backlog = load_backlog(tx, project.id, since, until)
    keys = [dimension.key for dimension in dimensions]
    stored_keys = tuple(sorted(keys, key=lambda key: key != TOPIC_KEY))
    grains = _list_groupings(project).get(stored_keys, ())
    if backlog:
        grains = [grain for grain in grains if grain <= HOUR]  # Its weights are per hour.
    ranges = list(_split_range(_clamp_timestamp(since), _clamp_timestamp(until), grains))
    scans = (
        scan_sessions(tx, project.id, dimensions, part.start, part.end, is_hourly=bool(backlog))
        for part in ranges
        if not part.grain
    )
    totals: dict[SessionValues, _Counts] = defaultdict(dict)
    for partial in chain(_read_rollup_rows(tx, project.id, stored_keys, keys, ranges), *scans):
        counts = partial.counts
        if backlog:
            counts = backlog.reweight_tally(partial.period_start, counts)
        _add_counts(totals[partial.values], counts)
    return group_cell_tallies(dimensions, totals, max_value_count)


def split_period(since: float, until: float) -> Iterator[_TimeRange]:
    """Return `_split_range` of [since, until) for all grains. The bounds may be infinite."""
    return _split_range(_clamp_timestamp(since), _clamp_timestamp(until), GRAIN_SECONDS)


def _split_range(start: float, end: float, grains: Sequence[int]) -> Iterator[_TimeRange]:
    """Cover [start, end) with the fewest complete periods. The unaligned ends have no grain."""
    if start >= end:
        return
    if not grains:
        yield _TimeRange(start, end, None)
        return
    *finer_grains, grain = grains
    aligned_start, aligned_end = math.ceil(start / grain) * grain, math.floor(end / grain) * grain
    if aligned_start >= aligned_end:
        yield from _split_range(start, end, finer_grains)
        return
    yield from _split_range(start, aligned_start, finer_grains)
    yield _TimeRange(aligned_start, aligned_end, grain)
    yield from _split_range(aligned_end, end, finer_grains)


def _read_rollup_rows(
    tx: Connection,
    project_id: int,
    stored_keys: Sequence[str],
    keys: Sequence[str],
    ranges: Sequence[_TimeRange],
) -> Iterator[PartialTally]:
    """Yield the stored tallies of those `ranges` that have a grain, with values for `keys`."""
    ranges = [time_range for time_range in ranges if time_range.grain]
    if not ranges:
        return
    parameters: dict[str, object] = {
        "project": project_id,
        "key": _PAIR_SEPARATOR.join(stored_keys),
    }
    for index, time_range in enumerate(ranges):
        parameters[f"grain_{index}"] = time_range.grain
        parameters[f"start_{index}"] = int(time_range.start)
        parameters[f"end_{index}"] = int(time_range.end)
    indexes = list(map(stored_keys.index, keys))
    for start, value, encoded in tx.execute(_build_ranges_query(len(ranges)), parameters).all():
        parts = value.split(_PAIR_SEPARATOR, len(keys) - 1)
        values = tuple([(parts[index],) for index in indexes])
        yield PartialTally(start, values, _decode_counts(encoded))


@cache  # Building a query takes longer than executing it.
def _build_ranges_query(range_count: int) -> Executable:
    return union_all(
        *(
            select(rollups.c.start, rollups.c.value, rollups.c.tally).where(
                _HAS_PROJECT_AND_KEY,
                rollups.c.grain == bindparam(f"grain_{index}"),
                rollups.c.start >= bindparam(f"start_{index}"),
                rollups.c.start < bindparam(f"end_{index}"),
            )
            for index in range(range_count)
        )
    )


def iter_tally_series(
    tx: Connection,
    project_id: int,
    grain: int,
    since: float = -math.inf,
    until: float = math.inf,
    segment: Segment = OVERALL_SEGMENT,
) -> Iterator[tuple[int, Tally]]:
    """Yield `(start, tally)` for each non-empty period that starts in [since, until), in order."""
    segment_key, segment_value = segment
    parameters = {
        "project": project_id,
        "key": segment_key,
        "value": segment_value,
        "grain": grain,
        "since": math.ceil(_clamp_timestamp(since)),
        "until": math.ceil(_clamp_timestamp(until)),
    }
    # Streaming takes more round trips, and a daily series is short.
    options = {} if grain == DAY else {"yield_per": 2000}
    with tx.execute(_SELECT_SERIES, parameters, execution_options=options) as rows:
        for start, encoded in rows:
            yield start, Counter(_decode_counts(encoded))


def load_backlog(
    tx: Connection, project_id: int, since: float, until: float = math.inf
) -> Backlog | None:
    """Return the hourly backlog weights for [since, until).

    Returns None if there is no backlog, or if the verdicts so far do not represent it.
    """
    since = _clamp_timestamp(since)
    daily_series = iter_tally_series(tx, project_id, DAY, since // DAY * DAY, until)
    if not any(has_backlog(tally) for _, tally in daily_series):
        return None
    backlog = Backlog(iter_tally_series(tx, project_id, HOUR, since // HOUR * HOUR, until))
    first_priority = tx.scalar(_SELECT_FIRST_BACKLOG_PRIORITY, {"project": project_id})
    queue_position = (first_priority or 0.0) - HISTORY_PRIORITY_OFFSET
    return backlog if backlog.is_random_remainder(queue_position) else None


def load_weighted_series(
    tx: Connection,
    project_id: int,
    step: int,
    since: float,
    until: float,
    segment: Segment = OVERALL_SEGMENT,
) -> dict[int, Tally]:
    """Return the backlog-weighted tally of each non-empty period of `step` seconds, by its start.

    `since` must be a multiple of `step`, and `step` a multiple of BUCKET_SECONDS.
    """
    backlog = load_backlog(tx, project_id, since, until)
    grain = max(grain for grain in GRAIN_SECONDS if step % grain == 0)
    if backlog:
        grain = min(grain, HOUR)
    tallies: dict[int, Tally] = defaultdict(Counter)
    for start, tally in iter_tally_series(tx, project_id, grain, since, until, segment):
        weighted_tally = backlog.reweight_tally(start, tally) if backlog else tally
        tallies[start // step * step].update(weighted_tally)
    return tallies


def _clamp_timestamp(timestamp: float) -> float:
    return min(max(timestamp, -MAX_TIMESTAMP), MAX_TIMESTAMP)


def _add_counts(total: _Counts, counts: Mapping[TallyKey, int]) -> None:
    # Twice as fast as Counter.update.
    for tally_key, count in counts.items():
        total[tally_key] = total.get(tally_key, 0) + count
