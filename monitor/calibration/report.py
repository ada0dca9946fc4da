"""The calibration report of a project."""

import math

from msgspec import Struct

from monitor.calibration.agreement import (
    Disagreement,
    LabelAgreement,
    compute_label_agreements,
    list_disagreements,
)
from monitor.calibration.audit_report import AuditReport, build_audit_report
from monitor.calibration.core.correction import CorrectedEstimate
from monitor.calibration.core.labels import MAX_QUOTED_NAME_LENGTH
from monitor.calibration.corrector import Corrector
from monitor.calibration.outcomes import BusinessOutcomes, analyze_business_outcomes
from monitor.calibration.review import ReviewProgress, get_review_progress
from monitor.context import AppContext
from monitor.domain.errors import NotFoundError
from monitor.domain.project import Project
from monitor.stats.rates import TallySummary, summarize_tally
from monitor.storage import rollups


class CalibrationReport(Struct, frozen=True):
    """The accuracy of a project's judge, measured against human labels and user outcomes."""

    #: The period's estimates, uncorrected and corrected.
    summary: TallySummary
    corrected: dict[str, CorrectedEstimate]
    outcomes: BusinessOutcomes
    labels: ReviewProgress
    #: The judge versions that scored a labelled session.
    versions: list[str]
    #: The version that `comparisons` and `disagreements` describe, over all labels.
    version: str
    comparisons: list[LabelAgreement]
    disagreements: list[Disagreement]
    #: Model-labelled, and not part of any other field. None if there has been no audit.
    audit: AuditReport | None


def build_calibration_report(
    context: AppContext,
    project: Project,
    since: float,
    version: str = "",
    signal: str = "",
    until: float = math.inf,
) -> CalibrationReport:
    """Build the report for a judge `version`, by default the most recently labelled one.

    A `signal` name filters the disagreements. Raise NotFoundError if either argument is unknown.
    """
    agreements = compute_label_agreements(context, project)
    versions = list(dict.fromkeys(agreement.version for agreement in agreements))
    if version and version not in versions:
        raise NotFoundError(
            f"Judge version {version[:MAX_QUOTED_NAME_LENGTH]!r} has scored no labelled session."
        )
    signal_names = {*project.signals, *(agreement.signal for agreement in agreements)}
    if signal and signal not in signal_names:
        raise NotFoundError(
            f"There is no signal {signal[:MAX_QUOTED_NAME_LENGTH]!r}. "
            f"Use {', '.join(project.signals)}."
        )
    if versions and not version:
        version = versions[0]
    with context.db.begin_read() as tx:
        tally = rollups.load_total_tally(tx, project, since, until)
        corrector = Corrector(tx, project, context.db.now(tx), since, until)
        corrections = corrector.correct_period(since, tally)
    return CalibrationReport(
        summary=summarize_tally(tally, project.signals),
        corrected=corrections,
        outcomes=analyze_business_outcomes(context, project, since, until),
        labels=get_review_progress(context, project),
        versions=versions,
        version=version,
        comparisons=[agreement for agreement in agreements if agreement.version == version],
        disagreements=list_disagreements(context, project, signal, version),
        audit=build_audit_report(context, project, since, until, signal),
    )
