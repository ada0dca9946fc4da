"""Recognizing the traces of erased threads, under any thread key or project name."""

from collections.abc import Sequence

from monitor.domain.conversation import Trace
from monitor.domain.project_config import ProjectConfig
from monitor.domain.session import normalize_thread_id
from monitor.ingestion.thread_ids import resolve_thread_id
from monitor.sources.base import TraceRef
from monitor.storage import tombstones
from monitor.storage.database import Connection

#: The metadata keys that hold a thread id when `thread_key` is unset.
_DEFAULT_THREAD_KEYS = ("thread_id", "session_id", "conversation_id")


def find_erased_traces(
    tx: Connection, project_id: int, traces: Sequence[Trace | TraceRef], config: ProjectConfig
) -> set[str]:
    """Return the ids of the `traces` that must not be stored.

    A trace is erased if its own id is, or if any id that its thread has had is.
    """
    if not (traces and tombstones.has_tombstones(tx)):
        return set()
    thread_keys = {*_DEFAULT_THREAD_KEYS, *tombstones.list_thread_keys(tx)}
    aliases = {trace.id: _list_thread_aliases(trace, config, thread_keys) for trace in traces}
    all_aliases = {alias for trace_aliases in aliases.values() for alias in trace_aliases}
    erased_thread_ids = tombstones.find_erased_threads(tx, project_id, all_aliases)
    erased_run_ids = tombstones.find_erased_runs(tx, aliases)
    return erased_run_ids | {
        trace_id for trace_id, trace_aliases in aliases.items() if trace_aliases & erased_thread_ids
    }


def find_moved_threads(
    tx: Connection, project_id: int, refs: Sequence[TraceRef], config: ProjectConfig
) -> set[str]:
    """Return the threads of the erased `refs` that were erased only under another project name.

    Their runs appear in this project, so it was renamed. Their later runs must stay out of it too.
    """
    thread_ids = {thread_id for ref in refs if (thread_id := resolve_thread_id(ref, config))}
    erased_anywhere = tombstones.find_erased_threads(tx, None, thread_ids)
    return erased_anywhere - tombstones.find_erased_threads(tx, project_id, thread_ids)


def _list_thread_aliases(
    trace: Trace | TraceRef, config: ProjectConfig, thread_keys: set[str]
) -> set[str]:
    """Return the trace's thread id, and the ids that it would have under `thread_keys`."""
    thread_id = resolve_thread_id(trace, config)
    aliases = {thread_id} if thread_id else set()
    if isinstance(trace, Trace):
        values = (trace.metadata.get(key) for key in thread_keys)
        aliases |= {normalize_thread_id(str(value)) for value in values if value is not None}
    return aliases
