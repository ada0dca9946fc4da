"""Translation of a `SessionFilter` to SQL conditions and tally keys.

The conditions for hand-off and automated resolution must agree with `build_tally_keys` and
`Session.is_handed_off`. A property test in tests/sessions/test_search.py compares them.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, Text, and_, cast, func, or_, select

from monitor.domain.project import Project
from monitor.domain.session import UNCOUNTED_STATES
from monitor.domain.signals import SignalValue
from monitor.domain.tally import (
    AUTOMATED_MEASURE,
    FAILED_TOOL_KEY,
    HANDOFF_MEASURE,
    JUDGED_HANDOFF_MEASURE,
    MISSED_HANDOFF_MEASURE,
    NO_REQUEST,
    OTHER_SEGMENT_VALUE,
    RESOLVED_VALUES,
    STATE_MEASURE,
    TOPIC_KEY,
    UNKNOWN_SEGMENT_VALUE,
    UNSET_SEGMENT_VALUE,
    Tally,
    normalize_segment_value,
)
from monitor.sessions.filters import SessionFilter
from monitor.storage import rollups
from monitor.storage.schema import sessions

type SqlCondition = ColumnElement[bool]

#: Rollups truncate segment values to this length, and links use the truncated value.
_SEGMENT_VALUE_LENGTH = len(normalize_segment_value("x" * 1000))
_MISSED_HANDOFF = (MISSED_HANDOFF_MEASURE, True)


class TalliedPredicate(Struct, frozen=True):
    """A part of a filter whose matches the rollups count."""

    condition: SqlCondition
    #: The (measure, value) pairs under which a matching session is counted.
    measure_values: set[tuple[str, SignalValue]]
    #: Counts the sessions that are under one of `measure_values` and do not match.
    subtracted_value: tuple[str, SignalValue] | None = None

    def count_matches(self, tally: Tally) -> int:
        match_count = 0
        for (measure, value, _, _), count in tally.items():
            if (measure, value) in self.measure_values:
                match_count += count
            elif (measure, value) == self.subtracted_value:
                match_count -= count
        return match_count


def build_conditions(
    tx: Connection, project: Project, session_filter: SessionFilter
) -> list[SqlCondition]:
    """Return the conditions for all of `session_filter` except its time range and `text`."""
    conditions = [sessions.c.state != "merged"]
    conditions += [predicate.condition for predicate in build_tallied_predicates(session_filter)]
    segments = session_filter.values_by_segment_key
    if segments and "open" not in session_filter.states:
        conditions.append(sessions.c.state != "open")
    for key in segments:
        conditions.append(_build_segment_condition(tx, project, session_filter, key))
    if session_filter.thread:
        conditions.append(sessions.c.thread_id == session_filter.thread)
    return conditions


def build_tallied_predicates(session_filter: SessionFilter) -> list[TalliedPredicate]:
    """Return a predicate for each signal, and for `states`, `handed_off` and `automated`."""
    predicates = []
    for name, values in session_filter.signals.items():
        condition = _build_signal_condition(name, values)
        predicates.append(TalliedPredicate(condition, {(name, value) for value in values}))
    if states := session_filter.states:
        condition = sessions.c.state.in_(states)
        predicates.append(TalliedPredicate(condition, {(STATE_MEASURE, state) for state in states}))
    if session_filter.handed_off is not None:
        predicates.append(_build_handoff_predicate(session_filter.handed_off))
    if session_filter.automated is not None:
        predicates.append(_build_automated_predicate(session_filter.automated))
    return predicates


def _build_handoff_predicate(is_handed_off: bool) -> TalliedPredicate:
    is_counted = sessions.c.state.not_in((*UNCOUNTED_STATES, "excluded"))
    is_judged_handoff = _build_judged_handoff_condition()
    if is_handed_off:
        return TalliedPredicate(
            and_(is_counted, or_(sessions.c.handoff == "yes", is_judged_handoff)),
            {(HANDOFF_MEASURE, "yes"), (JUDGED_HANDOFF_MEASURE, True), _MISSED_HANDOFF},
        )
    is_contained = or_(
        and_(sessions.c.handoff.in_(("no", "exempt")), ~is_judged_handoff),
        and_(sessions.c.handoff == "unknown", _build_signal_condition("handed_off", [False])),
    )
    return TalliedPredicate(
        and_(is_counted, is_contained),
        {(HANDOFF_MEASURE, "no"), (JUDGED_HANDOFF_MEASURE, False)},
        subtracted_value=_MISSED_HANDOFF,
    )


def _build_automated_predicate(is_automated: bool) -> TalliedPredicate:
    has_request = and_(
        sessions.c.state == "judged", _extract_signal_text("resolution").not_in(("", NO_REQUEST))
    )
    is_resolved_without_handoff = and_(
        _build_signal_condition("resolution", RESOLVED_VALUES),
        sessions.c.handoff != "yes",
        ~_build_judged_handoff_condition(),
    )
    outcome = is_resolved_without_handoff if is_automated else ~is_resolved_without_handoff
    return TalliedPredicate(and_(has_request, outcome), {(AUTOMATED_MEASURE, is_automated)})


def _build_judged_handoff_condition() -> SqlCondition:
    """Match the sessions in which only the judge detected a hand-off."""
    return and_(
        sessions.c.handoff.in_(("unknown", "no")), _build_signal_condition("handed_off", [True])
    )


def _build_signal_condition(name: str, values: Sequence[SignalValue]) -> SqlCondition:
    """Match the judged sessions whose signal `name` has one of `values`."""
    texts = []
    for value in values:
        if isinstance(value, bool):
            # SQLite extracts JSON's true as 1, and PostgreSQL as "true".
            texts += [str(int(value)), str(value).lower()]
        else:
            texts.append(str(value))
    return and_(sessions.c.state == "judged", _extract_signal_text(name).in_(texts))


def _extract_signal_text(name: str) -> ColumnElement[Any]:
    return func.coalesce(cast(sessions.c.signals[name].as_string(), Text), "")


def _build_segment_condition(
    tx: Connection, project: Project, session_filter: SessionFilter, key: str
) -> SqlCondition:
    values = session_filter.values_by_segment_key[key]
    if key == FAILED_TOOL_KEY:
        return _build_failed_tool_condition(tx, values)
    column = sessions.c.topic_id if key == TOPIC_KEY else sessions.c.metadata[key].as_string()
    normalized_value = _normalize_value(column)
    if OTHER_SEGMENT_VALUE in values and rollups.has_rollups(project, key):
        # OTHER_SEGMENT_VALUE matches every value that has no separate tally in this time range.
        tallies = rollups.load_segment_tallies(
            tx, project, key, session_filter.since, session_filter.until
        )
        return normalized_value.not_in(tallies.keys() - values)
    return normalized_value.in_(values)


def _normalize_value(value: ColumnElement[Any]) -> ColumnElement[str]:
    """Apply `normalize_segment_value` in SQL."""
    truncated_value = func.substr(cast(value, Text), 1, _SEGMENT_VALUE_LENGTH)
    return func.coalesce(func.nullif(truncated_value, ""), UNSET_SEGMENT_VALUE)


def _build_failed_tool_condition(tx: Connection, tool_names: Sequence[str]) -> SqlCondition:
    column = sessions.c.failed_tools
    unnest = func.json_each if tx.dialect.name == "sqlite" else func.jsonb_array_elements_text
    tools = unnest(column).table_valued("value")
    names = [normalize_segment_value(name) for name in tool_names]
    conditions: list[SqlCondition] = [
        select(tools.c.value).where(_normalize_value(tools.c.value).in_(names)).exists()
    ]
    if UNSET_SEGMENT_VALUE in names:
        conditions.append(cast(column, Text) == "[]")
    if UNKNOWN_SEGMENT_VALUE in names:
        conditions.append(column.is_(None))
    return or_(*conditions)
