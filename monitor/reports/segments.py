"""Summaries of a project's sessions by metadata value."""

import math
from collections.abc import Iterable, Mapping

from monitor.context import AppContext
from monitor.domain.dimensions import FAILED_TOOL_DIMENSION, TOPIC_DIMENSION
from monitor.domain.durations import DAY
from monitor.domain.project import Project
from monitor.domain.tally import UNSET_SEGMENT_VALUE
from monitor.formatting import suggest_name
from monitor.reports.dimensions import KEY_SAMPLE_SESSION_COUNT
from monitor.stats.rates import TallySummary, summarize_project_tally
from monitor.storage import rollups, sessions
from monitor.storage.database import Connection

MAX_LISTED_KEY_COUNT = 20
DIAGNOSIS_PERIOD_SECONDS = 7 * DAY


def summarize_segments(
    tx: Connection, project: Project, key: str, since: float, until: float = math.inf
) -> dict[str, TallySummary]:
    """Summarize the period for each value of the metadata `key`, largest segment first."""
    tallies = rollups.load_segment_tallies(tx, project, key, since, until)
    return {value: summarize_project_tally(tally, project) for value, tally in tallies.items()}


def describe_missing_segment_key(
    tx: Connection, project: Project, key: str, segments: Mapping[str, object]
) -> str:
    """Return a hint if `segments`, by value of `key`, has sessions and none has a value, or ""."""
    if segments.keys() != {UNSET_SEGMENT_VALUE}:
        return ""
    known_keys = sorted(sessions.list_metadata_keys(tx, project.id, KEY_SAMPLE_SESSION_COUNT))
    message = f"No session of {project.name} in this period has the metadata key {key!r}."
    other_names = [TOPIC_DIMENSION.name, FAILED_TOOL_DIMENSION.name, *project.signals]
    resembles_key = key in project.segments or suggest_name(key, known_keys)
    if not resembles_key and (suggestion := suggest_name(key, other_names, cutoff=0.75)):
        return f"{message} Did you mean {suggestion!r}?"
    if not known_keys:
        return f"{message} Its latest sessions have no metadata: add the key to the agent's traces."
    if key in known_keys:
        return f"{message} Sessions of other periods have it."
    if suggestion := suggest_name(key, known_keys):
        message += f" Did you mean {suggestion!r}?"
    return f"{message} Its keys include: {', '.join(known_keys[:MAX_LISTED_KEY_COUNT])}."


def build_segment_hints(
    tx: Connection, project: Project, keys: Iterable[str], since: float, until: float = math.inf
) -> dict[str, str]:
    """Return a hint for each of the configured segment `keys` that no session of the period has."""
    hints = {}
    for key in keys:
        tallies = rollups.load_segment_tallies(tx, project, key, since, until)
        if hint := describe_missing_segment_key(tx, project, key, tallies):
            hints[key] = f"MONITOR_SEGMENTS: {hint}"
    return hints


def diagnose_segment_keys(context: AppContext, project_name: str) -> list[str]:
    """Return a hint for each configured segment key that no session of the last week has."""
    keys = list(context.settings.get_project_config(project_name).segments)
    project = context.find_project(project_name)
    if project is None:
        return []
    with context.db.begin_read() as tx:
        since = context.db.now(tx) - DIAGNOSIS_PERIOD_SECONDS
        return list(build_segment_hints(tx, project, keys, since).values())
