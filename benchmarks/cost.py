"""CPU for each conversation, through the whole daemon: `python -m benchmarks.cost`.

It runs `monitor run --once` with every default of a project that OpenAI judges, including topics.
The CPU time includes that of the child process that embeds and clusters.
"""

import argparse
import json
import re
import shlex
import sqlite3
import statistics
import subprocess
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.harness import open_benchmark_harness
from monitor.topics.models import DEFAULT_HOSTED_MODEL
from monitor.topics.state import MIN_SESSION_COUNT

#: The smaller run also fits topics, so that the difference excludes only the start of processes.
SMALL_COUNT = MIN_SESSION_COUNT + 10
#: (traffic options, settings). The fake's address is not OpenAI's, so the model must be named.
CASES = {
    "default": ({}, {"embedding_model": DEFAULT_HOSTED_MODEL}),
    "history": ({"repeat_history": True}, {"embedding_model": DEFAULT_HOSTED_MODEL}),
    "no-topics": ({}, {"embedding_model": "none"}),
    "unsampled": ({}, {"embedding_model": "none", "sample_rate": 0}),
}


def measure_run(count, traffic_options, settings):
    """Return the CPU seconds of one run, and check that it did all the work."""
    with open_benchmark_harness() as harness:
        harness.add_idle_conversations(count, **traffic_options)
        timing = harness.time_command("run", "--once", log_level="error", **settings)
        with closing(sqlite3.connect(harness.working_directory / "monitor.db")) as db:
            session_count, judged_count, assigned_count = db.execute(
                "SELECT count(*), sum(state = 'judged'), count(topic_id) FROM sessions"
            ).fetchone()
    assert session_count == count
    assert judged_count == count * settings.get("sample_rate", 1)
    assert settings["embedding_model"] == "none" or assigned_count > count / 2
    return timing.cpu_seconds


def measure_monitor(count, traffic_options, settings):
    """Return CPU milliseconds per conversation without start-up, as for peers, and with it."""
    small_seconds = measure_run(SMALL_COUNT, traffic_options, settings)
    large_seconds = measure_run(count, traffic_options, settings)
    marginal_seconds = (large_seconds - small_seconds) / (count - SMALL_COUNT)
    return 1000 * marginal_seconds, 1000 * large_seconds / count


def measure_peer(command):
    process = subprocess.run(shlex.split(command), capture_output=True, text=True, check=True)
    return (float(re.findall(r'"cpu_ms": ([\d.]+)', process.stdout + process.stderr)[-1]),)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", nargs="*", help='commands that print `"cpu_ms": NUMBER`')
    parser.add_argument("--case", action="append", choices=CASES, help="default: all")
    parser.add_argument(
        "--file",
        action="append",
        type=Path,
        default=[],
        help="also measure the conversations of this file, each a JSON line with `messages`",
    )
    parser.add_argument("--count", type=int, default=3000, help="the number of conversations")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    measurements = {
        name: partial(measure_monitor, options.count, *CASES[name])
        for name in options.case or CASES
    }
    for path in options.file:
        with path.open(encoding="utf-8") as lines:
            conversations = [json.loads(line)["messages"] for line in lines][: options.count]
        measurements[path.name] = partial(
            measure_monitor,
            len(conversations),
            {"conversations": conversations},
            CASES["default"][1],
        )
    measurements |= {command: partial(measure_peer, command) for command in options.peers}

    rounds = [
        {name: measure() for name, measure in measurements.items()} for _ in range(options.rounds)
    ]
    for name in measurements:
        marginal, *with_startup = zip(*(results[name] for results in rounds), strict=True)
        print(
            f"{statistics.median(marginal):6.2f} ms ({min(marginal):.2f} to {max(marginal):.2f})",
            name,
            *(f"({statistics.median(values):.2f} with start-up)" for values in with_startup),
        )


if __name__ == "__main__":
    main()
