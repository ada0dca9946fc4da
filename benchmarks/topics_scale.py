"""Polls and scrapes of the real daemon during a refit: `python -m benchmarks.topics_scale URL`.

URL is a database from benchmarks.fill, which this changes. Every tenth session gets the embedding
of the one before it, so that the fit from scratch moves most of those to another topic.
"""

import sys
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks.fill import HANDOFF_TOOL, PROJECT, SEGMENTS
from benchmarks.harness import open_benchmark_harness
from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.storage.topics import list_topics
from monitor.topics import queries
from monitor.topics.schedule import hash_topics
from monitor.topics.state import SAMPLE_SIZE
from tests.support.commands import fetch_url
from tests.support.servers import wait_until

POLL_INTERVAL_SECONDS = 1.0
SCRAPE_INTERVAL_SECONDS = 0.5
WARM_UP_SECONDS = 15
BASELINE_SECONDS = 30
REFIT_TIMEOUT_SECONDS = 600
_MOVE_EMBEDDINGS = """
UPDATE embeddings SET vector = earlier.vector FROM embeddings AS earlier
WHERE earlier.session_id = embeddings.session_id - 1
AND embeddings.session_id = embeddings.session_id / 10 * 10
"""


def read_child_megabytes(pid):
    """Return the largest peak RSS among the children of process `pid`."""
    peaks = [0]
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child_pid in path.read_text().split():
                lines = Path(f"/proc/{child_pid}/status").read_text().splitlines()
                peaks += [int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM")]
    return max(peaks)


def format_durations(seconds):
    median, high, longest = 1000 * np.quantile(seconds, [0.5, 0.95, 1])
    return f"median {median:.0f} ms, 95% {high:.0f} ms, longest {longest:.0f} ms"


def observe_daemon(harness, daemon, is_finished):
    """Add traffic and scrape until `is_finished(elapsed_seconds)`. Return the lines of a report."""
    query_times = deque()

    def record_query(request):
        if request.path == "/api/v2/runs/query":
            query_times.append(time.perf_counter())

    harness.langsmith.fault = record_query
    start_time, scrape_durations, megabytes = time.perf_counter(), [], 0
    while not is_finished(elapsed_seconds := time.perf_counter() - start_time):
        assert elapsed_seconds < REFIT_TIMEOUT_SECONDS
        harness.add_conversation(time.time(), turn_interval=0.05)
        request_time = time.perf_counter()
        assert fetch_url(f"{daemon.url}/metrics")[0] == 200
        scrape_durations.append(time.perf_counter() - request_time)
        megabytes = max(megabytes, read_child_megabytes(daemon.process.pid))
        time.sleep(SCRAPE_INTERVAL_SECONDS)
    return (
        f"{elapsed_seconds:.0f} s, {megabytes:.0f} MB in the child, "
        f"{daemon.get_peak_memory_megabytes():.0f} MB in the daemon\n"
        f"  scrape: {format_durations(scrape_durations)}\n"
        f"  longest time between queries of the source: {np.diff(list(query_times)).max():.2f} s"
    )


def measure_refit(context, harness, daemon_settings):
    (project,) = context.list_projects(PROJECT)
    with context.db.begin_write() as tx:
        tx.exec_driver_sql(_MOVE_EMBEDDINGS)
        initial_hash = hash_topics(list_topics(tx, project.id))
        state = queries.load_state(tx, project.id)
        state = replace(state, assignment_hash=initial_hash, described_at=context.db.now(tx))
        queries.save_state(tx, project.id, state)

    def is_refit_finished(_elapsed_seconds):
        with context.db.begin_read() as tx:
            return queries.load_state(tx, project.id).assignment_hash != initial_hash

    with harness.start_daemon(embedding_model=state.model, **daemon_settings) as daemon:
        wait_until(lambda: fetch_url(f"{daemon.url}/readyz")[0] == 200, timeout=120)
        observe_daemon(harness, daemon, lambda seconds: seconds > WARM_UP_SECONDS)
        print("idle:", observe_daemon(harness, daemon, lambda seconds: seconds > BASELINE_SECONDS))
        with context.db.begin_write() as tx:
            queries.save_state(tx, project.id, replace(state, fitted_count=1))
        print("refit:", observe_daemon(harness, daemon, is_refit_finished))
    with context.db.begin_read() as tx:
        assert queries.load_state(tx, project.id).fitted_count == SAMPLE_SIZE
        print(f"{sum(not topic.is_retired for topic in list_topics(tx, project.id))} topics")


def main(url):
    daemon_settings = {
        "database_url": url,
        "segments": ",".join(SEGMENTS),
        "handoff_tools": HANDOFF_TOOL,
        "poll_interval": POLL_INTERVAL_SECONDS,
    }
    with (
        AppContext.from_settings(Settings(database_url=url)) as context,
        open_benchmark_harness() as harness,
    ):
        measure_refit(context, harness, daemon_settings)


if __name__ == "__main__":
    main(sys.argv[1])
