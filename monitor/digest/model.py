"""The figures of a digest."""

from urllib.parse import urlencode

from msgspec import Struct

from monitor.comparisons.comparison import SegmentComparison
from monitor.domain.project import Project
from monitor.domain.timestamps import format_iso_timestamp
from monitor.incidents.core.model import Incident
from monitor.stats.estimates import Estimate
from monitor.stats.rates import TallySummary
from monitor.topics.report_types import TopicReport


class Digest(Struct, frozen=True, kw_only=True):
    """One project's sessions that ended in [since, until)."""

    project: Project
    since: float
    until: float
    summary: TallySummary
    #: The previous period of the same length is the baseline. None if either has no session.
    period_comparison: SegmentComparison | None
    #: The same, with the mix of topics held equal.
    adjusted_comparison: SegmentComparison | None
    #: The resolution rate after correction by labels, if there are enough.
    corrected_resolution: Estimate
    topic_report: TopicReport
    #: The metadata key that identifies a release, or "" if there is none.
    release_key: str
    #: Each recent release against its predecessor, the newest first.
    release_comparisons: list[SegmentComparison]
    incidents: list[Incident]
    judge_cost_usd: float

    @property
    def console_path(self) -> str:
        """The path of the console's overview for the same period."""
        since, until = (format_iso_timestamp(int(time)) for time in (self.since, self.until))
        return "/?" + urlencode({"project": self.project.name, "since": since, "until": until})
