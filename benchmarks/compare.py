"""The false-positive rate and the power of `monitor compare`, run every hour for a week.

uv run python -m benchmarks.compare [RUNS]

The sessions are simulated, and the verdicts are those of the product's `compare_tallies` on the
shipped rubric's metrics. To save time it is called only in hours in which a vectorized z-score
exceeds SCREENING_Z (or a topic's exceeds TOPIC_SCREENING_Z), which is below any value
at which the product decides.
"""

import sys
from collections import Counter
from itertools import product

import numpy as np
from msgspec import Struct

from monitor.comparisons.core.metrics import StratumDimension, compare_tallies
from monitor.comparisons.core.samples import StratifiedTallies
from monitor.domain.tally import JUDGED_HANDOFF_MEASURE, build_tally_keys
from monitor.judges.loader import load_judge_files
from monitor.stats.metrics import CONTAINMENT, UNJUDGEABLE, define_metrics

SIGNALS = next(file.signals for file in load_judge_files(None) if file.name == "support")
HOUR_COUNT = 7 * 24
#: The product's smallest critical values are 3.3 and 4.4, on variances that are at least as large.
SCREENING_Z = 2.9
TOPIC_SCREENING_Z = 4.0
TONE_DISTRIBUTION = (0.02, 0.02, 0.08, 0.58, 0.3)
#: For unresolved sessions, then resolved ones.
SATISFACTION_DISTRIBUTIONS = ((0.35, 0.35, 0.2, 0.08, 0.02), (0.01, 0.04, 0.15, 0.45, 0.35))
HANDOFF_PROBABILITIES = np.array([0.6, 0.05])
AGENT_ERROR_PROBABILITIES = np.array([0.1, 0.005])
ALWAYS_JUDGED, SAMPLED, UNSAMPLED, REFUSED = range(4)
#: Selection, resolved, handed off, agent error, tone and satisfaction.
OUTCOME_SHAPE = (4, 2, 2, 2, 5, 5)


class Scenario(Struct, frozen=True):
    name: str
    sessions_per_day: int = 2000
    candidate_share: float = 0.5
    topic_count: int = 12
    #: The lowest and the highest resolution rate of a topic.
    resolution_range: tuple[float, float] = (0.5, 0.95)
    #: Whether the candidate's traffic favours the hard topics, and the baseline's the easy ones.
    is_mix_different: bool = False
    #: For the baseline and the candidate.
    sample_rates: tuple[float, float] = (1.0, 1.0)
    #: The proportion of hand-offs that are judged whatever the sample rate.
    always_judged_share: float = 0.0
    #: The proportion of the baseline's unresolved sessions that the judge refuses.
    refused_share: float = 0.0
    #: Whether the candidate's refusals are of resolved sessions instead, at the same overall rate.
    are_refusals_opposite: bool = False
    has_handoff_rules: bool = True
    #: Subtracted from the candidate's resolution rate in every topic.
    resolution_drop: float = 0.0
    #: If set, only the topic with this index has the drop.
    broken_topic: int | None = None


EQUAL_SCENARIOS = [
    Scenario("2,000 a day, split evenly"),
    Scenario("the mix differs", is_mix_different=True),
    Scenario("a 5% canary, the mix differs", candidate_share=0.05, is_mix_different=True),
    Scenario("100 a day, 40 topics, the mix differs", 100, topic_count=40, is_mix_different=True),
    Scenario("20,000 a day, the mix differs", 20_000, is_mix_different=True),
    Scenario("a 5% canary, resolution 97%", candidate_share=0.05, resolution_range=(0.95, 0.99)),
    Scenario(
        "10% sampled, hand-offs always judged, the mix differs",
        is_mix_different=True,
        sample_rates=(0.1, 0.1),
        always_judged_share=1.0,
    ),
    Scenario(
        "the same, but all of a 5% canary is judged",
        candidate_share=0.05,
        is_mix_different=True,
        sample_rates=(0.1, 1.0),
        always_judged_share=1.0,
    ),
    Scenario(
        "20% sampled, no hand-off rules, the mix differs",
        is_mix_different=True,
        sample_rates=(0.2, 0.2),
        has_handoff_rules=False,
    ),
    Scenario(
        "refusals hide the baseline's failures and the candidate's successes",
        refused_share=0.2,
        are_refusals_opposite=True,
    ),
]
WORSE_SCENARIOS = [
    *(
        Scenario(f"{drop * 100:.0f} points, split evenly", resolution_drop=drop)
        for drop in (0.02, 0.03, 0.05, 0.1)
    ),
    *(
        Scenario(f"{drop * 100:.0f} points, a 5% canary", 2000, 0.05, resolution_drop=drop)
        for drop in (0.05, 0.1, 0.2)
    ),
    Scenario("5 points, the mix differs", is_mix_different=True, resolution_drop=0.05),
    Scenario("10 points, 10% sampled", sample_rates=(0.1, 0.1), resolution_drop=0.1),
    *(
        Scenario(
            f"{drop * 100:.0f} points in a topic with 1% of the traffic, {name}",
            candidate_share=share,
            topic_count=40,
            resolution_range=(0.8, 0.95),
            resolution_drop=drop,
            broken_topic=28,
        )
        for drop, share, name in (
            (0.4, 0.5, "split evenly"),
            (0.8, 0.5, "split evenly"),
            (0.8, 0.2, "a 20% canary"),
        )
    ),
]


