"""`monitor judges test` as a whole command, against a fake server that takes 1 s to answer.

Usage: python -m benchmarks.judge_tests [CONVERSATIONS [LATENCY]]
"""

import json
import os
import resource
import sys
import time
from contextlib import chdir
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from monitor.paths import PROMPTS_DIRECTORY
from tests.support.commands import run_monitor
from tests.support.openai import FakeOpenAI
from tests.support.servers import serve_app


def write_conversations(path, conversation_count):
    """Repeat the shipped conversations, making each unique so that the verdict cache misses."""
    lines = (PROMPTS_DIRECTORY / "tests" / "support.jsonl").read_text(encoding="utf-8").splitlines()
    with path.open("w") as file:
        for index, line in zip(range(conversation_count), cycle(lines)):
            record = json.loads(line)
            record["messages"].insert(0, {"role": "user", "content": f"Ticket {index}."})
            print(json.dumps(record | {"id": index}), file=file)


def measure_command(title, path, url):
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    # The fake server's answers miss the thresholds, so the exit code says nothing here.
    process = run_monitor(
        "judges", "test", path, expected_exit_code=None, OPENAI_BASE_URL=url, OPENAI_API_KEY="none"
    )
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    [summary] = [line for line in process.stdout.splitlines() if line.startswith("This run")]
    print(f"{title}: {wall:.2f} s, {cpu:.2f} s of CPU. {summary}")


def main(conversation_count="200", latency="1"):
    provider = FakeOpenAI(latency_seconds=float(latency), should_record_requests=False)
    with TemporaryDirectory() as directory, chdir(directory), serve_app(provider.app) as url:
        write_conversations(path := Path("labelled.jsonl"), int(conversation_count))
        for title in ("first run", "cached", "cached"):
            measure_command(title, path, f"{url}/v1")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"peak memory {peak:.0f} MiB; load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
