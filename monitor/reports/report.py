"""The metrics and drops of a project for a period."""

import math
from collections.abc import Sequence

from msgspec import Struct

from monitor.calibration.core.correction import CorrectedEstimate
from monitor.calibration.corrector import Corrector
from monitor.context import AppContext
from monitor.domain.periods import Period
from monitor.domain.project import Project
from monitor.domain.session import Session
from monitor.domain.tally import Tally
from monitor.drops.core.detector import DetectorStatus
from monitor.drops.findings import DropFinding
from monitor.drops.tracker import get_current_drop_state
from monitor.health.core.conditions import HealthCondition
from monitor.health.tracker import list_current_conditions
from monitor.reports.breakdown import Breakdown, load_breakdown
from monitor.reports.segments import (
    build_segment_hints,
)
from monitor.sessions.core.missed_handoffs import MissedHandoffs
from monitor.sessions.handoff_check import find_missed_handoffs
from monitor.stats.rates import TallySummary, summarize_project_tally, summarize_tally
from monitor.storage import rollups, sessions, topics


class ProjectReport(Struct, frozen=True):
    """The data that `monitor report` shows for one project."""

    project: Project
    period: Period
    tally: Tally
    summary: TallySummary
    #: Corrected by human labels, for each metric that the judge determines.
    corrected_estimates: dict[str, CorrectedEstimate]
    open_session_count: int
    #: Sessions that closed before the period.
    older_session_count: int
    #: None unless dimensions were requested.
    breakdown: Breakdown | None
    #: By name: a hint for each requested dimension and configured key that no session has.
    segment_hints: dict[str, str]
    #: The drops that overlap the period.
    findings: list[DropFinding]
    #: By session id.
    example_sessions: dict[int, Session]
    #: By metric.
    detector_statuses: dict[str, DetectorStatus]
    #: The reasons that the figures cannot be trusted now, the most severe first.
    conditions: list[HealthCondition]
    missed_handoffs: MissedHandoffs | None
    #: By topic id.
    topic_names: dict[int, str]

    def get_topic_name(self, topic_id: int) -> str:
        return self.topic_names.get(topic_id) or topics.format_placeholder(topic_id)

    def list_example_sessions(self, finding: DropFinding) -> list[Session]:
        """Return the example sessions of `finding` that still exist."""
        return [
            self.example_sessions[session_id]
            for session_id in finding.example_session_ids
            if session_id in self.example_sessions
        ]

    @property
    def metrics_below_floor(self) -> list[str]:
        return list_metrics_below_floor(self.project, self.summary)


def list_metrics_below_floor(project: Project, summary: TallySummary) -> list[str]:
    """Return the metrics whose upper confidence limit is under the configured floor."""
    names = []
    for name, floor in project.floors.items():
        upper_limit = summary.metrics[name].high
        if upper_limit is not None and upper_limit < floor:
            names.append(name)
    return names


def build_report(
    context: AppContext,
    project: Project,
    since: float,
    by: str | Sequence[str] = (),
    until: float = math.inf,
) -> ProjectReport:
    """Build the report for [since, until), with a breakdown if `by` names dimensions."""
    drop_state = get_current_drop_state(context, project)
    findings = [
        finding
        for finding in drop_state.findings
        if finding.drop.started_at < until and (finding.drop.ended_at or math.inf) >= since
    ]
    example_ids = [session_id for finding in findings for session_id in finding.example_session_ids]
    conditions = list_current_conditions(context, project)
    with context.db.begin_read() as tx:
        tally = rollups.load_total_tally(tx, project, since, until)
        older_tally = rollups.load_total_tally(tx, project, -math.inf, since)
        corrector = Corrector(tx, project, context.db.now(tx), since, until)
        breakdown = load_breakdown(tx, project, by, since, until) if by else None
        segment_hints = build_segment_hints(tx, project, project.segments, since, until)
        return ProjectReport(
            project=project,
            period=Period(since, until),
            tally=tally,
            summary=summarize_project_tally(tally, project),
            corrected_estimates=corrector.correct_period(since, tally),
            open_session_count=sessions.count_open_sessions(tx, project.id),
            older_session_count=summarize_tally(older_tally, {}).session_count,
            breakdown=breakdown,
            segment_hints=segment_hints | (breakdown.hints if breakdown else {}),
            findings=findings,
            example_sessions=sessions.get_sessions_by_id(tx, example_ids),
            detector_statuses=drop_state.statuses,
            conditions=conditions,
            missed_handoffs=find_missed_handoffs(tx, project, since, until),
            topic_names=topics.load_topic_names(tx, project.id),
        )
