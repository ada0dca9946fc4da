"""The false alarm rate, detection delay and attribution accuracy of the drop detector.

uv run python -m benchmarks.drops [--seed N] [--months N] [--scenario NAME]

The detector was tuned on seeds under 100.
"""

import argparse
import copy
import time
from collections import Counter, defaultdict
from itertools import islice, product
from math import prod
from statistics import median

import numpy as np
from msgspec import Struct

from monitor.domain.durations import DAY, HOUR
from monitor.domain.tally import (
    JUDGED_MEASURE,
    OVERALL_SEGMENT,
    STATE_MEASURE,
    TallyKey,
    build_tally_keys,
)
from monitor.drops.core.causes import attribute_drop
from monitor.drops.core.detector import BUCKET_SECONDS, DropDetector
from monitor.judges.loader import load_judge_files

#: The signals of the shipped judge.
SIGNALS = next(file.signals for file in load_judge_files(None) if file.name == "support")
HISTORY_SECONDS = 14 * DAY
MONTH_SECONDS = 30 * DAY
DETECTION_TIMEOUT_SECONDS = 14 * DAY
DROP_SIZES = (0.1, 0.2, 0.4)
#: The proportion of traffic with each value, by metadata key.
SEGMENT_PROPORTIONS = {
    "department": {"it": 0.5, "hr": 0.3, "legal": 0.2},
    "channel": {"web": 0.8, "slack": 0.15, "mail": 0.05},
    "region": dict.fromkeys("abcd", 0.25),
}
NOT_DETECTED = "not detected"


class TrafficModel(Struct, frozen=True):
    """The parameters of a simulated project."""

    sessions_per_day: int
    resolution_rate: float = 0.75
    #: The amplitude of the rate's sinusoidal daily cycle.
    daily_amplitude: float = 0.03
    #: Weekends are 8 points worse with 42% of the volume, and noon has 5.7 times that of midnight.
    has_weekend_seasonality: bool = False
    #: The standard deviation of the true rate between days.
    between_day_standard_deviation: float = 0.0
    #: Each 6-hour period is sampled with one of these, chosen at random.
    sampling_probabilities: tuple[float, ...] = (1.0,)
    #: The proportion of failures that are always judged.
    always_judged_proportion: float = 0.0


class BucketParameters(Struct, frozen=True):
    """Arrays with one element per bucket."""

    starts: np.ndarray
    expected_session_counts: np.ndarray
    true_rates: np.ndarray
    sampling_probabilities: np.ndarray


class DetectionResult(Struct, frozen=True):
    """Totals over the simulated projects."""

    #: In the month after the initial history, and within that history.
    false_alarm_count: int
    initial_false_alarm_count: int
    #: For each of DROP_SIZES.
    median_delay_hours: list[float]


STANDARD_SCENARIOS = {
    f"{volume:,} a day{', weekends differ' if is_seasonal else ''}": TrafficModel(
        volume, has_weekend_seasonality=is_seasonal
    )
    for is_seasonal, volume in product((False, True), (200, 2000, 20_000))
}
STRESS_SCENARIOS = {
    "2,000 a day at 99%": TrafficModel(2000, resolution_rate=0.99, daily_amplitude=0.003),
    "2,000 a day, between-day SD of 3 points": TrafficModel(
        2000, between_day_standard_deviation=0.03
    ),
    "20,000 a day, between-day SD of 3 points": TrafficModel(
        20_000, between_day_standard_deviation=0.03
    ),
    "20,000 a day, 10% sampled, 40% of failures always judged": TrafficModel(
        20_000, sampling_probabilities=(0.1,), always_judged_proportion=0.4
    ),
    "2,000 a day, sampled at 100%, 30% or 5% by turns": TrafficModel(
        2000, sampling_probabilities=(1, 0.3, 0.05)
    ),
}
#: (name, affected segment, size of the drop within that segment).
ATTRIBUTION_SCENARIOS = (
    ("20 points overall, all in 30% of traffic", ("department", "hr"), 0.2 / 0.3),
    ("20 points overall, all in 50% of traffic", ("department", "it"), 0.4),
    ("20 points within 30% of traffic", ("department", "hr"), 0.2),
    ("20 points everywhere", OVERALL_SEGMENT, 0.2),
)


