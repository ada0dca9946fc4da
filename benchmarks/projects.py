"""The daemon's cost by number of projects: `python -m benchmarks.projects [COUNT]...`

Each project has three idle sessions. The fake LangSmith applies its documented rate limits.
"""

import statistics
import sys
import time

from benchmarks.harness import open_benchmark_harness
from tests.support.commands import fetch_url
from tests.support.servers import wait_until

SESSIONS_PER_PROJECT = 3
POLL_INTERVAL_SECONDS = 30


def measure_projects(project_count):
    names = [f"project-{index}" for index in range(project_count)]
    session_count = SESSIONS_PER_PROJECT * project_count
    with open_benchmark_harness(latency_seconds=0.5) as harness:
        for name in names:
            for index in range(SESSIONS_PER_PROJECT):
                started_at = time.time() - 3600 - index
                harness.langsmith.add_turn(name, f"t{index}", started_at, "Help.", "Done.")
        start_time = time.perf_counter()
        with harness.start_daemon(projects=",".join(names)) as daemon:
            startup_seconds = time.perf_counter() - start_time
            wait_until(lambda: harness.openai.call_count >= session_count, timeout=1200)
            judged_seconds = time.perf_counter() - start_time
            print(f"{project_count} projects, {session_count:,} sessions:")
            print(f"  listening after {startup_seconds:.0f} s; all judged after", end=" ")
            print(f"{judged_seconds:.0f} s and {daemon.get_cpu_seconds():.1f} CPU s", flush=True)

            time.sleep(POLL_INTERVAL_SECONDS)  # The first polls and drop detection finish.
            initial_cpu_seconds = daemon.get_cpu_seconds()
            time.sleep(2 * POLL_INTERVAL_SECONDS)
            round_cpu_seconds = (daemon.get_cpu_seconds() - initial_cpu_seconds) / 2
            print(f"  then {round_cpu_seconds:.2f} CPU s per poll interval", flush=True)

            scrape_times = []
            for _ in range(5):
                scrape_start_time = time.perf_counter()
                metrics_text = fetch_url(f"{daemon.url}/metrics")[1]
                scrape_times.append(time.perf_counter() - scrape_start_time)
            lags = [
                float(line.split()[-1])
                for line in metrics_text.splitlines()
                if line.startswith("monitor_source_lag_seconds")
            ]
            readiness_status = fetch_url(f"{daemon.url}/readyz")[0]
            peak_megabytes = daemon.get_peak_memory_megabytes()
    print(f"  largest source lag {max(lags):.0f} s; /readyz {readiness_status};", end=" ")
    print(f"peak {peak_megabytes:.0f} MB;", end=" ")
    print(f"median scrape {statistics.median(scrape_times):.2f} s", flush=True)


if __name__ == "__main__":
    for count in sys.argv[1:] or (50, 500):
        measure_projects(int(count))
