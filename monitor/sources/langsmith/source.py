"""A LangSmith project as a `Source`: each root run is a trace, and its children are the steps."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from itertools import batched, pairwise

from monitor.domain.conversation import Trace
from monitor.domain.durations import DAY, MINUTE
from monitor.sources.base import TraceRef
from monitor.sources.langsmith.client import MAX_RETENTION_SECONDS, LangSmithClient
from monitor.sources.langsmith.feedback import LangSmithFeedbackWriter
from monitor.sources.langsmith.fetcher import USAGE_FIELDS, RunFetcher, RunQuery, TimeWindow
from monitor.sources.langsmith.ratings import RatingIndex
from monitor.sources.langsmith.threads import list_thread_turns
from monitor.sources.langsmith.traces import (
    MAX_CLOCK_SKEW_SECONDS,
    ChildRun,
    ChildSummary,
    RootSummary,
    StepKind,
    build_step,
    build_trace,
    summarize_root,
)
from monitor.transcripts.steps import find_steps_needing_inputs

#: How long after the end of its root a tool may start, as a background hand-off does.
MAX_TOOL_START_DELAY_SECONDS = 300.0
#: The number of roots that a scan buffers before it lists their tools and yields them. It is
#: slightly above the reader's usual window. A window after a period of low traffic is far larger.
MAX_BUFFERED_ROOT_RUNS = 12_000
SCAN_BATCH_SIZE = 1000
#: A fetch lists children over the range of its traces, except for this many of the longest gaps.
MAX_SKIPPED_GAPS = 3
MIN_GAP_SECONDS = 600.0

_TIME_FIELDS = ("ID", "STATUS", "START_TIME", "END_TIME")
_CHILD_FIELDS = (*_TIME_FIELDS, "TRACE_ID")

_ROOT_LIST_QUERY = RunQuery(
    {"is_root": True}, (*_TIME_FIELDS, "THREAD_ID", "METADATA", "FEEDBACK_STATS")
)
_TOOL_LIST_QUERY = RunQuery({"is_root": False, "run_type": "TOOL"}, _CHILD_FIELDS)
_MODEL_LIST_QUERY = RunQuery({"is_root": False, "run_type": "LLM"}, _CHILD_FIELDS)
# The question that a graph node asks through an interrupt appears only in that node's error.
_FAILED_NODE_LIST_QUERY = RunQuery(
    {"is_root": False, "run_type": "CHAIN", "has_error": True}, _CHILD_FIELDS
)

_ROOT_PAYLOAD_QUERY = _ROOT_LIST_QUERY.add_selects(
    "NAME", "INPUTS", "OUTPUTS", "ERROR", "TAGS", *USAGE_FIELDS
)
_TOOL_PAYLOAD_QUERY = RunQuery(
    _TOOL_LIST_QUERY.filters, ("ID", "NAME", "STATUS", "INPUTS", "OUTPUTS", "ERROR")
)
# A model's inputs repeat the history and are most of the bytes, so they are fetched only if needed.
_MODEL_PAYLOAD_QUERY = RunQuery(
    _MODEL_LIST_QUERY.filters, ("ID", "NAME", "OUTPUTS", "PARENT_RUN_IDS", *USAGE_FIELDS)
)
_MODEL_INPUTS_QUERY = RunQuery(_MODEL_LIST_QUERY.filters, ("ID", "INPUTS"))
_FAILED_NODE_PAYLOAD_QUERY = RunQuery(_FAILED_NODE_LIST_QUERY.filters, ("ID", "NAME", "ERROR"))

#: Child runs by trace id, then by run id.
type _ChildrenByTrace = dict[str, dict[str, ChildSummary]]


class LangSmithSource:
    """Implements `Source`. The metadata key `thread_key`, if set, overrides the thread id."""

    overlap = 5.0 * MINUTE
    max_lateness = float(DAY)
    max_history = MAX_RETENTION_SECONDS

    def __init__(self, client: LangSmithClient, project_name: str, thread_key: str = "") -> None:
        self._client = client
        self._project_name = project_name
        self._thread_key = thread_key
        self._fetcher = RunFetcher(client, project_name)
        self._ratings = RatingIndex(client, project_name)
        self.feedback_writer = LangSmithFeedbackWriter(client, project_name)

    async def check_access(self) -> None:
        await self._client.check_access(self._project_name)
        if retention_seconds := await self._client.get_retention_seconds(self._project_name):
            self.max_history = min(retention_seconds, MAX_RETENTION_SECONDS)

    async def get_project_url(self) -> str:
        return await self._client.get_project_url(self._project_name)

    async def scan_traces(self, start: float, end: float) -> AsyncIterator[list[TraceRef]]:
        buffered_roots: dict[str, RootSummary] = {}
        async for page in self._fetcher.iter_run_pages(_ROOT_LIST_QUERY, TimeWindow(start, end)):
            for run in page:
                buffered_roots[run.id] = summarize_root(run, self._thread_key)
            if len(buffered_roots) >= MAX_BUFFERED_ROOT_RUNS:
                for batch in await self._build_ref_batches(buffered_roots, start):
                    yield batch
                buffered_roots = {}
        for batch in await self._build_ref_batches(buffered_roots, start):
            yield batch

    async def fetch_traces(self, refs: Sequence[TraceRef]) -> list[Trace]:
        refs_by_id = {ref.id: ref for ref in refs}
        start_times = {ref.id: ref.started_at for ref in refs}
        runs = await self._fetcher.fetch_runs(_ROOT_PAYLOAD_QUERY, start_times)
        roots = {run_id: summarize_root(run, self._thread_key) for run_id, run in runs.items()}
        await self._add_thread_ratings(roots, should_refresh=False)

        # Fingerprints come from this listing, which precedes the fetch of the tools' payloads. A
        # tool that finishes in between makes the fingerprint stale, so the trace is fetched again.
        tools = await self._list_children(_TOOL_LIST_QUERY, roots, MAX_TOOL_START_DELAY_SECONDS)
        models = await self._list_children(_MODEL_LIST_QUERY, roots, MAX_CLOCK_SKEW_SECONDS)
        nodes = await self._list_children(_FAILED_NODE_LIST_QUERY, roots, MAX_CLOCK_SKEW_SECONDS)

        children: defaultdict[str, list[ChildRun]] = defaultdict(list)
        await self._add_child_runs(children, "pause", _FAILED_NODE_PAYLOAD_QUERY, nodes)
        await self._add_child_runs(children, "model", _MODEL_PAYLOAD_QUERY, models)
        await self._add_child_runs(children, "tool", _TOOL_PAYLOAD_QUERY, tools)
        await self._add_model_inputs(children)
        return [
            build_trace(ref, runs[ref.id], roots[ref.id], tools.get(ref.id, {}), children[ref.id])
            for ref in refs_by_id.values()
            if ref.id in runs
        ]

    async def is_first_in_thread(self, trace: Trace) -> bool:
        # LangSmith does not index the threads that a custom `thread_key` defines.
        if self._thread_key or not trace.thread_id:
            return False
        turns = await list_thread_turns(self._client, self._project_name, trace.thread_id, limit=1)
        return bool(turns) and turns[0].trace_id == trace.id

    async def list_rated_traces(self, since: float, start: float, end: float) -> list[TraceRef]:
        if start >= end or not (run_ids := await self._ratings.list_rated_run_ids(since)):
            return []
        window = TimeWindow(start, end)
        runs = await self._fetcher.fetch_by_ids(_ROOT_LIST_QUERY, window, sorted(run_ids))
        roots = {run.id: summarize_root(run, self._thread_key) for run in runs}
        refs = [
            TraceRef(run_id, root.thread_id, root.started_at or start, root.ended_at)
            for run_id, root in roots.items()
        ]
        return sorted(refs, key=lambda ref: ref.started_at)

    async def _add_thread_ratings(
        self, roots: Mapping[str, RootSummary], *, should_refresh: bool
    ) -> None:
        """Add the ratings of each thread to the root that they belong to."""
        thread_ids = {root.thread_id for root in roots.values() if root.thread_id}
        start_times = [root.started_at for root in roots.values() if root.started_at]
        if not (thread_ids and start_times):
            return
        ratings_by_run = await self._ratings.get_thread_ratings(
            thread_ids, min(start_times), should_refresh=should_refresh
        )
        for run_id in ratings_by_run.keys() & roots.keys():
            roots[run_id].ratings |= ratings_by_run[run_id]

    async def _add_model_inputs(self, children: Mapping[str, list[ChildRun]]) -> None:
        """Fetch the inputs of the model runs that have the results of tools without runs."""
        incomplete_models: dict[str, ChildRun] = {}
        for trace_children in children.values():
            if len(trace_children) > 1 and sum(run.kind == "model" for run in trace_children) > 1:
                trace_children.sort(key=lambda child: child.started_at)
                for index in find_steps_needing_inputs(list(map(build_step, trace_children))):
                    incomplete_models[trace_children[index].run.id] = trace_children[index]
        start_times = {run_id: child.started_at for run_id, child in incomplete_models.items()}
        runs = await self._fetcher.fetch_runs(_MODEL_INPUTS_QUERY, start_times)
        for run_id, run in runs.items():
            model_run = incomplete_models[run_id].run
            model_run.inputs = run.inputs
            model_run.unreadable_reason = model_run.unreadable_reason or run.unreadable_reason

    async def _build_ref_batches(
        self, roots: Mapping[str, RootSummary], default_start: float
    ) -> list[list[TraceRef]]:
        """List the tools of `roots`, which their fingerprints need, and return their refs."""
        await self._add_thread_ratings(roots, should_refresh=True)
        tools = await self._list_children(
            _TOOL_LIST_QUERY, roots, MAX_TOOL_START_DELAY_SECONDS, max_gap_count=0
        )
        refs = [
            TraceRef(
                id=run_id,
                thread_id=root.thread_id,
                started_at=root.started_at or root.ended_at or default_start,
                ended_at=root.ended_at,
                fingerprint=root.compute_fingerprint(tools.get(run_id, {})),
            )
            for run_id, root in roots.items()
        ]
        # A batch that is in time order can be fetched as one window.
        refs.sort(key=lambda ref: ref.started_at)
        return [list(batch) for batch in batched(refs, SCAN_BATCH_SIZE, strict=False)]

    async def _list_children(
        self,
        query: RunQuery,
        roots: Mapping[str, RootSummary],
        max_delay_seconds: float,
        max_gap_count: int = MAX_SKIPPED_GAPS,
    ) -> _ChildrenByTrace:
        """List the runs that match `query` and start in the child window of their root."""
        child_windows: dict[str, TimeWindow] = {}
        for run_id, root in roots.items():
            if window := root.get_child_window(max_delay_seconds):
                child_windows[run_id] = window

        children: _ChildrenByTrace = defaultdict(dict)
        for query_window in compute_covering_windows(child_windows.values(), max_gap_count):
            async for page in self._fetcher.iter_run_pages(query, query_window):
                for run in page:
                    if not run.trace_id or run.trace_id not in child_windows:
                        continue
                    window = child_windows[run.trace_id]
                    started_at, ended_at = run.time_range
                    started_at = started_at or ended_at
                    if started_at and window.start <= started_at < window.end:
                        is_finished = ended_at is not None
                        children[run.trace_id][run.id] = ChildSummary(started_at, is_finished)
        return children

    async def _add_child_runs(
        self,
        children: defaultdict[str, list[ChildRun]],
        kind: StepKind,
        query: RunQuery,
        summaries_by_trace: _ChildrenByTrace,
    ) -> None:
        """Fetch the payloads of the listed runs, and append them to `children` by trace id."""
        start_times = {
            run_id: summary.started_at
            for summaries in summaries_by_trace.values()
            for run_id, summary in summaries.items()
        }
        runs = await self._fetcher.fetch_runs(query, start_times)
        for trace_id, summaries in summaries_by_trace.items():
            for run_id in sorted(summaries):
                if run_id in runs:
                    children[trace_id].append(ChildRun(kind, runs[run_id], start_times[run_id]))


def compute_covering_windows(spans: Iterable[TimeWindow], max_gap_count: int) -> list[TimeWindow]:
    """Return at most `max_gap_count + 1` windows that cover `spans` and skip the longest gaps."""
    merged_spans: list[TimeWindow] = []
    for span in sorted(spans, key=lambda span: span.start):
        if not merged_spans or span.start > merged_spans[-1].end + MIN_GAP_SECONDS:
            merged_spans.append(span)
        elif span.end > merged_spans[-1].end:
            merged_spans[-1] = TimeWindow(merged_spans[-1].start, span.end)
    if not merged_spans:
        return []

    gaps = [TimeWindow(before.end, after.start) for before, after in pairwise(merged_spans)]
    gaps.sort(key=lambda gap: gap.end - gap.start, reverse=True)
    windows = []
    window_start = merged_spans[0].start
    for gap in sorted(gaps[:max_gap_count]):
        windows.append(TimeWindow(window_start, gap.start))
        window_start = gap.end
    windows.append(TimeWindow(window_start, merged_spans[-1].end))
    return windows