class SimulatedProject:
    """A project that starts at a random time of the week, in a random time zone.

    The `since` and `until` parameters of its methods are in seconds after `created_at`.
    """

    def __init__(self, rng, traffic):
        self._rng = rng
        self._traffic = traffic
        start_bucket = int(rng.integers(7 * DAY // BUCKET_SECONDS))
        self.created_at = 20_000 * DAY + start_bucket * BUCKET_SECONDS
        self._utc_offset_seconds = rng.integers(48) * HOUR / 2
        self._daily_phase = rng.random()
        self._daily_rates = rng.normal(
            traffic.resolution_rate, traffic.between_day_standard_deviation, 100
        )
        self._sampling_probabilities = rng.choice(traffic.sampling_probabilities, 400)

    def compute_bucket_parameters(self, since, until):
        offsets = np.arange(since, until, BUCKET_SECONDS)
        local_days = (self.created_at + offsets + self._utc_offset_seconds) / DAY
        daily_cycle = np.sin(2 * np.pi * (local_days + self._daily_phase))
        rates = self._daily_rates[offsets // DAY] + self._traffic.daily_amplitude * daily_cycle
        session_counts = np.full(
            len(offsets), self._traffic.sessions_per_day * BUCKET_SECONDS / DAY
        )
        if self._traffic.has_weekend_seasonality:
            is_weekend = local_days % 7 >= 5
            rates -= 0.08 * is_weekend
            hourly_factors = 1 - 0.7 * np.cos(2 * np.pi * local_days)
            session_counts *= np.where(is_weekend, 0.5, 1.2) * hourly_factors
        return BucketParameters(
            starts=self.created_at + offsets,
            expected_session_counts=session_counts,
            true_rates=rates,
            sampling_probabilities=self._sampling_probabilities[offsets // (6 * HOUR)],
        )

    def generate_buckets(self, since, until, drop_size=0.0):
        """Yield (start, tally) for each nonempty bucket, with the rate lowered by `drop_size`."""
        parameters = self.compute_bucket_parameters(since, until)
        probabilities = parameters.sampling_probabilities
        successes = parameters.expected_session_counts * (parameters.true_rates - drop_size)
        failures = parameters.expected_session_counts * (1 - parameters.true_rates + drop_size)
        always_judged = failures * self._traffic.always_judged_proportion
        failures -= always_judged
        unsampled = (successes + failures) * (1 - probabilities)
        means = [successes * probabilities, failures * probabilities, always_judged, unsampled]
        columns = self._rng.poisson(means).tolist()
        rows = zip(parameters.starts.tolist(), probabilities.tolist(), *columns, strict=True)
        for start, probability, *counts in rows:
            if any(counts):
                yield start, build_resolution_tally(probability, *counts)

    def train_detector(self):
        """Return a detector that has processed the initial history."""
        detector = DropDetector(SIGNALS)
        process_buckets(detector, self.generate_buckets(0, HISTORY_SECONDS))
        return detector


def build_resolution_tally(
    probability, success_count, failure_count, always_judged_count=0, unsampled_count=0
):
    """Return only the keys that affect resolution, so that thousands of months run quickly."""
    tally = {
        TallyKey("resolution", "assumed", probability, "v"): success_count,
        TallyKey("resolution", "unresolved", probability, "v"): failure_count,
    }
    if probability < 1:
        tally[TallyKey("resolution", "unresolved", 1.0, "v")] = always_judged_count
        tally[TallyKey(JUDGED_MEASURE, True, 1.0, "v")] = always_judged_count
        tally[TallyKey(JUDGED_MEASURE, True, probability, "v")] = success_count + failure_count
        tally[TallyKey(STATE_MEASURE, "unsampled", 1.0, "")] = unsampled_count
    return tally


def process_buckets(detector, buckets):
    for start, tally in buckets:
        detector.process_bucket(start, tally)


def find_first_drop(detector, buckets):
    """Process `buckets` until resolution has an open drop, and return that drop or None."""
    for start, tally in buckets:
        detector.process_bucket(start, tally)
        if detector.get_status("resolution").state == "dropped":
            return detector.drops[-1]
    return None


def measure_detection(rng, traffic, month_count):
    """Simulate a new project for each month, and inject drops into copies of its detector."""
    false_alarm_count = initial_false_alarm_count = 0
    delays_by_size = defaultdict(list)
    for _ in range(month_count):
        project = SimulatedProject(rng, traffic)
        detector = project.train_detector()
        if detector.get_status("resolution").state == "steady":
            for size in DROP_SIZES:
                delays_by_size[size].append(measure_detection_delay(project, detector, size))
        initial_count = len(detector.drops)
        month = project.generate_buckets(HISTORY_SECONDS, HISTORY_SECONDS + MONTH_SECONDS)
        process_buckets(detector, month)
        initial_false_alarm_count += initial_count
        false_alarm_count += len(detector.drops) - initial_count
    median_delay_hours = [median(delays_by_size[size]) / HOUR for size in DROP_SIZES]
    return DetectionResult(false_alarm_count, initial_false_alarm_count, median_delay_hours)


def measure_detection_delay(project, detector, drop_size):
    """Return the seconds until a copy of `detector` detects the drop, or inf on a timeout."""
    end = HISTORY_SECONDS + DETECTION_TIMEOUT_SECONDS
    buckets = project.generate_buckets(HISTORY_SECONDS, end, drop_size)
    drop = find_first_drop(copy.deepcopy(detector), buckets)
    return drop.detected_at - project.created_at - HISTORY_SECONDS if drop else np.inf


def simulate_attribution(rng, traffic, affected_segment, drop_size):
    """Inject a drop into `affected_segment`.

    Return the top segment of `attribute_drop` at detection and an hour later. Each is None if no
    segment is reported, and NOT_DETECTED if no drop is.
    """
    # A stratum is one combination of metadata values.
    strata = [
        dict(zip(SEGMENT_PROPORTIONS, values, strict=True))
        for values in product(*SEGMENT_PROPORTIONS.values())
    ]
    stratum_proportions = [
        prod(SEGMENT_PROPORTIONS[key][value] for key, value in stratum.items())
        for stratum in strata
    ]
    stratum_segments = [(OVERALL_SEGMENT, *stratum.items()) for stratum in strata]
    project = SimulatedProject(rng, traffic)
    parameters = project.compute_bucket_parameters(0, HISTORY_SECONDS + 7 * DAY)
    starts = parameters.starts

    # These arrays have a row for each bucket and a column for each stratum.
    is_affected = np.outer(
        starts >= project.created_at + HISTORY_SECONDS,
        [affected_segment in segments for segments in stratum_segments],
    )
    rates = parameters.true_rates[:, None] - drop_size * is_affected
    session_counts = np.outer(parameters.expected_session_counts, stratum_proportions)
    successes, failures = rng.poisson([session_counts * rates, session_counts * (1 - rates)])

    totals = zip(starts.tolist(), successes.sum(1).tolist(), failures.sum(1).tolist(), strict=True)
    buckets = ((start, build_resolution_tally(1.0, *counts)) for start, *counts in totals)
    detector = DropDetector(SIGNALS)
    process_buckets(detector, islice(buckets, HISTORY_SECONDS // BUCKET_SECONDS))
    drop = find_first_drop(detector, buckets)
    if drop is None:
        return [NOT_DETECTED, NOT_DETECTED]

    def build_segment_tallies(since, until):
        is_in_period = (starts >= since) & (starts < until)
        success_counts = successes[is_in_period].sum(0).tolist()
        failure_counts = failures[is_in_period].sum(0).tolist()
        tallies = defaultdict(Counter)
        for segments, *counts in zip(stratum_segments, success_counts, failure_counts, strict=True):
            for segment in segments:
                tallies[segment].update(build_resolution_tally(1.0, *counts))
        return tallies

    before = build_segment_tallies(drop.started_at - 7 * DAY, drop.started_at)
    top_segments = []
    for delay_seconds in (0, HOUR):
        during = build_segment_tallies(drop.started_at, drop.detected_at + delay_seconds)
        segments = attribute_drop("resolution", SIGNALS, before, during).segments
        top_segments.append((segments[0].key, segments[0].value) if segments else None)
    return top_segments


def measure_replay_seconds(rng):
    """Return the CPU time to replay 35 days with all five metrics, and to copy the detector."""
    buckets = []
    for start in range(0, 35 * DAY, BUCKET_SECONDS):
        tally = Counter()
        for index, count in enumerate(rng.poisson(10, 5).tolist()):
            answers = {
                name: signal.values[index % len(signal.values)] for name, signal in SIGNALS.items()
            }
            keys = build_tally_keys("judged", "no" if index else "yes", 1.0, "v", answers)
            tally.update(dict.fromkeys(keys, count))
        buckets.append((start, tally))
    started_at = time.process_time()
    detector = DropDetector(SIGNALS)
    process_buckets(detector, buckets)
    replayed_at = time.process_time()
    copy.deepcopy(detector)
    return replayed_at - started_at, time.process_time() - replayed_at


def print_detection_table(rng, month_count, scenario_name):
    print("| Sessions | False alarms a month | In the first 14 days | 10 points | 20 | 40 |")
    print("|---|---|---|---|---|---|")
    scenario_groups = ((STANDARD_SCENARIOS, month_count), (STRESS_SCENARIOS, month_count // 2))
    for scenarios, run_count in scenario_groups:
        for name, traffic in scenarios.items():
            if scenario_name not in (None, name):
                continue
            result = measure_detection(rng, traffic, run_count)
            alarm_count = result.false_alarm_count
            cells = [
                name,
                f"{alarm_count / run_count:.3f} ({alarm_count} in {run_count})",
                f"{result.initial_false_alarm_count / run_count:.3f}",
                *(f"{hours:.2f} h" for hours in result.median_delay_hours),
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


def print_attribution_table(rng, run_count):
    print("\n| Injected at 2,000 a day | Evaluated | Correct | Wrong | No segment | Not detected |")
    print("|---|---|---|---|---|---|")
    for name, affected_segment, drop_size in ATTRIBUTION_SCENARIOS:
        results = [
            simulate_attribution(rng, TrafficModel(2000), affected_segment, drop_size)
            for _ in range(run_count)
        ]
        for index, evaluation_time in enumerate(("at detection", "an hour later")):
            outcome_counts = Counter(result[index] for result in results)
            correct_count = outcome_counts.pop(affected_segment, 0)
            no_segment_count = outcome_counts.pop(None, 0)
            undetected_count = outcome_counts.pop(NOT_DETECTED, 0)
            counts = (correct_count, outcome_counts.total(), no_segment_count, undetected_count)
            cells = [name, evaluation_time, *(f"{count / run_count:.1%}" for count in counts)]
            print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--months", type=int, default=200)
    parser.add_argument(
        "--scenario", choices=[*STANDARD_SCENARIOS, *STRESS_SCENARIOS], help="print only this row"
    )
    arguments = parser.parse_args()
    print_detection_table(
        np.random.default_rng(arguments.seed), arguments.months, arguments.scenario
    )
    if arguments.scenario:
        return
    rng = np.random.default_rng(arguments.seed + 1)
    print_attribution_table(rng, arguments.months)
    replay_seconds, copy_seconds = measure_replay_seconds(rng)
    print(f"\nReplay of 35 days: {replay_seconds:.2f} s. Checkpoint: {copy_seconds:.3f} s.")
    print(f"Total CPU time: {time.process_time():.0f} s.")


if __name__ == "__main__":
    main()