def build_outcome_keys(scenario, sample_rate, outcome):
    """Return the tally keys of a session with `outcome`, an index into OUTCOME_SHAPE."""
    selection, is_resolved, is_handed_off, has_error, tone, satisfaction = outcome
    signals = {
        "resolution": "confirmed" if is_resolved else "unresolved",
        "handed_off": bool(is_handed_off),
        "agent_error": bool(has_error),
        "tone": tone + 1,
        "satisfaction": satisfaction + 1,
    }
    state = {UNSAMPLED: "unsampled", REFUSED: "failed"}.get(selection, "judged")
    handoff = ("no", "yes")[is_handed_off] if scenario.has_handoff_rules else "unknown"
    probability = 1.0 if selection == ALWAYS_JUDGED else sample_rate
    return build_tally_keys(
        state, handoff, probability, "v1", signals if state == "judged" else None
    )


class Simulator:
    """Draws weeks of sessions for one scenario, and compares their two sides."""

    def __init__(self, scenario):
        self.scenario = scenario
        # One row for each side and outcome.
        rows = [
            build_outcome_keys(scenario, sample_rate, outcome)
            for sample_rate, outcome in product(scenario.sample_rates, np.ndindex(OUTCOME_SHAPE))
        ]
        self.keys = list(dict.fromkeys(key for keys in rows for key in keys))
        self.incidence = np.array([[key in keys for key in self.keys] for keys in rows], float)
        self.scores_and_weights = []
        for name, metric in define_metrics(SIGNALS).items():
            measure, scores = metric.measure, metric.scores
            if name == CONTAINMENT and not scenario.has_handoff_rules:
                measure, scores = JUDGED_HANDOFF_MEASURE, {False: 1.0, True: 0.0}
            columns = np.array(
                [
                    (scores[key.value], 1 / key.probability)
                    if key.measure == measure and key.value in scores
                    else (0.0, 0.0)
                    for key in self.keys
                ]
            )
            by_row = (self.incidence @ columns).T
            if name == "resolution":
                plain = by_row.copy()
            if name != UNJUDGEABLE:
                # The product's interval covers any outcome of a refused session, so it decides
                # only if the true outcomes would. Those are screened.
                by_selection = by_row.reshape(2, 2, OUTCOME_SHAPE[0], -1).copy()
                by_selection[:, :, REFUSED] = by_selection[:, :, SAMPLED]
                by_row = by_selection.reshape(2, -1)
            self.scores_and_weights.append(by_row)
        self.scores_and_weights.append(plain)

    def draw_week(self, rng):
        """Replace the current sessions, which are sorted by hour."""
        scenario, topic_count = self.scenario, self.scenario.topic_count
        count = 7 * scenario.sessions_per_day
        self.hours = np.sort(rng.integers(HOUR_COUNT, size=count))
        self.sides = (rng.random(count) < scenario.candidate_share).astype(int)
        sizes = 1 / np.arange(2, topic_count + 2)
        mixes = [sizes, sizes[::-1] if scenario.is_mix_different else sizes]
        self.topics = np.choose(
            self.sides, [rng.choice(topic_count, count, p=mix / mix.sum()) for mix in mixes]
        )
        rates = np.linspace(*scenario.resolution_range[::-1], topic_count)
        drops = self.sides * scenario.resolution_drop
        if scenario.broken_topic is not None:
            drops *= self.topics == scenario.broken_topic
        resolved = rng.random(count) < rates[self.topics] - drops
        resolved = resolved.astype(int)
        handed_off = rng.random(count) < HANDOFF_PROBABILITIES[resolved]
        is_sampled = rng.random(count) < np.array(scenario.sample_rates)[self.sides]
        selection = np.where(is_sampled, SAMPLED, UNSAMPLED)
        selection[handed_off & (rng.random(count) < scenario.always_judged_share)] = ALWAYS_JUDGED
        refusal_probabilities = scenario.refused_share * (1 - resolved)
        if scenario.are_refusals_opposite:
            odds = (1 - rates[self.topics]) / rates[self.topics]
            opposite = scenario.refused_share * odds * resolved
            refusal_probabilities = np.where(self.sides, opposite, refusal_probabilities)
        selection[is_sampled & (rng.random(count) < refusal_probabilities)] = REFUSED
        outcomes = (
            selection,
            resolved,
            handed_off,
            rng.random(count) < AGENT_ERROR_PROBABILITIES[resolved],
            rng.choice(5, count, p=TONE_DISTRIBUTION),
            np.choose(resolved, [rng.choice(5, count, p=p) for p in SATISFACTION_DISTRIBUTIONS]),
        )
        self.rows = np.ravel_multi_index((self.sides, *outcomes), (2, *OUTCOME_SHAPE))

    def compute_z_scores(self):
        """Return the stratified z-score of the sessions so far, by metric and hour.

        A topic's z-score, scaled to the same screening limit, replaces it if that is larger.
        The last row is a plain test of resolution, which ignores sessions without a verdict.
        """
        shape = (2, HOUR_COUNT, self.scenario.topic_count)
        cells = np.ravel_multi_index((self.sides, self.hours, self.topics), shape)

        def accumulate(values):
            return np.bincount(cells, values[self.rows], np.prod(shape)).reshape(shape).cumsum(1)

        z_scores = []
        for index, (y, w) in enumerate(self.scores_and_weights, 1):
            weight, total, squared = map(accumulate, (w, w * y, w * w))
            first, second = (accumulate(w * w * y**power).sum(0) for power in (1, 2))
            with np.errstate(all="ignore"):
                mean, shares = total.sum(0) / weight.sum(0), weight[::-1] / weight.sum(0)
                variance = (second - 2 * mean * first) / squared.sum(0) + mean**2
                numerator = np.nansum(shares[1] * total[1] - shares[0] * total[0], 1)
                denominator = np.nansum(variance * (shares**2 * squared).sum(0), 1)
                z_score = np.where(denominator > 1e-9, abs(numerator) / np.sqrt(denominator), 0)
                inverse_sizes = squared / weight**2
                topic_variance = (variance * inverse_sizes + inverse_sizes**2).sum(0)
                topic_z = abs(np.subtract(*(total / weight))) / np.sqrt(topic_variance)
            if index < len(self.scores_and_weights):
                topic_z = np.nan_to_num(topic_z).max(1)
                z_score = np.maximum(z_score, topic_z * SCREENING_Z / TOPIC_SCREENING_Z)
            z_scores.append(z_score)
        return np.array(z_scores)

    def compare_sides(self, hour):
        """Return the product's comparison of each metric at the end of `hour`."""
        end = np.searchsorted(self.hours, hour, "right")
        shape = (2, self.scenario.topic_count, len(self.incidence))
        cells = np.ravel_multi_index((self.sides[:end], self.topics[:end], self.rows[:end]), shape)
        counts = np.bincount(cells, minlength=np.prod(shape)).reshape(shape) @ self.incidence
        sides = [
            StratifiedTallies(
                {
                    (str(topic),): +Counter(dict(zip(self.keys, row, strict=True)))
                    for topic, row in enumerate(side_counts)
                }
            )
            for side_counts in counts.astype(int).tolist()
        ]
        return compare_tallies(*sides, SIGNALS, [StratumDimension("topic")]).metrics

    def find_first_verdict(self, z_scores, verdicts):
        """Return the first hour in which a metric or a topic has one of `verdicts`, or None."""
        for hour in np.flatnonzero(z_scores[:-1].max(0) > SCREENING_Z):
            metrics = self.compare_sides(hour).values()
            results = [*metrics, *(group for metric in metrics for group in metric.moved_most)]
            if any(result.verdict in verdicts for result in results):
                return int(hour) + 1
        return None


