"""Tallies computed from the sessions table, for ranges and dimensions that have no rollups."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Double,
    Executable,
    Text,
    bindparam,
    case,
    cast,
    func,
    literal,
    select,
)

from monitor.domain.dimensions import Dimension, SessionValues
from monitor.domain.durations import HOUR
from monitor.domain.session import HISTORY_PRIORITY_OFFSET, UNCOUNTED_STATES
from monitor.domain.signals import SignalValue, format_signal_value
from monitor.domain.tally import (
    UNKNOWN_SEGMENT_VALUE,
    UNSET_SEGMENT_VALUE,
    TallyKey,
    build_tally_keys,
    normalize_segment_value,
)
from monitor.domain.usage_tally import USAGE_FIELDS, build_sampling_counts
from monitor.storage.schema import sessions

_TALLY_COLUMNS: tuple[ColumnElement[Any], ...] = (
    sessions.c.state,
    sessions.c.handoff,
    sessions.c.probability,
    sessions.c.judge_version,
    sessions.c.handoff_rules,
    sessions.c.reason,
    (sessions.c.priority >= HISTORY_PRIORITY_OFFSET).label("is_history"),
    cast(sessions.c.signals, Text).label("signals"),
)
_USAGE_KEYS = [key for field in USAGE_FIELDS for key in (field.count_key, field.sum_key)]


class PartialTally(Struct, frozen=True):
    """The counts of some of the sessions that have the same values and ended in one period."""

    period_start: float
    values: SessionValues
    counts: Mapping[TallyKey, int]


def scan_sessions(
    tx: Connection,
    project_id: int,
    dimensions: Sequence[Dimension],
    since: float,
    until: float,
    *,
    is_hourly: bool,
) -> Iterator[PartialTally]:
    """Yield the tallies of the closed sessions that ended in [since, until).

    Each lies within the hour of its `period_start` only if `is_hourly`.
    """
    query = _build_query(tx.dialect.name, tuple(dimensions), is_hourly)
    needs_sampling_counts = any(dimension.kind in ("topic", "signal") for dimension in dimensions)
    for row in tx.execute(query, {"project": project_id, "since": since, "until": until}):
        state, handoff, probability, version, rules, reason, is_history, encoded, *rest = row
        hour, *raw_values, session_count = rest[: -len(_USAGE_KEYS)]
        signals = msgspec.json.decode(encoded) if state == "judged" else None
        tally_keys = build_tally_keys(
            state, handoff, probability, version, signals, rules, reason, bool(is_history)
        )
        counts = dict.fromkeys(tally_keys, session_count)
        if state != "excluded":
            amounts = zip(_USAGE_KEYS, rest[-len(_USAGE_KEYS) :], strict=True)
            counts.update((key, int(amount)) for key, amount in amounts if amount)
        if needs_sampling_counts:
            counts |= build_sampling_counts(counts, state, probability)
        values = tuple(
            _parse_values(dimension, raw_value, signals)
            for dimension, raw_value in zip(dimensions, raw_values, strict=True)
        )
        yield PartialTally(hour * HOUR, values, counts)


@lru_cache(maxsize=64)
def _build_query(dialect: str, dimensions: tuple[Dimension, ...], is_hourly: bool) -> Executable:
    def floor(value: ColumnElement[Any]) -> ColumnElement[int]:
        # SQLite's cast truncates, and it may lack floor(). PostgreSQL's cast rounds to nearest.
        return cast(value if dialect == "sqlite" else func.floor(value), BigInteger)

    group_columns = [
        *_TALLY_COLUMNS,
        (floor(sessions.c.ended_at / HOUR) if is_hourly else literal(0)).label("hour"),
        *(
            _build_value_expression(dimension).label(f"value_{index}")
            for index, dimension in enumerate(dimensions)
        ),
    ]
    amounts = []
    for field in USAGE_FIELDS:
        column = cast(sessions.c[field.name], Double)
        amount = case((column.between(0, field.max_value), floor(column * field.scale + 0.5)))
        amounts.append(amount.label(field.name))
    closed_sessions = (
        select(*group_columns, *amounts)
        .where(sessions.c.project_id == bindparam("project"))
        .where(sessions.c.state.not_in(UNCOUNTED_STATES))
        .where(sessions.c.ended_at >= bindparam("since"), sessions.c.ended_at < bindparam("until"))
        .subquery()
    )
    groups = list(closed_sessions.c)[: len(group_columns)]
    aggregates = [
        aggregate(closed_sessions.c[field.name])
        for field in USAGE_FIELDS
        for aggregate in (func.count, func.sum)
    ]
    return select(*groups, func.count(), *aggregates).group_by(*groups)


def _build_value_expression(dimension: Dimension) -> ColumnElement[Any]:
    match dimension.kind:
        case "metadata":
            return cast(sessions.c.metadata[dimension.name].as_string(), Text)
        case "topic":
            return cast(sessions.c.topic_id, Text)
        case "failed_tool":
            return cast(sessions.c.failed_tools, Text)
        case "signal":
            return literal("")  # `_parse_values` reads it from the decoded signals.


def _parse_values(
    dimension: Dimension, raw_value: str | None, signals: Mapping[str, SignalValue] | None
) -> tuple[str, ...]:
    if dimension.kind == "signal":
        value = (signals or {}).get(dimension.name)
        return (UNSET_SEGMENT_VALUE if value is None else format_signal_value(value),)
    if dimension.kind != "failed_tool":
        return (normalize_segment_value(raw_value),)
    if raw_value is None:
        return (UNKNOWN_SEGMENT_VALUE,)
    tool_names = dict.fromkeys(map(normalize_segment_value, msgspec.json.decode(raw_value)))
    return tuple(tool_names) or (UNSET_SEGMENT_VALUE,)
