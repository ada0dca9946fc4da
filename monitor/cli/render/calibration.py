"""Terminal output of calibration reports."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from rich.console import RenderableType
from rich.table import Table

from monitor.calibration.agreement import Disagreement
from monitor.calibration.audit_report import AuditReport
from monitor.calibration.core.correction import CorrectedEstimate
from monitor.calibration.label_import import LabelImportResult
from monitor.calibration.outcomes import BusinessOutcomes
from monitor.calibration.report import CalibrationReport
from monitor.cli.render.report import format_estimate_with_interval
from monitor.cli.render.tables import build_table, render_confusion_matrix
from monitor.cli.terminal import render_plain_text
from monitor.domain.project import Project
from monitor.domain.signals import format_signal_value
from monitor.formatting import format_count, format_percent
from monitor.stats.agreement import AgreementStatistics
from monitor.stats.estimates import Estimate

DEFAULT_DISPLAYED_DISAGREEMENT_COUNT = 10


def render_calibration(
    project: Project, report: CalibrationReport, matrix_signal: str, limit: int | None = None
) -> Iterator[RenderableType]:
    """Yield the sections of `report`, with confusion matrices for the signal `matrix_signal`.

    `limit` is the maximum length of each list of disagreements.
    """
    limit = limit or DEFAULT_DISPLAYED_DISAGREEMENT_COUNT
    progress = report.labels
    yield render_plain_text(
        f"{project.name}: {format_count(progress.drawn, 'label')} from the review queue, "
        f"{progress.skipped:,} skipped, {progress.waiting:,} waiting; "
        f"{progress.picked:,} picked or imported",
        "bold",
    )
    yield _render_corrections_table(project, report)
    yield from _render_uncorrected_reasons(report.corrected)

    drawn_statistics, manual_statistics = {}, {}
    for agreement in report.comparisons:
        if agreement.drawn:
            drawn_statistics[agreement.signal] = agreement.drawn
        if agreement.picked:
            manual_statistics[agreement.signal] = agreement.picked
    title = f"Judge {report.version} against"
    yield from _render_agreement(f"{title} the review queue", drawn_statistics, matrix_signal)
    yield from _render_agreement(
        f"{title} picked or imported labels", manual_statistics, matrix_signal
    )
    if other_versions := [version for version in report.versions if version != report.version]:
        yield ""
        yield render_plain_text(
            f"Other judge versions with labels (select with --judge): {', '.join(other_versions)}"
        )
    yield from _render_disagreements(report.disagreements, limit)
    if report.audit:
        yield ""
        yield from render_audit(project, report, report.audit, matrix_signal, limit)
    yield ""
    yield from _render_outcomes(report.outcomes)


def render_audit(
    project: Project,
    report: CalibrationReport,
    audit: AuditReport,
    matrix_signal: str,
    limit: int = DEFAULT_DISPLAYED_DISAGREEMENT_COUNT,
) -> Iterator[RenderableType]:
    """Yield the sections of `audit`, which is part of `report`."""
    counts = format_count(audit.session_count, "random session")
    if audit.is_truncated:
        counts = f"the latest {counts}"
    if audit.unanswered_count:
        counts += f", {audit.unanswered_count:,} without an answer"
    yield render_plain_text(f"Audit by {audit.model} (model-labelled): {counts}", "bold")
    table = build_table("", "judge", "towards the audit model")
    human_corrected_names = []
    for name, correction in audit.corrected.items():
        if correction.estimate.value is not None:
            estimates = report.summary.metrics[name], correction.estimate
            cells = (format_estimate_with_interval(item, name, project, "-") for item in estimates)
            table.add_row(name.replace("_", " "), *cells)
            if report.corrected[name].estimate.value is not None:
                human_corrected_names.append(name)
    if table.row_count:
        yield table
    yield from _render_uncorrected_reasons(audit.corrected)
    if human_corrected_names:
        names = ", ".join(human_corrected_names)
        yield render_plain_text(f"The correction by people's labels takes precedence for: {names}.")
    title = f"The judge against {audit.model} (model-labelled)"
    yield from _render_agreement(title, audit.agreement, matrix_signal)
    if audit.disagreements:
        yield ""
        yield _render_list_heading("Review these first", len(audit.disagreements), limit)
    for disagreement in audit.disagreements[:limit]:
        yield render_plain_text(
            f"{disagreement.thread_id}: {disagreement.signal} "
            f"judged {format_signal_value(disagreement.judge_answer)}, "
            f"model-labelled {format_signal_value(disagreement.model_answer)}"
        )


def format_import_summary(result: LabelImportResult, *, is_dry_run: bool) -> str:
    """Return the counts of an import, and its effect on the corrected rates."""
    counts = [
        f"Imported {format_count(result.count_outcomes('imported'), 'label')}",
        f"{result.count_outcomes('unchanged'):,} already stored",
    ]
    if removed_count := result.count_outcomes("removed"):
        counts.append(f"{removed_count:,} removed")
    if kept_count := result.count_outcomes("kept"):
        counts.append(f"{format_count(kept_count, 'newer label')} kept")
    counts.append(format_count(result.count_outcomes("error"), "error"))
    lines = [f"{'; '.join(counts)}."]
    if draw_count := sum(outcome.adds_draw for outcome in result.outcomes):
        lines.append(
            f"Corrected rates can change: added {format_count(draw_count, 'drawn label')}."
        )
    elif result.count_outcomes("imported") or removed_count:
        lines.append("Corrected rates are unchanged: they use only answers from the review queue.")
    if is_dry_run:
        lines = [f"Dry run, nothing stored: {line}" for line in lines]
    return "\n".join(lines)


def _render_corrections_table(project: Project, report: CalibrationReport) -> Table:
    table = build_table("", "judge", "corrected", "labels", "more to halve")
    for name, correction in report.corrected.items():
        corrected_cell = "-"
        if correction.estimate.value is not None:
            corrected_cell = format_estimate_with_interval(correction.estimate, name, project, "-")
        extra_label_count = correction.half_width_extra_label_count
        table.add_row(
            name.replace("_", " "),
            format_estimate_with_interval(report.summary.metrics[name], name, project, "-"),
            corrected_cell,
            f"{correction.label_count:,}",
            f"{extra_label_count:,}" if extra_label_count else "-",
        )
    return table


def _render_uncorrected_reasons(
    corrections: Mapping[str, CorrectedEstimate],
) -> Iterator[RenderableType]:
    metrics_by_reason = defaultdict(list)
    for name, correction in corrections.items():
        if correction.reason:
            metrics_by_reason[correction.reason].append(name)
    for reason, names in metrics_by_reason.items():
        yield render_plain_text(f"Not corrected: {', '.join(names)}. {reason}")


def _render_agreement(
    title: str, statistics_by_signal: Mapping[str, AgreementStatistics], matrix_signal: str
) -> Iterator[RenderableType]:
    if not statistics_by_signal:
        return
    table = build_table("", "labels", "same", "kappa", "sensitivity", "specificity")
    for name, statistics in statistics_by_signal.items():
        table.add_row(
            name,
            f"{statistics.label_count:,}",
            _format_proportion(statistics.observed_agreement),
            _format_coefficient(statistics.kappa),
            _format_proportion(statistics.sensitivity),
            _format_proportion(statistics.specificity),
        )
    yield from ("", render_plain_text(title, "bold"), table)
    if matrix_signal in statistics_by_signal:
        statistics = statistics_by_signal[matrix_signal]
        matrix = render_confusion_matrix(
            matrix_signal, statistics.values, statistics.confusion_matrix
        )
        if matrix is not None:
            yield from ("", matrix)


def _render_list_heading(title: str, total_count: int, limit: int) -> RenderableType:
    size = f"{total_count:,}"
    if total_count > limit:
        size = f"{limit:,} of {size}; `monitor calibration --limit N` lists more"
    return render_plain_text(f"{title} ({size}). Read one with `monitor show THREAD`.", "bold")


def _render_disagreements(
    disagreements: Sequence[Disagreement], limit: int
) -> Iterator[RenderableType]:
    if not disagreements:
        return
    yield ""
    yield _render_list_heading("Latest disagreements", len(disagreements), limit)
    for disagreement in disagreements[:limit]:
        yield render_plain_text(
            f"{disagreement.thread_id}: {disagreement.signal} "
            f"labelled {format_signal_value(disagreement.human_answer)}, "
            f"judged {format_signal_value(disagreement.judge_answer)}"
        )


def _render_outcomes(outcomes: BusinessOutcomes) -> Iterator[RenderableType]:
    analyses = [
        analysis for analysis in (*outcomes.ratings, outcomes.returns) if analysis.predictions
    ]
    if not analyses:
        yield "No outcomes to compare with: no user rating, and no session past its reopen window."
        return
    signal_names = dict.fromkeys(name for analysis in analyses for name in analysis.predictions)
    table = build_table("", "sessions", *signal_names)
    for analysis in analyses:
        cells = [f"{analysis.session_count:,} of {analysis.scanned_count:,}"]
        for name in signal_names:
            validity = analysis.predictions.get(name)
            cells.append(_format_coefficient(validity.concordance if validity else None))
        table.add_row(render_plain_text(analysis.name), *cells)
    yield render_plain_text(
        "Concordance of scores with user outcomes (0.5 is random, 1 is perfect)", "bold"
    )
    yield table


def _format_proportion(estimate: Estimate) -> str:
    """Format `estimate` as in `80% (71-87%)`."""
    if estimate.value is None:
        return "-"
    lower_limit = format_percent(estimate.low).removesuffix("%")
    return f"{format_percent(estimate.value)} ({lower_limit}-{format_percent(estimate.high)})"


def _format_coefficient(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"
