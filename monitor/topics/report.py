"""The topics of a period, in the order to fix them. It only reads, and never fits."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

from monitor.context import AppContext
from monitor.domain.durations import DAY, HOUR
from monitor.domain.project import Project
from monitor.domain.tally import TOPIC_KEY, UNSET_SEGMENT_VALUE, Tally, count_closed_sessions
from monitor.formatting import format_count
from monitor.stats.metrics import CONTAINMENT
from monitor.stats.rates import TallySummary, summarize_project_tally, summarize_tally
from monitor.storage import rollups
from monitor.storage.database import Connection
from monitor.storage.topics import list_topics
from monitor.topics import queries
from monitor.topics.core import figures
from monitor.topics.models import describe_disabled_topics, is_local_model, select_model
from monitor.topics.report_types import ToolFailures, TopicFigures, TopicReport, TrendPoint
from monitor.topics.state import MIN_SESSION_COUNT

WEEK = 7 * DAY
_EXAMPLE_COUNT = 5
_MAX_TOOL_COUNT = 3
_TREND_STEPS = (HOUR, 6 * HOUR, DAY, WEEK, 4 * WEEK, 52 * WEEK)
_MAX_TREND_POINT_COUNT = 16
_GROWTH_WINDOWS = (DAY, 3 * DAY, WEEK)
_GROWTH_HISTORY_SECONDS = 5 * WEEK


def build_topic_report(
    context: AppContext,
    project: Project,
    since: float = -math.inf,
    until: float = math.inf,
    *,
    include_details: bool = True,
) -> TopicReport:
    """List the topics of the sessions that ended in [since, until).

    The order is by the lower bound of `unresolved_sessions`, and then by size. Without
    `include_details`, trends, failed tools and examples are empty, and no session is scanned.
    """
    with context.db.begin_read() as tx:
        tallies = rollups.load_segment_tallies(tx, project, TOPIC_KEY, since, until, None)
        unassigned = summarize_tally(tallies.pop(UNSET_SEGMENT_VALUE, Counter()), project.signals)
        topics, step = [], DAY
        if tallies and (time_range := queries.find_time_range(tx, project.id, since, until)):
            first, last = time_range
            step = next(
                (step for step in _TREND_STEPS if last - first < step * _MAX_TREND_POINT_COUNT),
                _TREND_STEPS[-1],
            )
            end = max(min(until, context.db.now(tx)), last) if since > -math.inf else last
            # A project that is younger than a week is not extrapolated to one.
            start = since if queries.find_time_range(tx, project.id, -math.inf, since) else first
            seconds = max(end - start, min(WEEK, end - since), 1)
            topics = _list_figures(
                tx, project, tallies, (first, last + 1e-3), step, WEEK / seconds, include_details
            )
        needed_count, notice = _explain_state(context, tx, project, has_topics=bool(topics))
    topics.sort(key=lambda topic: (-(topic.unresolved_sessions.low or 0), -topic.session_count))
    return TopicReport(
        topics=topics,
        unassigned_count=round(unassigned.estimated_session_count),
        needed_count=needed_count,
        notice=notice,
        trend_step_seconds=step,
    )


def has_sessions(context: AppContext, project: Project, since: float, until: float) -> bool:
    """Return whether a counted session ended in [since, until)."""
    with context.db.begin_read() as tx:
        return queries.find_time_range(tx, project.id, since, until) is not None


def _list_figures(
    tx: Connection,
    project: Project,
    tallies: Mapping[str, Tally],
    period: tuple[float, float],
    step: int,
    weekly_factor: float,
    include_details: bool,
) -> list[TopicFigures]:
    failed_tools: dict[int, Counter[str]] = defaultdict(Counter)
    examples: dict[int, list[queries.Example]] = defaultdict(list)
    if include_details:
        failed_tools |= queries.count_failed_tools(tx, project.id, *period)
        examples |= queries.list_examples(tx, project.id, *period, _EXAMPLE_COUNT)
    windows = _load_growth_windows(tx, project, period[1])
    results = []
    for topic in list_topics(tx, project.id):
        tally = tallies.get(str(topic.id), Counter())
        summary = summarize_project_tally(tally, project)
        if not summary.session_count:
            continue
        resolution, containment = summary.metrics["resolution"], summary.metrics[CONTAINMENT]
        unresolved = figures.estimate_unresolved_sessions(tally, resolution)
        growth = figures.classify_growth(windows[str(topic.id)])
        tool_counts = failed_tools[topic.id].most_common(_MAX_TOOL_COUNT)
        results.append(
            TopicFigures(
                id=topic.id,
                name=topic.name,
                public_name=topic.public_name,
                session_count=round(summary.estimated_session_count),
                resolution=resolution,
                containment=containment,
                unresolved_sessions=unresolved,
                unresolved_per_week=figures.scale_estimate(unresolved, weekly_factor),
                handoff_count=summary.costs.handoffs.value,
                handoff_cost_usd=summary.costs.handoff_cost_usd.value,
                failure_reason=_find_failure_reason(summary),
                failed_tools=[ToolFailures(name, count) for name, count in tool_counts],
                is_new=growth == "new",
                is_surging=growth == "surging",
                is_pinned=topic.is_pinned,
                trend=_load_trend(tx, project, topic.id, period, step) if include_details else [],
                summary=topic.summary,
                cited_session_ids=topic.cited_session_ids,
                examples=[example.thread_id for example in examples[topic.id]],
                example_session_ids=[example.session_id for example in examples[topic.id]],
            )
        )
    return results


def _find_failure_reason(summary: TallySummary) -> str | None:
    shares = {
        reason: estimate.value
        for reason, estimate in summary.proportions.get("failure_reason", {}).items()
        if reason != "none" and estimate.value
    }
    return max(shares, key=shares.__getitem__, default=None)


def _load_trend(
    tx: Connection, project: Project, topic_id: int, period: tuple[float, float], step: int
) -> list[TrendPoint]:
    """Return a point for every step of `period`, which is extended to whole hours or days."""
    since, until = period
    grain = DAY if step >= DAY else HOUR
    tallies: dict[int, Tally] = {
        start: Counter() for start in range(int(since // step) * step, math.ceil(until), step)
    }
    segment = TOPIC_KEY, str(topic_id)
    series = rollups.iter_tally_series(
        tx, project.id, grain, since // grain * grain, until, segment
    )
    for start, tally in series:
        tallies[start // step * step].update(tally)
    summaries = {start: summarize_tally(tally, project.signals) for start, tally in tallies.items()}
    return [
        TrendPoint(start, summary.session_count, summary.metrics["resolution"])
        for start, summary in summaries.items()
    ]


def _load_growth_windows(
    tx: Connection, project: Project, until: float
) -> dict[str, list[figures.WindowCounts]]:
    """Return each topic's counts in the windows that end at `until`, by segment value."""

    def count_by_topic(seconds: float) -> Counter[str]:
        since = (until - seconds) // HOUR * HOUR
        tallies = rollups.load_segment_tallies(tx, project, TOPIC_KEY, since, until, None)
        tallies.pop(UNSET_SEGMENT_VALUE, None)
        return Counter({value: count_closed_sessions(tally) for value, tally in tallies.items()})

    history = count_by_topic(_GROWTH_HISTORY_SECONDS)
    windows = defaultdict(list)
    for recent in map(count_by_topic, _GROWTH_WINDOWS):
        earlier = history - recent
        for value, count in recent.items():
            counts = figures.WindowCounts(count, recent.total(), earlier[value], earlier.total())
            windows[value].append(counts)
    return windows


