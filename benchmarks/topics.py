"""Accuracy, CPU time and stability of topics on labelled conversation files, and on the demo.

A file has one conversation a line, with `labels.topic` or one task in `meta.tasks`.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import topics_data
from benchmarks.topics_data import SUBSETS, build_dataset, compute_accuracy
from monitor.topics.core.assignment import assign_embeddings
from monitor.topics.core.fitting import find_new_prototypes, fit_prototypes, match_topics
from monitor.topics.models import DEFAULT_LOCAL_MODEL

#: Parameters were chosen on subsets with lower seeds.
FIRST_SEED = 100
PEER_SUBSETS = ("all", "uneven")
WITHHELD_LABEL_COUNT = 10
MAX_WITHHELD_REQUEST_COUNT = 40


def fit_dataset(dataset):
    return fit_prototypes(dataset.vectors, dataset.requests.tolist())


def measure_fit(dataset):
    """Return the accuracy, the CPU time, and the numbers of requests, labels and topics."""
    start_time = time.process_time()
    prototypes = fit_dataset(dataset)
    clusters = assign_embeddings(dataset.vectors, prototypes)
    seconds = time.process_time() - start_time
    counts = len(clusters), len(set(dataset.labels)), len(prototypes)
    return compute_accuracy(dataset.labels, clusters), seconds, *counts


def measure_stability(dataset):
    """Return the shares of sessions that keep their topic after 10% more data, and the additions.

    The first share is for the automatic refit, and the second for `--refit`.
    """
    old = dataset.select_rows(slice(round(len(dataset.labels) / 1.1)))
    prototypes = fit_dataset(old)
    added = find_new_prototypes(dataset.vectors, dataset.requests.tolist(), prototypes)
    before = assign_embeddings(old.vectors, prototypes)
    after = assign_embeddings(old.vectors, prototypes + added)
    labels = assign_embeddings(old.vectors, fit_dataset(dataset))
    matches = match_topics(labels, (before + 1).tolist()) | {-1: 0}
    from_scratch = np.array([matches.get(label, -2) - 1 for label in labels])
    return (before == after).mean(), (before == from_scratch).mean(), len(added)


def measure_discovery(dataset, name, rng):
    """Mix requests of `name` into the last tenth. Return whether new topics get most of them."""
    old_indexes = rng.permutation(np.flatnonzero(dataset.labels != name))
    new_indexes = np.flatnonzero(dataset.labels == name)[:MAX_WITHHELD_REQUEST_COUNT]
    earlier, later = np.split(old_indexes, [len(old_indexes) * 9 // 10])
    prototypes = fit_dataset(dataset.select_rows(earlier))
    grown = dataset.select_rows([*earlier, *rng.permutation([*later, *new_indexes])])
    added = find_new_prototypes(grown.vectors, grown.requests.tolist(), prototypes)
    clusters = assign_embeddings(dataset.vectors[new_indexes], prototypes + added)
    return (clusters >= len(prototypes)).mean() > 0.5


def run_bertopic(python, datasets):
    """Return the accuracy and CPU time of BERTopic on each dataset."""
    with TemporaryDirectory() as directory:
        paths = [f"{directory}/{index}.npz" for index in range(len(datasets))]
        for path, dataset in zip(paths, datasets, strict=True):
            np.savez(path, texts=dataset.requests, vectors=dataset.vectors)
        command = [python, Path(__file__).with_name("topics_bertopic.py"), *paths]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return [
        (compute_accuracy(dataset.labels, run["clusters"]), run["seconds"])
        for dataset, run in zip(datasets, map(json.loads, output.splitlines()), strict=True)
    ]


def print_refits(name, runs):
    kept, kept_from_scratch, added_counts = np.array([measure_stability(run) for run in runs]).T
    rng = np.random.default_rng(FIRST_SEED)
    withheld = rng.permutation(np.unique(runs[0].labels))[:WITHHELD_LABEL_COUNT]
    found_count = sum(measure_discovery(runs[0], label, rng) for label in withheld)
    print(
        f"{name}: at least {kept.min():.1%} keep their topic ({kept_from_scratch.mean():.1%} on "
        f"average with --refit), {added_counts.sum():.0f} topics added without a new label; "
        f"{found_count} of {len(withheld)} withheld labels found"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--bertopic", metavar="PYTHON", help="an interpreter that has BERTopic")
    parser.add_argument("--model", default=DEFAULT_LOCAL_MODEL)
    parser.add_argument("--runs", type=int, default=3, help="random orders or subsets of each set")
    parser.add_argument("--refits", action="store_true", help="also measure stability")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    threadpool_limits(1)

    sources = {path.stem: list(topics_data.read_conversations(path)) for path in arguments.files}
    sources["demo"] = list(topics_data.generate_demo_conversations())
    runs_by_case = {}
    for name, conversations in sources.items():
        plain = build_dataset(conversations, arguments.model)
        greeted = build_dataset(topics_data.prepend_greetings(conversations), arguments.model)
        cases = [(subset, plain, select) for subset, select in SUBSETS.items()]
        for subset, dataset, select in [*cases, ("after a greeting", greeted, SUBSETS["all"])]:
            runs_by_case[name, subset] = [
                dataset.select_rows(select(dataset.labels, np.random.default_rng(seed)))
                for seed in range(FIRST_SEED, FIRST_SEED + arguments.runs)
            ]
    peer_results = {}
    if arguments.bertopic:
        cases = [case for case in runs_by_case if case[1] in PEER_SUBSETS]
        runs = [run for case in cases for run in runs_by_case[case]]
        means = np.reshape(run_bertopic(arguments.bertopic, runs), (len(cases), -1, 2)).mean(axis=1)
        peer_results = dict(zip(cases, means, strict=True))
    for case, runs in runs_by_case.items():
        line = "accuracy {:.3f} in {:.2f} s of CPU, {:.0f} requests, {:.0f} labels, {:.0f} topics"
        line = line.format(*np.mean([measure_fit(run) for run in runs], axis=0))
        if case in peer_results:
            line += "; BERTopic {:.3f} in {:.2f} s".format(*peer_results[case])
        print(f"{', '.join(case)}: {line}")
    for name in sources if arguments.refits else ():
        print_refits(name, runs_by_case[name, "all"])


if __name__ == "__main__":
    main()
