"""The results of the audit. They are model-labelled, and never enter the human calibration."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import replace

from msgspec import Struct, field

from monitor.calibration.core.correction import (
    MIN_LABEL_COUNT,
    UNSCORED_CORRECTION,
    CorrectedEstimate,
)
from monitor.calibration.core.samples import AnswerPair, SampledLabel
from monitor.calibration.corrector import MAX_DRAW_COUNT, Corrector, get_lookback_start
from monitor.calibration.queries import audits
from monitor.calibration.queries.audits import AuditedSession
from monitor.context import AppContext
from monitor.domain.project import Project
from monitor.domain.signals import Signal, SignalValue
from monitor.stats.agreement import AgreementStatistics, compute_agreement
from monitor.storage import rollups


class AuditDisagreement(Struct, frozen=True):
    """A signal on which the judge and the audit model differ, and that no person has labelled."""

    session_id: int
    revision: int
    thread_id: str
    signal: str
    judge_answer: SignalValue = field(name="judge")
    model_answer: SignalValue = field(name="audit_model")
    #: The audit model's. Empty after retention.
    reasoning: str


class AuditReport(Struct, frozen=True):
    """The comparison of the judge with the audit model, on the audited sessions of a period."""

    model: str
    session_count: int
    #: How many of those sessions got no verdict from the audit model.
    unanswered_count: int
    #: By signal, with the audit model as the reference.
    agreement: dict[str, AgreementStatistics]
    #: By metric. A human answer on an audited session replaces the audit model's.
    corrected: dict[str, CorrectedEstimate]
    #: In the order in which to review them.
    disagreements: list[AuditDisagreement]
    #: Whether the limit of MAX_DRAW_COUNT draws may have omitted older ones of the period.
    is_truncated: bool = False


def build_audit_report(
    context: AppContext,
    project: Project,
    since: float,
    until: float = math.inf,
    signal_name: str = "",
) -> AuditReport | None:
    """Report on the most recently used audit model, or return None if there has been no audit.

    A `signal_name` filters the disagreements.
    """
    with context.db.begin_read() as tx:
        model = audits.find_latest_audit_model(tx, project.id)
        if model is None:
            return None
        now = context.db.now(tx)
        earliest = get_lookback_start(now, since, until)
        rows = audits.list_audited_sessions(tx, project.id, model, earliest, until, MAX_DRAW_COUNT)
        draws = [(row.draw, _build_sampled_label(row, project.signals)) for row in rows]
        tally = rollups.load_total_tally(tx, project, since, until)
        corrections = Corrector(tx, project, now, since, until, draws).correct_period(since, tally)
    period_rows = [row for row in rows if row.is_current and since <= row.ended_at < until]
    disagreements = [
        disagreement
        for disagreement in _iter_disagreements(period_rows, project.signals)
        if signal_name in ("", disagreement.signal)
    ]
    disagreements.sort(key=lambda item: _compute_review_rank(item, project.signals[item.signal]))
    return AuditReport(
        model=model,
        session_count=len(period_rows),
        unanswered_count=sum(not row.model_answers for row in period_rows),
        agreement=_compute_agreements(period_rows, project.signals),
        corrected={name: _reword_reason(correction) for name, correction in corrections.items()},
        disagreements=disagreements,
        is_truncated=len(rows) == MAX_DRAW_COUNT and rows[-1].draw.until >= since,
    )


def _build_sampled_label(row: AuditedSession, signals: Mapping[str, Signal]) -> SampledLabel | None:
    if not row.is_current:
        return None
    # People may label only some signals, so their answers do not stand in for a missing verdict.
    answers = row.model_answers | row.human_answers if row.model_answers else {}
    valid_answers = [
        (name, value)
        for name, value in sorted(answers.items())
        if name in signals and value in signals[name].values
    ]
    judge_answers = tuple(sorted(row.judge_answers.items()))
    pair = AnswerPair(row.judge_version, row.handoff, judge_answers, tuple(valid_answers))
    return SampledLabel(row.ended_at, row.draw.probability * row.draw.pool, pair)


def _compute_agreements(
    rows: Sequence[AuditedSession], signals: Mapping[str, Signal]
) -> dict[str, AgreementStatistics]:
    agreements = {}
    for name, signal in signals.items():
        confusion = Counter(
            (row.model_answers[name], row.judge_answers[name])
            for row in rows
            if name in row.model_answers and name in row.judge_answers
        )
        statistics = compute_agreement(signal, confusion)
        if statistics.label_count:
            agreements[name] = statistics
    return agreements


def _iter_disagreements(
    rows: Sequence[AuditedSession], signals: Mapping[str, Signal]
) -> Iterator[AuditDisagreement]:
    for row in rows:
        for name, model_answer in row.model_answers.items():
            judge_answer = row.judge_answers.get(name, model_answer)
            if name in signals and name not in row.human_answers and judge_answer != model_answer:
                yield AuditDisagreement(
                    row.session_id,
                    row.revision,
                    row.thread_id,
                    name,
                    judge_answer,
                    model_answer,
                    row.model_reasoning,
                )


def _compute_review_rank(disagreement: AuditDisagreement, signal: Signal) -> tuple[bool, ...]:
    """Rank first what changes an outcome, then resolution, then failures that the judge missed."""
    judge_class = signal.classify_value(disagreement.judge_answer)
    model_class = signal.classify_value(disagreement.model_answer)
    is_reversed = {judge_class, model_class} == {"good", "bad"}
    return not is_reversed, disagreement.signal != "resolution", model_class != "bad"


def _reword_reason(correction: CorrectedEstimate) -> CorrectedEstimate:
    """Replace the reason for a missing correction, which refers to human labels."""
    if correction.estimate.value is not None or correction == UNSCORED_CORRECTION:
        return correction
    reason = "The audited sessions are too few, or too unlike this period's, to correct it."
    if correction.label_count < MIN_LABEL_COUNT:
        reason = (
            f"It needs {MIN_LABEL_COUNT} audited sessions of each judge version, "
            f"and has {correction.label_count}."
        )
    return replace(correction, reason=reason)
