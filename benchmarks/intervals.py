"""The coverage probability of the 95% confidence intervals of `summarize_tally`.

uv run python -m benchmarks.intervals
"""

import timeit
from collections import Counter
from copy import replace
from itertools import product
from random import Random

import numpy as np
from msgspec import Struct

from benchmarks.drops import SIGNALS
from benchmarks.fill import PROJECT, build_synthetic_session
from monitor.domain.project import Project
from monitor.domain.tally import build_tally_keys
from monitor.domain.usage_tally import build_sampling_counts, weight_sampled_tally
from monitor.stats.rates import summarize_tally

RUN_COUNT = 4000
TOPIC_RUN_COUNT = 2000
#: The probabilities of the scores 1 to 5. Skewed, with a rare low score, which is the hard case
#: for a small sample.
TONE_DISTRIBUTION = (0.02, 0.02, 0.08, 0.58, 0.3)
#: By whether the session is resolved.
SATISFACTION_DISTRIBUTIONS = {
    True: (0.01, 0.04, 0.15, 0.45, 0.35),
    False: (0.35, 0.35, 0.2, 0.08, 0.02),
}
HANDOFF_PROBABILITIES = {True: 0.05, False: 0.6}


class SamplingDesign(Struct, frozen=True):
    """A population of sessions, and how they are sampled for the judge."""

    name: str
    session_count: int
    resolution_rate: float
    #: Each is equally likely.
    sampling_probabilities: tuple[float, ...]
    #: The proportions of failures and of successes that are always judged.
    always_judged_failures: float = 0.0
    always_judged_successes: float = 0.0
    #: The proportion of failures that get no verdict, and their state if they are sampled.
    missing_failures: float = 0.0
    missing_state: str = "failed"
    #: The sampling probability of those failures, if pacing has lowered it.
    missing_probability: float | None = None


DESIGNS = [
    SamplingDesign("all of 30", 30, 0.75, (1.0,)),
    SamplingDesign("all of 2,000", 2000, 0.75, (1.0,)),
    SamplingDesign("all of 200, rate 97%", 200, 0.97, (1.0,)),
    SamplingDesign("10% of 500", 500, 0.75, (0.1,)),
    SamplingDesign("100%, 30% or 5% of 300", 300, 0.75, (1.0, 0.3, 0.05)),
    SamplingDesign("100%, 30% or 5% of 3,000", 3000, 0.75, (1.0, 0.3, 0.05)),
    SamplingDesign("5% of 400, always-judged", 400, 0.75, (0.05,), 0.4, 0.02),
    SamplingDesign("5% of 2,000, always-judged", 2000, 0.75, (0.05,), 0.4, 0.02),
    SamplingDesign("1% of 20,000, always-judged", 20_000, 0.75, (0.01,), 0.8, 0.02),
    SamplingDesign("2% of 5,000, always-judged, rate 90%", 5000, 0.9, (0.02,), 0.6, 0.02),
]
#: Every missing verdict is of a failure. The true resolution rate is 60%.
MISSING_VERDICT_DESIGNS = [
    SamplingDesign("all of 50, 15% refused", 50, 0.6, (1.0,), missing_failures=0.375),
    SamplingDesign("all of 2,000, 15% refused", 2000, 0.6, (1.0,), missing_failures=0.375),
    SamplingDesign("all of 2,000, 1% refused", 2000, 0.6, (1.0,), missing_failures=0.025),
    SamplingDesign("all of 2,000, every failure refused", 2000, 0.6, (1.0,), missing_failures=1.0),
    SamplingDesign("10% of 1,000, 15% refused", 1000, 0.6, (0.1,), missing_failures=0.375),
    SamplingDesign(
        "100%, 30% or 5% of 3,000, 15% refused", 3000, 0.6, (1.0, 0.3, 0.05), missing_failures=0.375
    ),
    SamplingDesign("5% of 2,000, always-judged, 15% refused", 2000, 0.6, (0.05,), 0.4, 0.02, 0.375),
    SamplingDesign("10% of 1,000, 15% unreadable", 1000, 0.6, (0.1,), 0, 0, 0.375, "unreadable"),
    SamplingDesign("10% of 2,000, 15% waiting", 2000, 0.6, (0.1,), 0, 0, 0.375, "due"),
    SamplingDesign(
        "all of 2,000, 15% sampled at 1% and waiting", 2000, 0.6, (1.0,), 0, 0, 0.375, "due", 0.01
    ),
]


