"""The drop detector under judge changes, slow declines and changes of traffic mix.

uv run python -m benchmarks.drop_changes [--seed N] [--runs N]
"""

import argparse
import copy
import time
from collections import Counter, defaultdict
from statistics import median

import numpy as np

from benchmarks.drop_traffic import build_judged_session
from benchmarks.drops import (
    HISTORY_SECONDS,
    SIGNALS,
    SimulatedProject,
    TrafficModel,
    build_resolution_tally,
    find_first_drop,
    process_buckets,
)
from monitor.domain.durations import DAY, HOUR
from monitor.domain.tally import OVERALL_SEGMENT
from monitor.drops.carry_over import MAX_SAMPLE_SIZE
from monitor.drops.core.carry_over import CarryOver, JudgeHistory, group_pairs
from monitor.drops.core.causes import attribute_drop
from monitor.drops.core.detector import DropDetector

#: The probabilities that the new judge fails a resolved session, and resolves a failed one.
FALSE_NEGATIVE_RATE, FALSE_POSITIVE_RATE = 0.15, 0.05


def compute_new_judge_rate(old_rate):
    return old_rate * (1 - FALSE_NEGATIVE_RATE) + (1 - old_rate) * FALSE_POSITIVE_RATE


def draw_carry_over(rng, old_rate):
    pairs = []
    for is_resolved in rng.random(MAX_SAMPLE_SIZE) < old_rate:
        old, new = (
            {"resolution": "assumed" if value else "unresolved"}
            for value in (is_resolved, rng.random() < compute_new_judge_rate(is_resolved))
        )
        pairs.append((build_judged_session("v", old), new))
    return CarryOver("new", 0.0, True, group_pairs(pairs))


def generate_new_judge_buckets(project, old_rate, day_count):
    """Yield the new judge's buckets, for sessions of which the old one would resolve `old_rate`."""
    end = HISTORY_SECONDS + day_count * DAY
    drop_size = 0.75 - compute_new_judge_rate(old_rate)
    for start, tally in project.generate_buckets(HISTORY_SECONDS, end, drop_size):
        yield start, {key._replace(version="new"): count for key, count in tally.items()}


def print_judge_change_table(rng, run_count):
    print("| Sessions | Changes that paged in 14 days | 20 points | 40 |\n|---|---|---|---|")
    for volume in (200, 2000, 20_000):
        page_count, delays = 0, defaultdict(list)
        for _ in range(run_count):
            project = SimulatedProject(rng, TrafficModel(volume))
            history = JudgeHistory(carry_overs=[draw_carry_over(rng, 0.75)])
            detector = DropDetector(SIGNALS, judge_history=history)
            process_buckets(detector, project.generate_buckets(0, HISTORY_SECONDS))
            for size in (0.2, 0.4):
                buckets = generate_new_judge_buckets(project, 0.75 - size, 7)
                drop = find_first_drop(copy.deepcopy(detector), buckets)
                changed_at = project.created_at + HISTORY_SECONDS
                delays[size].append((drop.detected_at - changed_at) / HOUR if drop else np.inf)
            page_count += bool(
                find_first_drop(detector, generate_new_judge_buckets(project, 0.75, 14))
            )
        medians = " | ".join(
            f"{median(hours):.2f} h, {hours.count(np.inf)} missed" for hours in delays.values()
        )
        print(f"| {volume:,} a day | {page_count} in {run_count} | {medians} |", flush=True)


def print_decline_table(rng, run_count):
    print("\n| Sessions | Reported | Median day | First as a decline | Median baseline |")
    print("|---|---|---|---|---|")
    for volume in (50, 200, 2000):
        days, baselines, decline_count = [], [], 0
        for _ in range(run_count):
            project = SimulatedProject(rng, TrafficModel(volume))
            detector = project.train_detector()
            for day in range(56):
                since = HISTORY_SECONDS + day * DAY
                buckets = project.generate_buckets(since, since + DAY, 0.02 * day / 7)
                if drop := find_first_drop(detector, buckets):
                    days.append(day)
                    baselines.append(drop.baseline)
                    decline_count += drop.kind == "decline"
                    break
        cells = f"{len(days)} in {run_count} | {median(days):.0f} | {decline_count}"
        print(f"| {volume:,} a day | {cells} | {median(baselines):.1%} |", flush=True)


def draw_mix_tallies(rng, session_count, refund_proportion):
    """Refunds resolve at 35% and other topics at 85%. The channel is independent of both."""
    tallies = defaultdict(Counter)
    other_proportion = (1 - refund_proportion) / 3
    for topic in ("refund", "a", "b", "c"):
        proportion, rate = (
            (refund_proportion, 0.35) if topic == "refund" else (other_proportion, 0.85)
        )
        for channel, channel_proportion in (("web", 0.7), ("mail", 0.3)):
            mean_count = session_count * proportion * channel_proportion
            counts = rng.poisson([mean_count * rate, mean_count * (1 - rate)]).tolist()
            for segment in (OVERALL_SEGMENT, ("topic", topic), ("channel", channel)):
                tallies[segment].update(build_resolution_tally(1.0, *counts))
    return tallies


def print_mix_table(rng, run_count):
    print("\n| Sessions in the drop | Mix reported | A segment blamed |\n|---|---|---|")
    for session_count in (100, 1000):
        mix_count = blame_count = 0
        for _ in range(run_count):
            before, during = (
                draw_mix_tallies(rng, 14_000, 0.1),
                draw_mix_tallies(rng, session_count, 0.5),
            )
            attribution = attribute_drop("resolution", SIGNALS, before, during)
            mix_count += attribution.mix is not None and attribution.mix.value == "refund"
            blame_count += bool(attribution.segments)
        print(f"| {session_count:,} | {mix_count} in {run_count} | {blame_count} in {run_count} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--runs", type=int, default=40)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    print_judge_change_table(rng, arguments.runs)
    print_decline_table(rng, arguments.runs)
    print_mix_table(rng, 5 * arguments.runs)
    print(f"\nTotal CPU time: {time.process_time():.0f} s.")


if __name__ == "__main__":
    main()
