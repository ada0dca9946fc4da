"""Assigning traces to threads."""

from monitor.domain.conversation import Trace
from monitor.domain.project_config import ProjectConfig
from monitor.domain.session import normalize_thread_id
from monitor.sources.base import TraceRef


def resolve_thread_id(trace: Trace | TraceRef, config: ProjectConfig) -> str | None:
    """Return the stored id of the trace's thread, or None if it belongs to no thread."""
    if trace.thread_id:
        return normalize_thread_id(trace.thread_id)
    return trace.id if config.unthreaded == "one_turn" else None
