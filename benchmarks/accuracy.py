"""How often the embedded judge, as shipped, agrees with a file's labels, and how long it takes.

uv run python -m benchmarks.accuracy star.jsonl --sample 100 --save verdicts.jsonl

A line's task types are its `meta.tasks`. To measure on held-out task types, pass the ones that were
used for tuning to `--exclude-tasks`.
"""

import argparse
import asyncio
import json
import os
import random
import time
from pathlib import Path
from statistics import mean, median
from zlib import crc32

from monitor.domain.errors import MonitorError
from monitor.domain.judge import Judge
from monitor.domain.verdict import PermanentJudgeError
from monitor.judges.backends.local.backend import DEFAULT_LOCAL_MODEL, LocalBackend
from monitor.judges.loader import load_judge_files
from monitor.sources.files import InvalidRecord, read_conversations

RESOLVED_VALUES = ("confirmed", "assumed")
#: For each label, the function that predicts it from a verdict's signals.
LABEL_PREDICTORS = {
    "resolved": lambda signals: signals["resolution"] in RESOLVED_VALUES,
    "handed_off": lambda signals: signals["handed_off"],
    "user_annoyed": lambda signals: signals["satisfaction"] <= 2,
}


def is_in_tuning_set(conversation):
    """Return True for the third of conversations on which the shipped questions were tuned."""
    return crc32(conversation.id.encode()) % 3 == 0


def load_task_types(path):
    """Return the `meta.tasks` of each conversation in the JSON Lines file `path`, by id."""
    with path.open("rb") as file:
        records = (json.loads(line) for line in file if line.strip())
        return {
            str(record.get("id")): record.get("meta", {}).get("tasks", []) for record in records
        }


def load_conversations(path):
    conversations = list(read_conversations(path, time.time()))
    for conversation in conversations:
        if isinstance(conversation, InvalidRecord):
            raise MonitorError(str(conversation))
    return conversations


def exclude_task_types(conversations, task_types, excluded_types):
    """Return the `conversations` that have none of `excluded_types` in `task_types`."""
    known_types = set().union(*task_types.values())
    if unknown_types := excluded_types - known_types:
        raise MonitorError(
            f"--exclude-tasks: no conversation has {', '.join(sorted(unknown_types))} in "
            f"`meta.tasks`. The file has: {', '.join(sorted(known_types)) or 'none'}."
        )
    return [
        conversation
        for conversation in conversations
        if excluded_types.isdisjoint(task_types.get(conversation.id, ()))
    ]


def draw_balanced_sample(conversations, label, size, seed):
    """Alternate true and false labels, so that a smaller sample is a prefix of a larger one."""
    conversations_by_label = {True: [], False: []}
    for conversation in conversations:
        if "resolution" in conversation.labels:
            accepted = conversation.labels["resolution"]
            first = accepted[0] if isinstance(accepted, list) else accepted
            conversation.labels.setdefault("resolved", first in RESOLVED_VALUES)
        if label in conversation.labels and not is_in_tuning_set(conversation):
            conversations_by_label[bool(conversation.labels[label])].append(conversation)
    if not all(conversations_by_label.values()):
        raise MonitorError(f"The file needs `{label}` both true and false; choose another --label.")
    for group in conversations_by_label.values():
        random.Random(seed).shuffle(group)
    return [
        conversation
        for pair in zip(*conversations_by_label.values(), strict=False)
        for conversation in pair
    ][:size]


def compute_wilson_interval(correct_count, count, z=1.96):
    center = (correct_count + z**2 / 2) / (count + z**2)
    half_width = (
        z * (correct_count * (count - correct_count) / count + z**2 / 4) ** 0.5 / (count + z**2)
    )
    return center - half_width, center + half_width


def count_correct(label, rows, expected):
    """Return (correct verdicts, verdicts) among the `rows` whose `label` is `expected`."""
    group = [row for row in rows if row["labels"].get(label) is expected]
    return sum(LABEL_PREDICTORS[label](row["signals"]) is expected for row in group), len(group)


def format_correct_counts(label, rows):
    return "right on {}/{} true, {}/{} false".format(
        *count_correct(label, rows, True), *count_correct(label, rows, False)
    )


def format_accuracy(label, rows):
    """Format balanced accuracy. Newcombe's method combines the two classes' Wilson intervals."""
    rates, lower_variance, upper_variance = [], 0.0, 0.0
    for expected in (True, False):
        correct_count, count = count_correct(label, rows, expected)
        if not count:
            return None
        rate = correct_count / count
        low, high = compute_wilson_interval(correct_count, count)
        rates.append(rate)
        lower_variance, upper_variance = (
            lower_variance + (rate - low) ** 2,
            upper_variance + (high - rate) ** 2,
        )
    value = mean(rates)
    interval = f"{value - lower_variance**0.5 / 2:.2f} to {value + upper_variance**0.5 / 2:.2f}"
    return (
        f"{label}: balanced accuracy {value:.2f} ({interval}); {format_correct_counts(label, rows)}"
    )


async def judge_conversations(conversations, task_types, model, output_file):
    backend = LocalBackend(model)
    judge = Judge.from_files(load_judge_files(None), backend.model)
    rows = []
    await backend.check_readiness()
    for conversation in conversations:
        wall_start, cpu_start = time.perf_counter(), backend.cpu_seconds
        try:
            verdict = await backend.judge_transcript(judge, conversation.messages)
        except PermanentJudgeError as error:
            print(f"{conversation.id}: {error}")
            continue
        row = {
            "id": conversation.id,
            "tasks": task_types.get(conversation.id, []),
            "signals": verdict.signals,
            "labels": conversation.labels,
            "seconds": round(time.perf_counter() - wall_start, 2),
            "cpu_seconds": round(backend.cpu_seconds - cpu_start, 2),
            "judge_version": verdict.judge_version,
            "reasoning": verdict.reasoning,
        }
        rows.append(row)
        print(json.dumps(row), file=output_file, flush=True)
    await backend.aclose()
    return rows


def print_results(rows, sample_size, label):
    print(f"{len(rows)} of {sample_size} conversations got a verdict")
    if not rows:
        return
    print(*filter(None, (format_accuracy(label, rows) for label in LABEL_PREDICTORS)), sep="\n")
    for task_type in sorted({task_type for row in rows for task_type in row["tasks"]}):
        task_rows = [row for row in rows if task_type in row["tasks"]]
        print(f"  {task_type}, {label}: {format_correct_counts(label, task_rows)}")
    for key in ("seconds", "cpu_seconds"):
        times = [row[key] for row in rows]
        print(f"{key}: mean {mean(times):.1f}, median {median(times):.1f}, max {max(times):.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="conversations with labels")
    parser.add_argument(
        "--label", choices=LABEL_PREDICTORS, default="resolved", help="what to balance"
    )
    parser.add_argument(
        "--exclude-tasks", nargs="+", default=[], metavar="TASK", help="task types to leave out"
    )
    parser.add_argument("--sample", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", default=DEFAULT_LOCAL_MODEL)
    parser.add_argument("--save", type=Path, default=Path(os.devnull), help="verdicts, one a line")
    options = parser.parse_args()
    try:
        conversations = load_conversations(options.file)
        task_types = load_task_types(options.file)
        conversations = exclude_task_types(conversations, task_types, set(options.exclude_tasks))
        sample = draw_balanced_sample(conversations, options.label, options.sample, options.seed)
        with options.save.open("w") as output_file:
            rows = asyncio.run(judge_conversations(sample, task_types, options.model, output_file))
        print_results(rows, len(sample), options.label)
    except MonitorError as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