def _explain_state(
    context: AppContext, tx: Connection, project: Project, *, has_topics: bool
) -> tuple[int, str]:
    """Return the report's `needed_count` and `notice`."""
    state = queries.load_state(tx, project.id)
    model = select_model(context.settings, project, state.used_model)
    if not model:
        return 0, describe_disabled_topics(context.settings)
    if state.error:
        return 0, f"Topics are not up to date. {state.error}"
    if has_topics:
        return 0, ""
    if state.fitted_count:
        return 0, "No session in this period has a topic."
    is_hosted = not is_local_model(model)
    pending = queries.list_unembedded_sessions(
        tx, project.id, MIN_SESSION_COUNT, is_hosted=is_hosted
    )
    embedded_count = queries.count_embeddings(tx, project.id, MIN_SESSION_COUNT)
    needed_count = MIN_SESSION_COUNT - embedded_count - len(pending)
    if needed_count <= 0:
        return 0, "Topics have not been fitted yet. The daemon or `monitor topics` fits them."
    notice = f"Topics need {format_count(needed_count, 'more session')} with a request."
    if is_hosted:
        notice += (
            f" {model} gets only the sessions that the judge gets. "
            "MONITOR_EMBEDDING_MODEL=local covers all of them."
        )
    return needed_count, notice
