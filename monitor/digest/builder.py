"""Loading of a digest's figures."""

from collections.abc import Sequence

from monitor.calibration.corrector import Corrector
from monitor.comparisons.comparison import EmptySideError, SegmentComparison, compare_segments
from monitor.comparisons.selectors import Selector
from monitor.context import AppContext
from monitor.digest import queries
from monitor.digest.model import Digest
from monitor.digest.releases import select_release_key, select_release_pairs
from monitor.domain.durations import DAY
from monitor.domain.project import Project
from monitor.domain.tally import normalize_segment_value
from monitor.incidents.service import list_current_incidents
from monitor.reports.dimensions import KEY_SAMPLE_SESSION_COUNT
from monitor.stats.estimates import Estimate
from monitor.stats.rates import summarize_project_tally
from monitor.storage import rollups, sessions
from monitor.topics.report import build_topic_report

WEEK = 7.0 * DAY


def build_digest(
    context: AppContext, project: Project, until: float, period_seconds: float = WEEK
) -> Digest:
    """Build the digest of the `period_seconds` before `until`. It calls no model."""
    since = until - period_seconds
    previous_since = since - period_seconds
    with context.db.begin_read() as tx:
        tally = rollups.load_total_tally(tx, project, since, until)
        corrector = Corrector(tx, project, context.db.now(tx), since, until)
        correction = corrector.correct_period(since, tally).get("resolution")
        judge_cost_usd = queries.sum_judge_cost(tx, project.id, since, until)
        metadata_keys = sessions.list_metadata_keys(tx, project.id, KEY_SAMPLE_SESSION_COUNT)
        release_pairs = []
        if release_key := select_release_key(project.segments, metadata_keys):
            release_pairs = select_release_pairs(
                queries.list_value_usage(tx, project.id, release_key, previous_since, since, until)
            )

    def select_release(release: str) -> Selector:
        value = normalize_segment_value(release)
        return Selector(f"{release_key}={value}", release_key, value, previous_since, until)

    previous_period = Selector("the previous period", since=previous_since, until=since)
    period = Selector("this period", since=since, until=until)
    topic_report = build_topic_report(context, project, since, until)
    # Without topics, the default adjustment only adds a warning that is meant for an operator.
    adjust_for: list[str] | None = None if topic_report.topics else []
    release_comparisons = (
        _compare_if_possible(
            context, project, select_release(predecessor), select_release(release), adjust_for
        )
        for predecessor, release in release_pairs
    )
    return Digest(
        project=project,
        since=since,
        until=until,
        summary=summarize_project_tally(tally, project),
        period_comparison=_compare_if_possible(context, project, previous_period, period, []),
        adjusted_comparison=_compare_if_possible(
            context, project, previous_period, period, adjust_for
        ),
        corrected_resolution=correction.estimate if correction else Estimate(),
        topic_report=topic_report,
        release_key=release_key,
        release_comparisons=[comparison for comparison in release_comparisons if comparison],
        incidents=list_current_incidents(context, project, since, until),
        judge_cost_usd=judge_cost_usd,
    )


def _compare_if_possible(
    context: AppContext,
    project: Project,
    baseline: Selector,
    candidate: Selector,
    adjust_for: Sequence[str] | None = None,
) -> SegmentComparison | None:
    try:
        return compare_segments(context, project, baseline, candidate, adjust_for)
    except EmptySideError:
        return None
