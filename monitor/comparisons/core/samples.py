"""Conversion of one side's tallies to a sample of each metric by stratum and judge version."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from monitor.comparisons.core.difference import Moments, Sample
from monitor.domain.tally import (
    HANDOFF_MEASURE,
    JUDGED_HANDOFF_MEASURE,
    JUDGED_MEASURE,
    MISSED_HANDOFF_MEASURE,
    NO_VERDICT_MEASURE,
    UNSET_SEGMENT_VALUE,
    Tally,
    TallyKey,
)
from monitor.stats.estimates import ZERO_WEIGHT_SUMS, add_weight_sums
from monitor.stats.metrics import Metric
from monitor.stats.unknown import compute_unknown_weights

#: A value for each dimension.
type Stratum = tuple[str, ...]
#: By stratum and judge version. The version is "" if no verdict is involved.
type Samples = dict[tuple[Stratum, str], Sample]


class StratifiedTallies:
    """The tallies of the baseline or the candidate."""

    def __init__(self, tallies: Mapping[Stratum, Tally], total: Tally | None = None) -> None:
        """Pass `total` if `tallies` omit the unsampled sessions, and is otherwise their sum."""
        strata_total: Tally = Counter()
        self._counts_by_measure: dict[str, list[tuple[Stratum, TallyKey, int]]] = defaultdict(list)
        for stratum, tally in tallies.items():
            strata_total.update(tally)
            for key, count in tally.items():
                if count > 0:
                    self._counts_by_measure[key.measure].append((stratum, key, count))

        self.total = strata_total if total is None else total
        unassigned_stratum = (UNSET_SEGMENT_VALUE,) * len(next(iter(tallies), ()))
        self._counts_by_measure[NO_VERDICT_MEASURE] += [
            (unassigned_stratum, key, count)
            for key, count in (self.total - strata_total).items()
            if key.measure == NO_VERDICT_MEASURE
        ]

        # Whether verdicts represent an unsampled session is decided for the side as a whole. A
        # small stratum without a verdict is an ordinary result of sampling.
        judged = {key: count for key, count in self.total.items() if key.measure == JUDGED_MEASURE}
        no_verdict_tallies: dict[Stratum, Tally] = defaultdict(lambda: Counter(judged))
        for stratum, key, count in self._counts_by_measure[NO_VERDICT_MEASURE]:
            no_verdict_tallies[stratum][key] += count
        self._unknown_weights = {
            stratum: compute_unknown_weights(tally) for stratum, tally in no_verdict_tallies.items()
        }

    @property
    def judge_versions(self) -> Counter[str]:
        """The number of verdicts by judge version."""
        counts: Counter[str] = Counter()
        for _, key, count in self._counts_by_measure[JUDGED_MEASURE]:
            counts[key.version] += count
        return counts

    @property
    def has_missed_handoffs(self) -> bool:
        return any(key.value for _, key, _ in self._counts_by_measure[MISSED_HANDOFF_MEASURE])

    def build_samples(self, metric: Metric) -> Samples:
        """Return the normalized scores of `metric`, with 1 as the best."""
        unknown = (
            (stratum, Sample(Moments(), *weights.total_sums[1:]))
            for stratum, weights in self._unknown_weights.items()
        )
        return _combine_samples(self._iter_scored_samples(metric), unknown)

    def build_unjudgeable_samples(self, metric: Metric) -> Samples:
        """Return 1 for each session that could be judged, and 0 for each that could not.

        A session can lack a topic or a signal because it is unjudgeable, and adjusting for that
        would hide a rise. It is therefore divided among the strata that have its other values.
        """
        judgeable: dict[Stratum, Sample] = defaultdict(lambda: Sample(Moments()))
        failures_by_indexes = defaultdict(list)
        for stratum, _, sample in self._iter_scored_samples(metric):
            if sample.known.score_sum:
                judgeable[stratum] += sample
            else:
                indexes = tuple(
                    index for index, value in enumerate(stratum) if value != UNSET_SEGMENT_VALUE
                )
                failures_by_indexes[indexes].append((stratum, sample))

        scored = [(stratum, "", sample) for stratum, sample in judgeable.items()]
        for indexes, failures in failures_by_indexes.items():
            weights_by_values: dict[Stratum, dict[Stratum, float]] = defaultdict(dict)
            for stratum, sample in judgeable.items():
                values = tuple(stratum[index] for index in indexes)
                weights_by_values[values][stratum] = sample.known.weight
            for stratum, sample in failures:
                values = tuple(stratum[index] for index in indexes)
                weights = weights_by_values[values] or {stratum: 1.0}
                total_weight = sum(weights.values())
                scored += [
                    (target, "", sample * (weight / total_weight))
                    for target, weight in weights.items()
                ]
        return _combine_samples(scored, ())

    def _iter_scored_samples(self, metric: Metric) -> Iterator[tuple[Stratum, str, Sample]]:
        for stratum, key, count in self._counts_by_measure[metric.measure]:
            if (score := metric.scores.get(key.value)) is not None:
                yield stratum, key.version, _build_sample(metric.normalize_score(score), count, key)

    def build_containment_samples(self, *, include_missed_handoffs: bool) -> Samples:
        """Return 1 for each contained session, as `estimate_containment` counts them.

        With `include_missed_handoffs`, the judge decides each session that the rules do not count
        as handed off. It must be the same for both sides.
        """
        measures, judged_statuses = [JUDGED_HANDOFF_MEASURE], ["unknown"]
        if include_missed_handoffs:
            measures.append(MISSED_HANDOFF_MEASURE)
            judged_statuses.append("no")

        unversioned: list[tuple[Stratum, Sample]] = []
        undecided: list[tuple[Stratum, Sample]] = []
        handoff_counts = self._counts_by_measure[HANDOFF_MEASURE]
        for stratum, key, count in handoff_counts:
            if key.value in judged_statuses:
                weight = count / key.probability
                undecided.append((stratum, Sample(Moments(), weight, weight / key.probability)))
            else:
                unversioned.append((stratum, _build_sample(float(key.value == "no"), count, key)))

        verdicts = [row for measure in measures for row in self._counts_by_measure[measure]]
        if not verdicts:
            return _combine_samples((), unversioned + undecided)

        unknown = list(self._iter_unknown_samples(judged_statuses))
        scale = 1.0
        if all(key.probability == 1 for _, key, _ in handoff_counts):
            # The number of undecided sessions is exact, so the weights are calibrated to it.
            total_weight = sum(count / key.probability for _, key, count in verdicts)
            total_weight += sum(sample.unknown_weight for _, sample in unknown)
            scale = sum(sample.unknown_weight for _, sample in undecided) / total_weight
        scored = (
            (stratum, key.version, _build_sample(float(not key.value), count, key, scale))
            for stratum, key, count in verdicts
        )
        unversioned += [(stratum, _scale_weights(sample, scale)) for stratum, sample in unknown]
        return _combine_samples(scored, unversioned)

    def _iter_unknown_samples(self, statuses: list[str]) -> Iterator[tuple[Stratum, Sample]]:
        for stratum, weights in self._unknown_weights.items():
            sums = ZERO_WEIGHT_SUMS
            for status in statuses:
                sums = add_weight_sums(sums, weights.sums_by_handoff.get(status, ZERO_WEIGHT_SUMS))
            yield stratum, Sample(Moments(), *sums[1:])


def _build_sample(score: float, count: int, key: TallyKey, scale: float = 1.0) -> Sample:
    weight = scale / key.probability
    return Sample(Moments.from_score(score, count * weight, count * weight * weight))


def _scale_weights(unknown: Sample, scale: float) -> Sample:
    return Sample(
        Moments(), unknown.unknown_weight * scale, unknown.unknown_squared_weight * scale**2
    )


def _combine_samples(
    scored: Iterable[tuple[Stratum, str, Sample]], unversioned: Iterable[tuple[Stratum, Sample]]
) -> Samples:
    """Sum `scored`, and divide `unversioned` among its judge versions in proportion to weight."""
    samples: Samples = defaultdict(lambda: Sample(Moments()))
    weights_by_version: dict[str, float] = defaultdict(float)
    for stratum, version, sample in scored:
        samples[stratum, version] += sample
        weights_by_version[version] += sample.known.weight
    total_weight = sum(weights_by_version.values())
    shares = {version: weight / total_weight for version, weight in weights_by_version.items()}
    for stratum, sample in unversioned:
        for version, share in (shares or {"": 1.0}).items():
            samples[stratum, version] += sample * share
    return dict(samples)