def build_population(design):
    """Return each category of session as (probability, tally keys), and each metric's true mean."""
    categories, true_means = [], Counter()
    # Half of the hand-offs are detected by a rule, and the others only by the judge.
    for is_resolved, satisfaction, tone, handoff_detector in product(
        (True, False), range(1, 6), range(1, 6), ("rule", "judge", None)
    ):
        is_handed_off = handoff_detector is not None
        handoff_probability = HANDOFF_PROBABILITIES[is_resolved]
        mass = design.resolution_rate if is_resolved else 1 - design.resolution_rate
        mass *= SATISFACTION_DISTRIBUTIONS[is_resolved][satisfaction - 1]
        mass *= TONE_DISTRIBUTION[tone - 1]
        mass *= handoff_probability / 2 if is_handed_off else 1 - handoff_probability
        true_means["resolution"] += mass * is_resolved
        true_means["containment"] += mass * (not is_handed_off)
        true_means["satisfaction"] += mass * satisfaction
        true_means["tone"] += mass * tone

        answers = {
            "resolution": "assumed" if is_resolved else "unresolved",
            "satisfaction": satisfaction,
            "tone": tone,
            "handed_off": is_handed_off,
        }
        handoff = "yes" if handoff_detector == "rule" else "unknown"
        if not is_resolved and design.missing_failures:
            categories += _build_missing_categories(design, mass * design.missing_failures, handoff)
            mass *= 1 - design.missing_failures
        always_judged = (
            design.always_judged_successes if is_resolved else design.always_judged_failures
        )
        always_judged_keys = build_tally_keys("judged", handoff, 1.0, "v", answers)
        categories.append((mass * always_judged, always_judged_keys))
        mass *= (1 - always_judged) / len(design.sampling_probabilities)
        for probability in design.sampling_probabilities:
            judged_keys = build_tally_keys("judged", handoff, probability, "v", answers)
            unsampled_keys = build_tally_keys("unsampled", handoff, probability, "", None)
            categories.append((mass * probability, judged_keys))
            categories.append((mass * (1 - probability), unsampled_keys))
    return categories, true_means


def _build_missing_categories(design, mass, handoff):
    """Return the categories of the failures, with probability `mass`, that get no verdict."""
    probabilities = design.sampling_probabilities
    if design.missing_probability:
        probabilities = (design.missing_probability,)
    categories = []
    for probability in probabilities:
        sampled_proportion = 1.0 if design.missing_state == "unreadable" else probability
        for state, proportion in (
            (design.missing_state, sampled_proportion),
            ("unsampled", 1 - sampled_proportion),
        ):
            keys = build_tally_keys(state, handoff, probability, "", None)
            categories.append((mass * proportion / len(probabilities), keys))
    return categories


def measure_coverage(rng, design, run_count=RUN_COUNT):
    """Return the empirical coverage of each metric's interval, and the tally of the last run."""
    categories, true_means = build_population(design)
    all_keys = list(dict.fromkeys(key for _, keys in categories for key in keys))
    incidence_matrix = np.array(
        [[key in keys for key in all_keys] for _, keys in categories], dtype=int
    )
    samples = rng.multinomial(design.session_count, [mass for mass, _ in categories], run_count)
    covered_counts = Counter()
    for key_counts in (samples @ incidence_matrix).tolist():
        tally = Counter(dict(zip(all_keys, key_counts, strict=True)))
        estimates = summarize_tally(tally, SIGNALS).metrics
        for name, true_mean in true_means.items():
            covered_counts[name] += (estimates[name].low or 0) <= true_mean <= estimates[name].high
    return {name: covered_counts[name] / run_count for name in true_means}, tally


def measure_topic_coverage(session_count, probability):
    """Simulate a topic that only sampled sessions have. Its hand-offs are always judged."""
    rng, project = Random(0), Project(1, PROJECT)
    population = [build_synthetic_session(rng, 1, project, 0, False, "v1") for _ in range(20_000)]
    entries = []
    for session in population:
        session_probability = 1.0 if session.handoff == "yes" else probability
        counts = replace(session, probability=session_probability).tally_counts
        counts |= build_sampling_counts(counts, "judged", session_probability)
        entries.append((session_probability, counts))
    true_values = summarize_tally(
        Counter(key for session in population for key in session.tally_keys), SIGNALS
    ).metrics
    hit_counts = dict.fromkeys(("resolution", "containment"), 0)
    for _ in range(TOPIC_RUN_COUNT):
        tally = Counter()
        for session_probability, counts in rng.choices(entries, k=session_count):
            if rng.random() < session_probability:
                tally.update(counts)
        metrics = summarize_tally(weight_sampled_tally(tally), SIGNALS).metrics
        for name in hit_counts:
            hit_counts[name] += metrics[name].low <= true_values[name].value <= metrics[name].high
    return {name: count / TOPIC_RUN_COUNT for name, count in hit_counts.items()}


def main():
    rng = np.random.default_rng(2)
    print("| Judged | Resolution | Containment | Satisfaction | Tone |\n|---|---|---|---|---|")
    for design in (*DESIGNS, *MISSING_VERDICT_DESIGNS):
        coverage, tally = measure_coverage(rng, design)
        cells = [design.name, *(f"{proportion:.1%}" for proportion in coverage.values())]
        print(f"| {' | '.join(cells)} |")
    call_count = 100
    timings = timeit.repeat(lambda: summarize_tally(tally, SIGNALS), number=call_count, repeat=20)
    print(f"\nsummarize_tally: {1000 * min(timings) / call_count:.2f} ms for {len(tally)} keys")
    print("\n| Judged in a topic | Resolution | Containment |\n|---|---|---|")
    for topic_size, probability in ((100, 0.3), (1000, 0.05)):
        resolution, containment = measure_topic_coverage(topic_size, probability).values()
        print(f"| {probability:.0%} of {topic_size:,} | {resolution:.1%} | {containment:.1%} |")


if __name__ == "__main__":
    main()
