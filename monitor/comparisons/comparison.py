"""The use case behind `monitor compare`, the Compare page and `monitor.compare_segments`."""

from collections.abc import Sequence

from msgspec import Struct

from monitor.comparisons.caveats import find_incomparable_reason, list_warnings
from monitor.comparisons.core.metrics import compare_tallies
from monitor.comparisons.core.results import ComparisonVerdict, MetricComparison
from monitor.comparisons.loader import EmptySideError as EmptySideError
from monitor.comparisons.loader import SideLoader
from monitor.comparisons.selectors import InvalidComparisonError, Selector
from monitor.context import AppContext
from monitor.domain.errors import NotFoundError
from monitor.domain.project import Project
from monitor.stats.rates import TallySummary


class ComparisonSide(Struct, frozen=True):
    selector: Selector
    summary: TallySummary
    #: The number of verdicts by judge version.
    judge_versions: dict[str, int]


class SegmentComparison(Struct, frozen=True):
    """A candidate against a baseline, for each metric of a project."""

    project: Project
    baseline: ComparisonSide
    candidate: ComparisonSide
    #: The keys whose traffic mix is held equal. Empty if nothing is adjusted.
    adjusted_for: list[str]
    metrics: dict[str, MetricComparison]
    #: Sentences that every interface must show with the result. They have no conversation text.
    warnings: list[str]
    #: Why a regression could not be seen even if there were one, or "". It is also in `warnings`.
    incomparable_reason: str

    @property
    def verdict(self) -> ComparisonVerdict:
        """Worse if any metric is, in total or in a group. Otherwise better if any metric is."""
        metrics = self.metrics.values()
        if any(metric.has_regression for metric in metrics):
            return "worse"
        return "better" if any(metric.verdict == "better" for metric in metrics) else "undecided"


def compare_segments(
    context: AppContext,
    project: Project,
    baseline: Selector,
    candidate: Selector,
    adjust_for: Sequence[str] | None = None,
) -> SegmentComparison:
    """Compare `candidate` with `baseline`, holding the mix of the keys in `adjust_for` equal.

    None means by topic, and `[]` or `["none"]` means no adjustment. Raises EmptySideError if a
    side has no session, and InvalidComparisonError for an invalid key or identical sides.
    """
    with context.db.begin_read() as tx:
        loaded = SideLoader(tx, project, baseline, candidate).load_sides(adjust_for)
    result = compare_tallies(loaded.baseline, loaded.candidate, project.signals, loaded.dimensions)
    reason = find_incomparable_reason(loaded, result)
    baseline, candidate = loaded.selectors
    return SegmentComparison(
        project=project,
        baseline=ComparisonSide(baseline, result.baseline, loaded.baseline.judge_versions),
        candidate=ComparisonSide(candidate, result.candidate, loaded.candidate.judge_versions),
        adjusted_for=loaded.adjusted_keys,
        metrics=result.metrics,
        warnings=[*filter(None, [reason]), *list_warnings(loaded, result)],
        incomparable_reason=reason,
    )


def select_project(context: AppContext, name: str | None) -> Project:
    """Return the project `name`, or for None the only one. Raises MonitorError otherwise."""
    projects = context.list_projects(name)
    if not projects:
        raise NotFoundError(
            f"No sessions yet in {context.db}. Start with `monitor run` or `monitor score`."
        )
    if len(projects) > 1:
        names = ", ".join(project.name for project in projects)
        raise InvalidComparisonError(f"A comparison requires one project. Select one of: {names}.")
    return projects[0]
