"""The metrics of a period by one or two dimensions."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import replace

from msgspec import Struct

from monitor.context import AppContext
from monitor.domain.dimensions import TOPIC_DIMENSION, CellValues, Dimension
from monitor.domain.errors import MonitorError
from monitor.domain.project import Project
from monitor.domain.tally import (
    OTHER_SEGMENT_VALUE,
    UNKNOWN_SEGMENT_VALUE,
    UNSET_SEGMENT_VALUE,
)
from monitor.reports.dimensions import resolve_dimension
from monitor.reports.segments import describe_missing_segment_key
from monitor.sessions.filters import SessionFilter
from monitor.stats.rates import TallySummary, summarize_project_tally
from monitor.storage import rollups, topics
from monitor.storage.database import Connection

MAX_DIMENSION_COUNT = 2
_RESERVED_VALUES = (UNSET_SEGMENT_VALUE, OTHER_SEGMENT_VALUE, UNKNOWN_SEGMENT_VALUE)


class Cell(Struct, frozen=True):
    """The sessions that have one value of each dimension."""

    values: CellValues
    #: `values` for display, with a unique name in place of a topic's id.
    labels: tuple[str, ...]
    topic_id: int | None
    summary: TallySummary


class Breakdown(Struct, frozen=True):
    """A summary of each non-empty cell, ordered by the size of its values."""

    project: Project
    since: float
    until: float
    #: The dimensions as the user named them.
    names: tuple[str, ...]
    dimensions: tuple[Dimension, ...]
    cells: list[Cell]
    #: By name, for each dimension of which no session has a value.
    hints: dict[str, str]
    #: How to read the cells.
    notes: list[str]

    @property
    def hint(self) -> str:
        """Why the cells are uninformative, or "" if they are not."""
        return " ".join(self.hints.values())


def parse_dimension_names(texts: str | Sequence[str]) -> tuple[str, ...]:
    """Split `texts` at commas. Raises MonitorError if that gives too many names."""
    text = texts if isinstance(texts, str) else ",".join(texts)
    names = tuple(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
    if len(names) > MAX_DIMENSION_COUNT:
        raise MonitorError(
            f"Expected at most {MAX_DIMENSION_COUNT} dimensions, such as topic,release, "
            f"got {len(names)}."
        )
    return names


def build_breakdown(
    context: AppContext,
    project: Project,
    names: str | Sequence[str],
    since: float,
    until: float = math.inf,
) -> Breakdown:
    """Summarize [since, until) by the dimensions `names`. Raises MonitorError if one is invalid."""
    with context.db.begin_read() as tx:
        return load_breakdown(tx, project, names, since, until)


def load_breakdown(
    tx: Connection, project: Project, names: str | Sequence[str], since: float, until: float
) -> Breakdown:
    """Do as `build_breakdown` does, in the transaction `tx`."""
    names = parse_dimension_names(names)
    if not names:
        raise MonitorError("Expected a dimension, such as topic or release, got none.")
    dimensions = tuple(resolve_dimension(tx, project, name, since, until) for name in names)
    if len(set(dimensions)) < len(dimensions):
        raise MonitorError(f"{' and '.join(names)} are the same dimension. Give it once.")
    topic_index = dimensions.index(TOPIC_DIMENSION) if TOPIC_DIMENSION in dimensions else None
    topic_labels = _build_topic_labels(topics.load_topic_names(tx, project.id))
    cells = []
    for values, tally in rollups.load_cell_tallies(tx, project, dimensions, since, until).items():
        labels, topic_id = list(values), None
        if topic_index is not None and values[topic_index] not in _RESERVED_VALUES:
            topic_id = int(values[topic_index])
            labels[topic_index] = topic_labels.get(topic_id) or topics.format_placeholder(topic_id)
        cells.append(Cell(values, tuple(labels), topic_id, summarize_project_tally(tally, project)))
    hints = {}
    for index, (name, dimension) in enumerate(zip(names, dimensions, strict=True)):
        observed_values = dict.fromkeys(cell.values[index] for cell in cells)
        if hint := _describe_missing_values(tx, project, dimension, observed_values):
            hints[name] = hint
    notes = list(_iter_notes(names, dimensions, cells, has_topics=bool(topic_labels)))
    return Breakdown(project, since, until, names, dimensions, cells, hints, notes)


def _build_topic_labels(names_by_id: Mapping[int, str]) -> dict[int, str]:
    """Append the id to each name that is not unique, since labels are also JSON keys."""
    name_counts = Counter([*names_by_id.values(), *_RESERVED_VALUES])
    return {
        topic_id: name if name_counts[name] == 1 else f"{name} (#{topic_id})"
        for topic_id, name in names_by_id.items()
    }


def _describe_missing_values(
    tx: Connection, project: Project, dimension: Dimension, observed_values: Mapping[str, object]
) -> str:
    if dimension.kind == "metadata":
        return describe_missing_segment_key(tx, project, dimension.name, observed_values)
    if dimension.kind == "topic" and observed_values.keys() == {UNSET_SEGMENT_VALUE}:
        return (
            f"No session of {project.name} in this period has a topic. "
            "Run `monitor topics`, which finds them or says what is missing."
        )
    return ""


def _iter_notes(
    names: Sequence[str],
    dimensions: Sequence[Dimension],
    cells: Sequence[Cell],
    *,
    has_topics: bool,
) -> Iterator[str]:
    for name, dimension in zip(names, dimensions, strict=True):
        if dimension.kind == "failed_tool":
            yield "A session counts under each tool that failed in it."
        elif dimension.kind == "signal":
            yield f"Sessions without a verdict have the {name} {UNSET_SEGMENT_VALUE}."
        if has_topics and name == TOPIC_DIMENSION.name and dimension != TOPIC_DIMENSION:
            yield f"This is your own {name}. The discovered topics are {TOPIC_DIMENSION.key}."
    if any(cell.summary.estimated_session_count > cell.summary.session_count for cell in cells):
        yield "Only sampled sessions have a value, so rates and totals are weighted estimates."


def build_cell_filter(breakdown: Breakdown, cell: Cell) -> SessionFilter | None:
    """Return the filter for the sessions of `cell`, or None if no filter expresses it."""
    session_filter = SessionFilter(since=breakdown.since, until=breakdown.until)
    for dimension, value in zip(breakdown.dimensions, cell.values, strict=True):
        if value == OTHER_SEGMENT_VALUE:
            return None
        match dimension.kind:
            case "topic":
                session_filter = replace(session_filter, topic_ids=[cell.topic_id])
            case "failed_tool":
                session_filter = replace(session_filter, failed_tools=[value])
            case "metadata":
                segments = {**session_filter.segments, dimension.name: [value]}
                session_filter = replace(session_filter, segments=segments)
            case "signal":
                try:
                    signal_value = breakdown.project.signals[dimension.name].parse_value(value)
                except ValueError:
                    return None
                signals = {**session_filter.signals, dimension.name: [signal_value]}
                session_filter = replace(session_filter, signals=signals)
    return session_filter