def measure_false_positives(scenario, run_count, seed=0):
    """Return the proportions of weeks with any verdict: the product's, and a plain z-test's."""
    simulator, rng = Simulator(scenario), np.random.default_rng(seed)
    product_count = plain_count = 0
    for _ in range(run_count):
        simulator.draw_week(rng)
        z_scores = simulator.compute_z_scores()
        product_count += bool(simulator.find_first_verdict(z_scores, ("better", "worse")))
        plain_count += z_scores[-1].max() > 1.96
    return product_count / run_count, plain_count / run_count


def measure_power(scenario, run_count, seed=0):
    """Return the proportion of weeks with a verdict of worse, and the median hour of all weeks."""
    simulator, rng = Simulator(scenario), np.random.default_rng(seed)
    hours = []
    for _ in range(run_count):
        simulator.draw_week(rng)
        hours.append(
            simulator.find_first_verdict(simulator.compute_z_scores(), ["worse"]) or np.inf
        )
    return np.isfinite(hours).mean(), np.quantile(hours, 0.5, method="higher")


def main(run_count=300):
    print(f"Equal releases, {run_count} weeks each: ever called different (plain 95% z-test)")
    for scenario in EQUAL_SCENARIOS:
        rate, plain_rate = measure_false_positives(scenario, run_count)
        print(f"  {scenario.name}: {rate:.1%} ({plain_rate:.0%})", flush=True)
    power_run_count = max(run_count // 3, 1)
    print(f"Resolution is lower, {power_run_count} weeks each: called worse, and the median hour")
    for scenario in WORSE_SCENARIOS:
        power, median_hour = measure_power(scenario, power_run_count)
        print(f"  {scenario.name}: {power:.0%}, {median_hour:g}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
