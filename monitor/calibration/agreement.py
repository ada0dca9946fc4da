"""Comparison of the judge's verdicts with human labels, over all labels of a project."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct, field

from monitor.calibration.queries import labels
from monitor.calibration.queries.labels import LabelVerdictPair
from monitor.context import AppContext
from monitor.domain.project import Project
from monitor.domain.signals import SignalValue
from monitor.stats.agreement import AgreementStatistics, compute_agreement
from monitor.storage import verdicts

#: Counts of (human answer, judge answer), by signal name and whether the labels were drawn.
type _ConfusionsBySignal = dict[tuple[str, bool], Counter[tuple[SignalValue, SignalValue]]]


class LabelAgreement(Struct, frozen=True):
    """The agreement of one judge version with human labels on one signal."""

    version: str
    signal: str
    #: On labels from the review queue, which are a random sample. None if there are none.
    drawn: AgreementStatistics | None
    #: On manual and imported labels, which have selection bias. None if there are none.
    picked: AgreementStatistics | None


class Disagreement(Struct, frozen=True):
    """One signal on which a label and a verdict differ."""

    session_id: int
    revision: int
    thread_id: str
    version: str
    signal: str
    human_answer: SignalValue = field(name="person")
    judge_answer: SignalValue = field(name="judge")
    labeller: str
    is_drawn: bool = field(name="drawn")


def compute_label_agreements(context: AppContext, project: Project) -> list[LabelAgreement]:
    """Compute agreement for each judge version and signal, most recently labelled version first."""
    with context.db.begin_read() as tx:
        confusions_by_version = _count_answer_pairs(labels.iter_label_verdict_pairs(tx, project.id))
        judges = {
            version: verdicts.load_judge_definition(tx, version)
            for version in confusions_by_version
        }
    agreements = []
    for version, confusions in confusions_by_version.items():
        judge = judges[version]
        signals = judge.signals if judge else project.signals
        for name, signal in signals.items():
            drawn_counts = confusions.get((name, True))
            manual_counts = confusions.get((name, False))
            if drawn_counts or manual_counts:
                agreement = LabelAgreement(
                    version=version,
                    signal=name,
                    drawn=compute_agreement(signal, drawn_counts) if drawn_counts else None,
                    picked=compute_agreement(signal, manual_counts) if manual_counts else None,
                )
                agreements.append(agreement)
    return agreements


def list_disagreements(
    context: AppContext, project: Project, signal_name: str = "", version: str = ""
) -> list[Disagreement]:
    """Return every disagreement, newest label first.

    An empty `signal_name` or `version` matches all.
    """
    with context.db.begin_read() as tx:
        pairs = labels.iter_label_verdict_pairs(tx, project.id)
        return list(_iter_disagreements(pairs, signal_name, version))


def _count_answer_pairs(pairs: Iterable[LabelVerdictPair]) -> dict[str, _ConfusionsBySignal]:
    """Return the confusion counts of each judge version, in order of first occurrence."""
    # Few combinations are distinct, so counting them first shortens the loop below.
    combination_counts = Counter(
        (pair.judge_version, pair.is_drawn, pair.human_answers, pair.judge_answers)
        for pair in pairs
    )
    confusions_by_version: dict[str, _ConfusionsBySignal] = {}
    for (version, is_drawn, human_answers, judge_answers), count in combination_counts.items():
        confusions = confusions_by_version.setdefault(version, defaultdict(Counter))
        judge_values = dict(judge_answers)
        for name, human_value in human_answers:
            if name in judge_values:
                confusions[name, is_drawn][human_value, judge_values[name]] += count
    return confusions_by_version


def _iter_disagreements(
    pairs: Iterable[LabelVerdictPair], signal_name: str, version: str
) -> Iterator[Disagreement]:
    for pair in pairs:
        if version not in ("", pair.judge_version):
            continue
        judge_values = dict(pair.judge_answers)
        for name, human_value in pair.human_answers:
            if signal_name in ("", name) and judge_values.get(name, human_value) != human_value:
                yield Disagreement(
                    session_id=pair.session_id,
                    revision=pair.revision,
                    thread_id=pair.thread_id,
                    version=pair.judge_version,
                    signal=name,
                    human_answer=human_value,
                    judge_answer=judge_values[name],
                    labeller=pair.labeller,
                    is_drawn=pair.is_drawn,
                )
