"""How often the overview shows a change from the last period, and the cost of listing projects.

    uv run python -m benchmarks.overview changes [RUNS]
    uv run python -m benchmarks.overview projects [COUNT]

The sessions are simulated.
"""

import statistics
import sys
import time
from copy import replace
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from monitor.domain.durations import DAY
from monitor.drops.tracker import DropTracker
from monitor.health.tracker import HealthTracker
from monitor.storage import rollups
from tests.support.pipeline import START_TIME
from tests.web import factories
from tests.web.period_simulation import SimulatedPeriod, measure_change_rate

WEEK = SimulatedPeriod(2000)
EQUAL_PERIODS = {
    "12 verdicts against 300": (SimulatedPeriod(300), SimulatedPeriod(12)),
    "100 each": (SimulatedPeriod(100),) * 2,
    "2,000 each": (WEEK, WEEK),
    "100,000 each": (SimulatedPeriod(100_000),) * 2,
    "2,000 each, 5% sampled": (replace(WEEK, sample_rate=0.05),) * 2,
    "2,000 each, sampling falls to 5%": (WEEK, replace(WEEK, sample_rate=0.05)),
    "2,000 each, a stricter judge scores 60%": (WEEK, replace(WEEK, new_judge_share=0.6)),
    "2,000 each, a stricter judge scores all": (WEEK, replace(WEEK, new_judge_share=1.0)),
    "2,000 each, half of the failures wait": (WEEK, replace(WEEK, waiting_share=0.5)),
}
#: (sessions in each period, fall in resolution)
TRUE_CHANGES = ((100, 0.25), (500, 0.1), (2000, 0.05), (2000, 0.1), (14_000, 0.03))
SESSIONS_PER_PROJECT = 300
HISTORY_SECONDS = 30 * DAY


def measure_changes(run_count=2000):
    print("Equal periods in which any tile shows a change:")
    for name, periods in EQUAL_PERIODS.items():
        print(f"  {name}: {measure_change_rate(*periods, run_count):.1%}", flush=True)
    print("Falls in resolution that are shown:")
    for session_count, fall in TRUE_CHANGES:
        previous = SimulatedPeriod(session_count)
        current = replace(previous, resolution_rate=previous.resolution_rate - fall)
        rate = measure_change_rate(previous, current, run_count // 4, "resolution")
        print(f"  {fall * 100:.0f} points, {session_count:,} each: {rate:.0%}", flush=True)


def store_project(app_context, name, rng):
    """Store the rollups of a project, and the states that a running daemon caches for it."""
    project = factories.store_sessions(app_context, [], project_name=name)
    outcomes = ("confirmed", "assumed", "partial", "unresolved")
    sessions = [
        factories.build_session(index, rng.uniform(0, HISTORY_SECONDS), rng.choice(outcomes))
        for index in range(SESSIONS_PER_PROJECT)
    ]
    with app_context.db.begin_write() as tx:
        rollups.update_rollups(tx, project, [], sessions)
    DropTracker(app_context, project).refresh_state()
    HealthTracker(app_context, project).refresh_state()
    factories.update_project_columns(app_context, name, poller_until=START_TIME + 30)


def measure_projects(project_count=500):
    rng = Random(0)
    with (
        TemporaryDirectory() as directory,
        factories.open_app_context(f"sqlite:///{Path(directory, 'db')}", segments=()) as context,
        factories.open_console_client(context) as client,
    ):
        for index in range(project_count):
            store_project(context, f"project-{index}", rng)
        for url in ("/projects?since=24h", "/projects", "/projects?since=all", "/"):
            durations = []
            for _ in range(7):
                start_time = time.process_time()
                client.get(url).raise_for_status()
                durations.append(time.process_time() - start_time)
            print(f"{url}: median {1000 * statistics.median(durations):.0f} ms of CPU", flush=True)


if __name__ == "__main__":
    measure = {"changes": measure_changes, "projects": measure_projects}[sys.argv[1]]
    measure(*map(int, sys.argv[2:]))
