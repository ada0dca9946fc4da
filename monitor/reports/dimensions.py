"""Resolution of the names that users give to dimensions."""

import math
from contextlib import suppress

from monitor.context import AppContext
from monitor.domain.dimensions import FAILED_TOOL_DIMENSION, TOPIC_DIMENSION, Dimension
from monitor.domain.errors import MonitorError
from monitor.domain.project import Project
from monitor.domain.project_config import validate_metadata_key
from monitor.domain.signals import Choice
from monitor.storage import sessions
from monitor.storage.database import Connection

#: Metadata keys are collected from this many sessions at each end of a period, and the latest.
KEY_SAMPLE_SESSION_COUNT = 500


def resolve_dimension(
    tx: Connection, project: Project, name: str, since: float = -math.inf, until: float = math.inf
) -> Dimension:
    """Return the dimension that `name` denotes. Raises MonitorError if `name` is invalid.

    A metadata key takes precedence over a signal, and both over `topic` and `failed_tool`.
    `Dimension.key` is a name without that ambiguity. An unknown name is a metadata key.
    """
    if name.startswith("@"):
        dimension = Dimension.from_key(name)
        is_unknown_signal = dimension.kind == "signal" and dimension.name not in project.signals
        if dimension.kind == "metadata" or is_unknown_signal:
            raise MonitorError(
                f"{name[:80]!r} is not a dimension of {project.name}; expected @topic, "
                f"@failed_tool, or @signal.NAME with one of {', '.join(project.signals) or 'none'}."
            )
        return dimension
    try:
        metadata_dimension = Dimension("metadata", validate_metadata_key(name))
    except ValueError as error:
        raise MonitorError(str(error)) from None
    signal_dimensions = [Dimension("signal", signal_name) for signal_name in project.signals]
    for dimension in (*signal_dimensions, TOPIC_DIMENSION, FAILED_TOOL_DIMENSION):
        if dimension.name == name:
            is_metadata_key = name in _list_metadata_keys(tx, project, since, until)
            return metadata_dimension if is_metadata_key else dimension
    return metadata_dimension


def list_dimensions(
    context: AppContext, project: Project, since: float = -math.inf, until: float = math.inf
) -> dict[str, Dimension]:
    """Return the dimensions to offer for a period, each by its shortest unambiguous name."""
    with context.db.begin_read() as tx:
        metadata_keys = _list_metadata_keys(tx, project, since, until)
    signal_dimensions = [
        Dimension("signal", name)
        for name, signal in project.signals.items()
        if isinstance(signal, Choice)
    ]
    dimensions = {}
    for dimension in (TOPIC_DIMENSION, *signal_dimensions, FAILED_TOOL_DIMENSION):
        is_shadowed = dimension.name in metadata_keys or (
            dimension.kind != "signal" and dimension.name in project.signals
        )
        dimensions[dimension.key if is_shadowed else dimension.name] = dimension
    for key in (*project.segments, *sorted(metadata_keys)):
        with suppress(ValueError):
            dimensions[validate_metadata_key(key)] = Dimension("metadata", key)
    return dimensions


def _list_metadata_keys(tx: Connection, project: Project, since: float, until: float) -> set[str]:
    limit = KEY_SAMPLE_SESSION_COUNT
    keys = sessions.list_metadata_keys(tx, project.id, limit) | set(project.segments)
    keys |= sessions.list_metadata_keys(tx, project.id, limit, since, until, is_oldest_first=True)
    if until < math.inf:
        keys |= sessions.list_metadata_keys(tx, project.id, limit, since, until)
    return keys
