"""Making the scores of different judge versions comparable, from paired verdicts.

Each version of a metric has an offset that converts its scores to a common scale. The error of an
offset is a linear combination of independent terms. Terms that two versions share cancel when they
are compared, so the error does not accumulate over a series of judge changes.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import sqrt
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from monitor.domain.judge import Judge
from monitor.domain.session import Session
from monitor.domain.signals import Signal, SignalValue
from monitor.domain.tally import AUTOMATED_MEASURE, HANDOFF_MEASURE, JUDGED_HANDOFF_MEASURE
from monitor.stats.metrics import Metric, define_metrics

#: The standard error of the offset of a version that has no pairs, in normalized scores.
UNPAIRED_STANDARD_ERROR = 0.125
#: The same, while its pairs are being judged. It is large enough to suspend every decision.
PENDING_STANDARD_ERROR = 100.0
#: A comparison with a larger standard error needs pairs.
MAX_PAIRED_STANDARD_ERROR = 0.08
MIN_PAIR_COUNT = 10

_SIGNAL_NAMES_BY_MEASURE = frozendict(
    {AUTOMATED_MEASURE: ("resolution", "handed_off"), HANDOFF_MEASURE: ("handed_off",)}
)

#: The coefficient of each independent error term, which has unit variance.
type ErrorTerms = Mapping[str, float]


class PairGroup(Struct, frozen=True, array_like=True):
    """Sessions with the same old and new value of a measure. The field order is a stored format."""

    measure: str
    old_judge_version: str
    #: None if the verdict has no value for the measure.
    old_value: SignalValue | None
    new_value: SignalValue | None
    session_count: int
    weight_sum: float
    squared_weight_sum: float


class CarryOver(Struct, frozen=True):
    """The verdicts of `judge_version` on baseline sessions. The field names are a stored format."""

    judge_version: str
    created_at: float
    #: False if the budget or the provider interrupted the sample.
    is_complete: bool
    groups: list[PairGroup]


class JudgeHistory(Struct, frozen=True):
    """The judge versions of one project."""

    definitions: dict[str, Judge] = {}
    #: Oldest first.
    carry_overs: list[CarryOver] = []
    #: The new judge versions whose pairs are expected soon.
    pending_versions: frozenset[str] = frozenset()


class VersionScale(Struct, frozen=True):
    """How to read the verdicts of one version of one metric."""

    #: Equal for all judge versions that measure the metric in the same way.
    version: str
    #: The normalized score of each value, by that version's definition.
    scores: Mapping[SignalValue, float]
    #: Added to a score to convert it to the common scale.
    offset: float = 0.0
    errors: ErrorTerms = {}


def group_pairs(pairs: Iterable[tuple[Session, dict[str, SignalValue]]]) -> list[PairGroup]:
    """Aggregate `(judged session, the new version's signals)` by measure and values."""
    weights = defaultdict(list)
    for session, new_signals in pairs:
        old_values = _get_measure_values(session)
        new_values = _get_measure_values(replace(session, signals=new_signals))
        for measure in sorted(old_values.keys() | new_values.keys()):
            key = measure, session.judge_version, old_values.get(measure), new_values.get(measure)
            weights[key].append(1 / session.probability)
    return [
        PairGroup(*key, len(group), sum(group), sum(weight * weight for weight in group))
        for key, group in weights.items()
    ]


def _get_measure_values(session: Session) -> dict[str, SignalValue]:
    values = {key.measure: key.value for key in session.tally_keys}
    if values.get(JUDGED_HANDOFF_MEASURE):
        values[HANDOFF_MEASURE] = "yes"
    measures = (*(session.signals or ()), AUTOMATED_MEASURE, HANDOFF_MEASURE)
    return {measure: values[measure] for measure in measures if measure in values}


def mix_errors(weighted_errors: Iterable[tuple[float, ErrorTerms]]) -> ErrorTerms:
    """Return the error of a weighted mean of offsets, from `(weight, errors)` pairs."""
    terms: defaultdict[str, float] = defaultdict(float)
    total_weight = 0.0
    for weight, errors in weighted_errors:
        if errors and weight:
            total_weight += weight
            for term, coefficient in errors.items():
                terms[term] += weight * coefficient
    return {term: coefficient / total_weight for term, coefficient in terms.items()}


def compute_comparison_error(first: ErrorTerms, second: ErrorTerms) -> float:
    """Return the standard error of the difference of two offsets.

    It is zero if either has no terms, which means that no judge is involved.
    """
    if not (first and second):
        return 0.0
    terms = sorted(first.keys() | second.keys())
    return sqrt(sum((first.get(term, 0.0) - second.get(term, 0.0)) ** 2 for term in terms))


class MetricScales:
    """The `VersionScale` of each judge version, for one metric."""

    def __init__(self, name: str, signals: Mapping[str, Signal], history: JudgeHistory) -> None:
        """`signals` are the project's current definitions."""
        self._name = name
        self._signals = signals
        self._history = history
        self._metric = define_metrics(signals)[name]
        measure = self._metric.measure
        self._signal_names = _SIGNAL_NAMES_BY_MEASURE.get(measure, (measure,))
        #: By the metric's version. `_versions` maps a judge version to that.
        self._scales: dict[str, VersionScale] = {}
        self._versions: dict[str, str] = {}
        self._apply_carry_overs()

    def __deepcopy__(self, _memo: object) -> Self:
        # The results are constant, so the copies of a detector can share the caches.
        return self

    def get_scale(self, judge_version: str) -> VersionScale:
        """Return the scale of `judge_version`, which is empty for a count that needs no verdict."""
        version = self._versions.get(judge_version)
        if version is None:
            version = self._versions[judge_version] = self._compute_version(judge_version)
            if version not in self._scales:
                self._scales[version] = self._build_unpaired_scale(judge_version, version)
        return self._scales[version]

    def _compute_version(self, judge_version: str) -> str:
        judge = self._history.definitions.get(judge_version)
        if judge is None:
            return judge_version
        return "+".join(judge.signal_versions.get(name, "") for name in self._signal_names)

    def _build_unpaired_scale(self, judge_version: str, version: str) -> VersionScale:
        metric = self._select_metric(judge_version)
        scores = {value: metric.normalize_score(score) for value, score in metric.scores.items()}
        if not version:
            return VersionScale(version, scores)
        is_pending = all(
            other in self._history.pending_versions
            for other in (judge_version, *self._history.definitions)
            if self._compute_version(other) == version
        )
        error = PENDING_STANDARD_ERROR if is_pending else UNPAIRED_STANDARD_ERROR
        return VersionScale(version, scores, errors={version: error})

    def _select_metric(self, judge_version: str) -> Metric:
        """Return the current metric, or that of `judge_version` if its rubric differs."""
        judge = self._history.definitions.get(judge_version)
        old, current = judge and judge.signals.get(self._name), self._signals.get(self._name)
        if not (old and current) or old.dump_rubric() == current.dump_rubric():
            return self._metric
        return define_metrics({self._name: old}).get(self._name, self._metric)

    def _apply_carry_overs(self) -> None:
        """Set each version's offset from the carry-over that has the most pairs for it."""
        selected: dict[str, tuple[CarryOver, list[PairGroup]]] = {}
        for carry_over in self._history.carry_overs:
            version = self.get_scale(carry_over.judge_version).version
            groups = [
                group
                for group in carry_over.groups
                if group.measure == self._metric.measure
                and self.get_scale(group.old_judge_version).version != version
            ]
            if version not in selected or _count_pairs(groups) > _count_pairs(selected[version][1]):
                selected[version] = carry_over, groups
        for carry_over, groups in sorted(selected.values(), key=lambda item: item[0].created_at):
            scale = self.get_scale(carry_over.judge_version)
            self._scales[scale.version] = self._estimate_scale(scale, groups)

    def _estimate_scale(self, scale: VersionScale, groups: Sequence[PairGroup]) -> VersionScale:
        """Return `scale` with the offset that gives `groups` the same mean under both versions.

        A value such as `no_request` has no score, so each mean is a ratio. The variance of their
        difference is estimated by linearization.
        """
        old_scales = [self.get_scale(group.old_judge_version) for group in groups]
        old_residuals, old_mean = _linearize_mean(
            groups,
            [
                _add_offset(old_scale, group.old_value)
                for group, old_scale in zip(groups, old_scales, strict=True)
            ],
        )
        new_scores = [_get_score(scale, group.new_value) for group in groups]
        new_residuals, new_mean = _linearize_mean(groups, new_scores)
        if old_mean is None or new_mean is None:
            return scale
        variance = sum(
            group.squared_weight_sum * (old - new) ** 2
            for group, old, new in zip(groups, old_residuals, new_residuals, strict=True)
        )
        # A sample without a disagreement does not prove that there is none, so add one of the
        # mean squared weight.
        variance += (
            sum(group.squared_weight_sum for group in groups)
            / _count_pairs(groups)
            / sum(group.weight_sum for group in groups) ** 2
        )
        old_errors = mix_errors(
            (group.weight_sum, old_scale.errors)
            for group, old_scale in zip(groups, old_scales, strict=True)
            if group.old_value in old_scale.scores
        )
        errors = {**old_errors, f"pairs of {scale.version}": sqrt(variance)}
        return replace(scale, offset=old_mean - new_mean, errors=errors)


def _count_pairs(groups: Iterable[PairGroup]) -> int:
    return sum(group.session_count for group in groups)


def _get_score(scale: VersionScale, value: SignalValue | None) -> float | None:
    return None if value is None else scale.scores.get(value)


def _add_offset(scale: VersionScale, value: SignalValue | None) -> float | None:
    score = _get_score(scale, value)
    return None if score is None else score + scale.offset


def _linearize_mean(
    groups: Sequence[PairGroup], scores: Sequence[float | None]
) -> tuple[list[float], float | None]:
    """Return each group's influence per unit of weight on the mean of `scores`, and that mean.

    The mean is None if fewer than MIN_PAIR_COUNT sessions have a score.
    """
    scored = [item for item in zip(groups, scores, strict=True) if item[1] is not None]
    if _count_pairs(group for group, _ in scored) < MIN_PAIR_COUNT:
        return [], None
    weight_sum = sum(group.weight_sum for group, _ in scored)
    mean = sum(group.weight_sum * (score or 0.0) for group, score in scored) / weight_sum
    return [0.0 if score is None else (score - mean) / weight_sum for score in scores], mean
