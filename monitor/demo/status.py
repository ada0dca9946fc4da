"""The figures that the demo shows in the terminal."""

from copy import replace

from msgspec import Struct

from monitor.context import AppContext
from monitor.domain.durations import DAY
from monitor.drops.findings import DropFinding
from monitor.reports.report import ProjectReport, build_report
from monitor.stats.estimates import Estimate
from monitor.stats.metrics import CONTAINMENT
from monitor.stats.rates import TallySummary
from monitor.topics.report import build_topic_report
from monitor.topics.report_types import TopicFigures

#: An estimate from fewer verdicts is not shown.
MIN_VERDICT_COUNT = 20


class DemoStatus(Struct, frozen=True):
    """The demo's rates. They omit estimates from too few verdicts, and unanswered signals."""

    day_summary: TallySummary
    two_week_summary: TallySummary
    #: The report on two weeks, which has the drops.
    report: ProjectReport
    new_topics: list[TopicFigures]
    verdict_count: int
    queued_count: int

    @property
    def main_finding(self) -> DropFinding | None:
        """The latest drop in resolution, or else in containment, which needs no verdicts."""
        findings = {finding.drop.metric: finding for finding in self.report.findings}
        return findings.get("resolution") or findings.get(CONTAINMENT)

    @property
    def finding_keys(self) -> tuple[object, ...]:
        """What has been found, without the figures, which change with every verdict."""
        finding = self.main_finding
        drop_key = finding and (finding.drop.metric, finding.attribution.topic is not None)
        return drop_key, [topic.id for topic in self.new_topics]


def load_demo_status(context: AppContext, project_name: str) -> DemoStatus:
    (project,) = context.list_projects(project_name)
    now = context.now()
    report = build_report(context, project, now - 14 * DAY)
    topics = build_topic_report(context, project, now - 14 * DAY, include_details=False).topics
    unanswered_names = {
        name
        for name, signal in project.signals.items()
        if context.settings.is_local_judge and not signal.embedded
    }

    def filter_metrics(summary: TallySummary) -> TallySummary:
        metrics = {
            name: estimate if estimate.sample_size >= MIN_VERDICT_COUNT else Estimate()
            for name, estimate in summary.metrics.items()
            if name not in unanswered_names
        }
        return replace(summary, metrics=metrics)

    return DemoStatus(
        day_summary=filter_metrics(build_report(context, project, now - DAY).summary),
        two_week_summary=filter_metrics(report.summary),
        report=report,
        new_topics=[topic for topic in topics if topic.is_new],
        verdict_count=report.summary.judged_count,
        queued_count=report.summary.state_counts.get("due", 0),
    )
