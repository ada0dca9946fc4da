"""The error and interval coverage of the corrected rate, and the CPU time of calibration.

Each run stores labels in a SQLite database, and reads the corrected estimate from it.
"""

import argparse
import json
import math
import tempfile
import time
from functools import partial
from pathlib import Path
from random import Random
from statistics import fmean, median

from monitor.calibration import review
from monitor.calibration.agreement import compute_label_agreements, list_disagreements
from monitor.calibration.core.labels import Draw
from monitor.calibration.corrector import compute_corrected_estimates
from monitor.calibration.label_export import serialize_labels
from monitor.calibration.label_import import import_label_file
from monitor.calibration.outcomes import analyze_business_outcomes
from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.domain.durations import DAY
from monitor.privacy import erasure, retention
from monitor.prometheus.exporter import StoreExporter
from monitor.stats.metrics import define_metrics
from monitor.storage import sessions
from monitor.storage.schema import labels
from tests.calibration.helpers import (
    CalibrationHarness,
    build_label_verdict_pairs,
    build_resolution_signals,
    store_sampled_labels,
)

SESSION_COUNT = 10_000


def measure_correction(
    name, pairs, label_count, run_count, *, later_pairs=(), metric="resolution", use_queue=False
):
    """Label `label_count` of `pairs` in each run, and print one row of the accuracy table.

    The corrected period is that of `later_pairs` if there are any, and otherwise that of `pairs`.
    """
    with tempfile.TemporaryDirectory() as directory:
        harness = CalibrationHarness(f"sqlite:///{directory}/monitor.db")
        frame = harness.add_sessions(pairs)
        draw = Draw(harness.now, harness.now - DAY, harness.now, len(frame), 1 / len(frame))
        since = -math.inf
        if later_pairs:
            since = harness.now
            harness.now += DAY
            harness.add_sessions(later_pairs)
        scores = define_metrics(harness.project.signals)[metric].scores

        def compute_mean_score(answer_sets):
            values = (answers[metric] for answers in answer_sets)
            return fmean(scores[value] for value in values if value in scores)

        estimates, label_means = [], []
        for _ in range(run_count):
            session_ids = replace_labels(harness, frame, draw, label_count, use_queue)
            label_means.append(compute_mean_score(map(harness.ground_truth.get, session_ids)))
            estimates.append(harness.compute_corrected_rate(since, metric).estimate)
        harness.db.close()

    period_pairs = later_pairs or pairs
    true_mean = compute_mean_score(human for human, _ in period_pairs)
    judge_mean = compute_mean_score(judge for _, judge in period_pairs)
    estimates = [estimate for estimate in estimates if estimate.value is not None]
    # Rates are printed in percentage points, and scales in their own units.
    scale = 100 if true_mean <= 1 else 1

    def format_root_mean_square_error(values):
        return f"{scale * math.sqrt(fmean((value - true_mean) ** 2 for value in values)):.2f}"

    coverage = fmean(estimate.low <= true_mean <= estimate.high for estimate in estimates)
    half_width = scale * fmean(estimate.high - estimate.low for estimate in estimates) / 2
    cells = [
        name,
        str(label_count),
        format_root_mean_square_error([judge_mean]),
        format_root_mean_square_error(label_means),
        format_root_mean_square_error(estimate.value for estimate in estimates),
        f"{coverage:.1%}",
        f"{half_width:.2f}",
        f"{len(estimates):,} of {run_count:,}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def replace_labels(harness, frame, draw, label_count, use_queue):
    """Replace all labels with a new random sample of `frame`, and return its session ids."""
    delete_labels(harness.db)
    if use_queue:
        return [label.session_id for label in harness.review_cases(label_count)]
    sample = harness.rng.sample(frame, label_count)
    with harness.db.begin_write() as tx:
        store_sampled_labels(tx, harness.project, sample, harness.get_true_answers, draw)
    return [session.id for session in sample]


def delete_labels(db):
    with db.begin_write() as tx:
        tx.execute(labels.delete())


def measure_simulated_judges(run_count):
    pairs = build_label_verdict_pairs(SESSION_COUNT, 0.65)
    measure_correction("95% sensitive, 70% specific, 65% resolved", pairs, 200, run_count)
    measure_correction(
        "The same, each label through the queue", pairs, 200, run_count // 20, use_queue=True
    )
    for label_count in (20, 50):
        measure_correction("The same, with few labels", pairs, label_count, run_count)
    later_pairs = build_label_verdict_pairs(SESSION_COUNT, 0.45)
    measure_correction(
        "A fall to 45% after the labels", pairs, 200, run_count, later_pairs=later_pairs
    )
    accurate_pairs = build_label_verdict_pairs(SESSION_COUNT, 0.92, 0.99, 0.95)
    measure_correction("99% and 95%, 92% resolved", accurate_pairs, 50, run_count)
    uninformative_pairs = build_label_verdict_pairs(SESSION_COUNT, 0.65, 0.7, 0.3)
    measure_correction("A judge no better than chance", uninformative_pairs, 200, run_count)

    greeting = {"resolution": "no_request"}
    greeting_pairs = [(greeting, greeting)] * 1200
    greeting_pairs += [(greeting, build_resolution_signals(True))] * 300
    greeting_pairs += [(build_resolution_signals(False), greeting)] * 200
    measure_correction("Greetings, confused both ways", pairs + greeting_pairs, 200, run_count)

    rng = Random(0)
    tones = rng.choices((1, 2, 3, 4, 5), (2, 8, 25, 50, 15), k=SESSION_COUNT)
    tone_pairs = [
        ({"tone": tone}, {"tone": min(tone + rng.choice((0, 0, 1)), 5)}) for tone in tones
    ]
    measure_correction("Tone, biased upwards (1 to 5)", tone_pairs, 200, run_count, metric="tone")


def measure_recorded_verdicts(path, run_count):
    """Measure the correction on the verdicts that `benchmarks.accuracy` saved to `path`."""
    resolved_pairs, unresolved_pairs = [], []
    for line in path.read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        if "resolved" in row["labels"]:
            is_resolved = row["labels"]["resolved"]
            judge_answers = {"resolution": row["signals"]["resolution"]}
            pair = (build_resolution_signals(is_resolved), judge_answers)
            (resolved_pairs if is_resolved else unresolved_pairs).append(pair)

    def build_population(rate):
        """Repeat the file's pairs, so that 200 labels are a small sampling fraction."""
        population = []
        for pairs, proportion in ((resolved_pairs, rate), (unresolved_pairs, 1 - rate)):
            count = int(SESSION_COUNT * proportion)
            population += [pairs[index % len(pairs)] for index in range(count)]
        return population

    name = f"{len(resolved_pairs)} resolved and {len(unresolved_pairs)} unresolved, mixed to 65%"
    pairs, later_pairs = build_population(0.65), build_population(0.45)
    measure_correction(name, pairs, 200, run_count)
    measure_correction(
        "A fall to 45% after the labels", pairs, 200, run_count, later_pairs=later_pairs
    )


def print_cpu_time(name, function, repeat_count=15):
    """Print the median CPU time of `repeat_count` calls of `function`."""
    durations = []
    for _ in range(repeat_count):
        started_at = time.process_time()
        function()
        durations.append(time.process_time() - started_at)
    print(f"| {name} | {1000 * median(durations):,.0f} ms |", flush=True)


def measure_erasure_time(database_url):
    with AppContext.from_settings(Settings(database_url=database_url, retention="27d")) as context:
        [project] = context.list_projects()
        apply_retention = partial(retention.apply_retention, context, project)
        session_count = retention.RETENTION_BATCH_SIZE * retention.MAX_RETENTION_BATCHES
        # The first call of a day also rewrites the text index.
        print_cpu_time(f"Retention, a day's first {session_count:,} sessions", apply_retention, 1)
        print_cpu_time(f"Retention, the next {session_count:,}", apply_retention, 1)
        while apply_retention():
            pass
        print_cpu_time("Retention, with nothing to delete", apply_retention)
        with context.db.begin_read() as tx:
            batches = sessions.iter_session_batches(
                tx, project.id, context.now() - DAY, math.inf, 1
            )
            [session] = next(batches)
            batches.close()
        erase_thread = partial(erasure.erase_threads, context, session.thread_id)
        print_cpu_time("`forget`, one thread", erase_thread, 1)


def measure_calibration_time(database_url, label_count=5000):
    with AppContext.from_settings(Settings(database_url=database_url)) as context:
        [project] = context.list_projects()
        rng = Random(0)
        now = context.now()
        week_start = now - 7 * DAY

        def generate_answers(session):
            resolution = build_resolution_signals(rng.random() < 0.7)
            return session.signals | resolution | {"tone": rng.randint(3, 5)}

        def label_next_case():
            case = review.claim_next_case(context, project, week_start)
            answers = build_resolution_signals(True)
            review.submit_label(context, project, case.session_id, case.revision, answers)

        delete_labels(context.db)
        print_cpu_time("Scrape, with no labels", StoreExporter(context).render_exposition)
        with context.db.begin_write() as tx:
            # Half of the labels are on the last week, and half on the three weeks before it.
            for since, until in ((week_start, now), (now - 28 * DAY, week_start)):
                batches = sessions.iter_session_batches(tx, project.id, since, until, 5000)
                frame = [session for batch in batches for session in rng.sample(batch, 60)]
                draw = Draw(until, since, until, len(frame), 1 / len(frame))
                sample = rng.sample(frame, label_count // 2)
                store_sampled_labels(tx, project, sample, generate_answers, draw)
        operations = {
            f"Scrape, with {label_count:,} labels": StoreExporter(context).render_exposition,
            "Draw a case and label it": label_next_case,
            "Corrected rates, 7 days": partial(
                compute_corrected_estimates, context, project, week_start
            ),
            "Agreement": partial(compute_label_agreements, context, project),
            "Disagreements": partial(list_disagreements, context, project),
            "Ratings and returns": partial(analyze_business_outcomes, context, project, week_start),
        }
        for name, operation in operations.items():
            print_cpu_time(name, operation)
        measure_label_file_time(context, project)


def measure_label_file_time(context, project):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "labels.csv"

        def export_labels():
            path.write_bytes(b"".join(serialize_labels(context, [project], as_csv=True)))

        print_cpu_time("Export the labels", export_labels, 1)
        delete_labels(context.db)
        print_cpu_time("Import them", partial(import_label_file, context, [project], path), 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verdicts", type=Path, help="use verdicts saved by benchmarks.accuracy")
    parser.add_argument(
        "--database", help="measure CPU time on a benchmarks.fill database; replaces its labels"
    )
    parser.add_argument(
        "--erase", action="store_true", help="with --database, measure erasure; deletes old text"
    )
    parser.add_argument("--runs", type=int, default=1000)
    arguments = parser.parse_args()
    if arguments.database and arguments.erase:
        measure_erasure_time(arguments.database)
    elif arguments.database:
        measure_calibration_time(arguments.database)
    else:
        print("| Case | Labels | Judge | Labels alone | Corrected | Coverage | Half-width | Runs |")
        if arguments.verdicts:
            measure_recorded_verdicts(arguments.verdicts, arguments.runs)
        else:
            measure_simulated_judges(arguments.runs)


if __name__ == "__main__":
    main()
