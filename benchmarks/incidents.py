"""Counts the incidents and notifications that one fault causes.

    uv run python -m benchmarks.incidents [RUN_COUNT]

The daemon runs in this process on a controlled clock, with model-written sessions and a scripted
judge. The exit code is 1 if a run has other notifications than expected.
"""

import asyncio
import logging
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

import structlog
from msgspec import Struct

from monitor.domain.durations import DAY, HOUR, MINUTE, format_duration
from monitor.incidents.service import list_current_incidents, load_incident_detail
from tests.health.simulation import DaemonSimulation, create_conversation_factory

SESSIONS_PER_DAY = 1000
USUAL_RATE = 0.75
STEP_SECONDS = 15 * MINUTE
SETTING_VALUES = {"segments": "release", "lookback": "7d", "floors": {"resolution": 0.55}}


class Scenario(Struct, frozen=True):
    #: `(hours, resolution rate)` of each phase. A rate of None is a silence.
    phases: list[tuple[int, float | None]]
    #: The kinds of the notified events of each incident, oldest incident first.
    expected: list[list[str]]


SCENARIOS = {
    "rollback": Scenario([(6, 0.35), (10, USUAL_RATE)], [["opened", "ended"]]),
    "silence": Scenario(
        [(5, 0.35), (6, None), (3, 0.35), (10, USUAL_RATE)], [["opened", "ended"]] * 2
    ),
    "further fall": Scenario(
        [(14, 0.52), (6, 0.15), (12, USUAL_RATE)], [["opened", "worsened", "ended"]]
    ),
}


def add_phase(simulation, since, until, rate):
    release = "1.0" if rate == USUAL_RATE else "2.0"
    factory = create_conversation_factory(rate, metadata={"release": release})
    return simulation.add_traffic(since, until, SESSIONS_PER_DAY, factory)


async def create_history(path):
    simulation = DaemonSimulation(f"sqlite:///{path}", **SETTING_VALUES)
    with simulation.context:
        add_phase(simulation, -7 * DAY, 0, USUAL_RATE)
        await simulation.run_step()


async def run_scenario(scenario, path, seed):
    """Return the incidents' details, the true extra unresolved count, and the recovery time."""
    simulation = DaemonSimulation(f"sqlite:///{path}", seed=seed, **SETTING_VALUES)
    true_count = 0.0
    with simulation.context:
        for hours, rate in scenario.phases:
            phase_start = simulation.now
            conversations = add_phase(simulation, 0, hours * HOUR, rate) if rate else []
            if rate != USUAL_RATE:
                true_count += sum(USUAL_RATE - item.is_resolved for item in conversations)
            for _ in range(hours * HOUR // STEP_SECONDS):
                await simulation.run_step(STEP_SECONDS)
        incidents = list_current_incidents(simulation.context, simulation.project)
        incidents.sort(key=lambda incident: incident.started_at)
        details = [load_incident_detail(simulation.context, item.id) for item in incidents]
    return details, true_count, phase_start


async def main(run_count):
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    failure_count = 0
    with tempfile.TemporaryDirectory() as directory:
        history_path = Path(directory) / "history.db"
        await create_history(history_path)
        for name, scenario in SCENARIOS.items():
            end_delays, count_errors = [], []
            for seed in range(1, run_count + 1):
                path = shutil.copy(history_path, Path(directory) / f"{name}-{seed}.db")
                details, true_count, recovered_at = await run_scenario(scenario, path, seed)
                kinds = [
                    [event.kind for event in detail.events if event.should_notify]
                    for detail in details
                ]
                if kinds != scenario.expected:
                    failure_count += 1
                    print(f"{name}, seed {seed}: {kinds}")
                    continue
                end_delays.append(details[0].events[-1].at - recovered_at)
                estimated_count = details[0].incident.impact.extra_unresolved_count
                count_errors.append(abs(estimated_count / true_count - 1))
            print(
                f"{name}: {len(end_delays)} of {run_count} as expected; ended a median of "
                f"{format_duration(median(end_delays or [0]))} after the rollback; extra "
                f"unresolved sessions within {max(count_errors, default=0):.0%}"
            )
    return 1 if failure_count else 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 3)))
