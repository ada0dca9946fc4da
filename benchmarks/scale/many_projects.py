"""The CPU time of a scrape of many projects.

Each project has 20 judged sessions in the last hour, so that every window has all its gauges.
"""

import gzip
import tempfile
import threading
from statistics import median

from benchmarks.scale.fixture import time_action
from monitor.daemon.projects import connect_monitored_projects
from monitor.daemon.scheduler import Daemon
from monitor.domain.durations import MINUTE
from monitor.health.tracker import HealthTracker
from monitor.judges.catalog import JudgeCatalog
from monitor.prometheus.exporter import StoreExporter
from tests.health.simulation import DaemonSimulation


def measure_cpu_seconds(action):
    return time_action(action).cpu_seconds


async def print_scrape_times(project_count):
    names = [f"project-{index}" for index in range(project_count)]
    with tempfile.TemporaryDirectory() as directory:
        simulation = DaemonSimulation(
            f"sqlite:///{directory}/monitor.db", projects=names, lookback="1h"
        )
        simulation.add_traffic(-50 * MINUTE, -20 * MINUTE, 20 * 48)
        with simulation.context as context:
            judges = JudgeCatalog(context.settings, simulation.backend)
            sources = dict.fromkeys(names, simulation.source)
            projects = await connect_monitored_projects(context, judges, names, sources)
            assert await Daemon(context, judges, projects, simulation.telemetry).run_once()

            exporter = StoreExporter(context)
            refresh_seconds = measure_cpu_seconds(lambda: exporter.refresh_cache(threading.Event()))
            scrape_seconds = median(
                measure_cpu_seconds(lambda: gzip.compress(exporter.render_exposition().encode(), 1))
                for _ in range(5)
            )
            series_count = exporter.render_exposition().count("\nmonitor_")
            trackers = [HealthTracker(context, monitored.project) for monitored in projects]
            check_seconds = measure_cpu_seconds(lambda: [item.refresh_state() for item in trackers])
    print(f"{project_count} projects, {series_count:,} series. CPU seconds:")
    print(f"  A scrape, compressed: {scrape_seconds:.3f}")
    print(f"  Refreshing every project's cached gauges: {refresh_seconds:.2f}")
    print(f"  Evaluating every project's conditions: {check_seconds:.2f}")
