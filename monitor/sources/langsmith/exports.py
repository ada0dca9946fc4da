"""Conversion of exported LangSmith runs to traces, with the same rules as for polled runs.

A run may be in the SDK's upload format, or as version 1 or 2 of the API returns it.
Every file is tested with `is_langsmith_run`, so the modules that import the SDK are lazy.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from monitor.domain.conversation import Trace
from monitor.domain.timestamps import format_iso_timestamp
from monitor.sources.base import TraceRef
lazy from monitor.sources.langsmith.runs import LangSmithRun, parse_feedback_stats
lazy from monitor.sources.langsmith.traces import ChildRun, StepKind, build_trace, summarize_root

_STEP_KINDS_BY_RUN_TYPE: frozendict[str, StepKind] = frozendict(tool="tool", llm="model")
_RUN_ID_LENGTH = 36
_MAX_EPOCH_MILLISECONDS = 1e13
#: Ancestors that are further from a run than this are not followed.
MAX_RUN_DEPTH = 200


def is_langsmith_run(record: Any) -> bool:
    """Return whether the decoded JSON value `record` has the fields of a LangSmith run."""
    return isinstance(record, dict) and "run_type" in record and bool(_get_run_id(record))


def build_traces_from_runs(records: Iterable[dict[str, Any]], thread_key: str = "") -> list[Trace]:
    """Return one trace for each root run in `records`, oldest first.

    Children may be separate records or nested under `child_runs`. Those with no root are omitted.
    A root with no valid start time has `read_error` set, and starts at its end or else at 0.
    """
    records_by_id = {_get_run_id(record): record for record in _flatten_records(records)}
    roots = []
    children_by_root: defaultdict[str, list[ChildRun]] = defaultdict(list)
    for run_id, record in records_by_id.items():
        run = _build_run(run_id, record, _list_ancestor_ids(record, records_by_id))
        if not run.parent_run_ids:
            roots.append(run)
            continue
        kind = _STEP_KINDS_BY_RUN_TYPE.get(str(record["run_type"]).lower(), "pause")
        started_at, ended_at = run.time_range
        root_id = run.trace_id if run.trace_id in records_by_id else run.parent_run_ids[0]
        children_by_root[str(root_id)].append(ChildRun(kind, run, started_at or ended_at or 0))

    traces = []
    for run in roots:
        root = summarize_root(run, thread_key)
        ref = TraceRef(run.id, root.thread_id, root.started_at or root.ended_at or 0, root.ended_at)
        traces.append(build_trace(ref, run, root, {}, children_by_root[run.id]))
    return sorted(traces, key=lambda trace: trace.started_at)


def _get_run_id(record: dict[str, Any]) -> str:
    return str(record.get("id") or record.get("run_id") or "")


def _flatten_records(records: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yield each run of `records`, followed by the runs that are nested in it."""
    for top_record in records:
        stack = [top_record] if is_langsmith_run(top_record) else []
        while stack:
            yield (record := stack.pop())
            if isinstance(children := record.get("child_runs"), list):
                stack += [
                    {**child, "parent_run_id": _get_run_id(record)}
                    for child in reversed(children)
                    if is_langsmith_run(child)
                ]


def _list_ancestor_ids(
    record: dict[str, Any], records_by_id: dict[str, dict[str, Any]]
) -> list[str]:
    """Return the ids of the run's ancestors, starting with its root."""
    if isinstance(ids := record.get("parent_run_ids"), list) and ids:
        return list(map(str, ids))
    if isinstance(order := record.get("dotted_order"), str) and "." in order:
        return [part[-_RUN_ID_LENGTH:] for part in order.split(".")[:-1]]
    ancestor_ids: list[str] = []
    parent_id = record.get("parent_run_id")
    while parent_id and len(ancestor_ids) < MAX_RUN_DEPTH:
        ancestor_ids.append(str(parent_id))
        parent_id = records_by_id.get(str(parent_id), {}).get("parent_run_id")
    trace_id = str(record.get("trace_id") or _get_run_id(record))
    if not ancestor_ids and trace_id != _get_run_id(record) and trace_id in records_by_id:
        return [trace_id]
    return ancestor_ids[::-1]


def _build_run(run_id: str, record: dict[str, Any], ancestor_ids: list[str]) -> LangSmithRun:
    extra = record.get("extra")
    uploaded_metadata = extra.get("metadata") if isinstance(extra, dict) else None
    status = str(record.get("status") or "").upper()
    if not status and (record.get("outputs") is not None or record.get("error")):
        status = "SUCCESS"  # An export may omit the end time.
    return LangSmithRun(
        id=run_id,
        trace_id=str(record.get("trace_id") or ""),
        thread_id=record.get("thread_id"),
        name=str(record.get("name") or ""),
        status=status or None,
        start_time=_convert_time(record.get("start_time")),
        end_time=_convert_time(record.get("end_time")),
        feedback_stats=parse_feedback_stats(record.get("feedback_stats")),
        inputs=record.get("inputs"),
        outputs=record.get("outputs"),
        error=record.get("error"),
        metadata=record.get("metadata") or uploaded_metadata or record.get("custom_metadata"),
        tags=record.get("tags"),
        parent_run_ids=ancestor_ids,
        prompt_tokens=record.get("prompt_tokens"),
        completion_tokens=record.get("completion_tokens"),
        total_cost=record.get("total_cost"),
    )


def _convert_time(value: Any) -> Any:
    """Return `value` as ISO 8601 text if it is in milliseconds, as the JavaScript SDK writes it."""
    if isinstance(value, int | float) and 0 < value < _MAX_EPOCH_MILLISECONDS:
        return format_iso_timestamp(value / 1000)
    return value
