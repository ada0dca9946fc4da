"""Drives the daemon through incidents and quiet controls, and reports the alerts that fire.

    uv run python -m benchmarks.scenarios [NAME...]

The daemon runs in this process on a controlled clock, with an in-memory source and a scripted
judge. It needs promtool. The exit code is 1 for a missing or unexpected alert, or a wrong figure.
"""

import asyncio
import logging
import shutil
import sys
import tempfile
from pathlib import Path

import structlog

from benchmarks.scenarios_alerts import ScrapeRecorder
from benchmarks.scenarios_incidents import SCENARIOS, SESSIONS_PER_DAY, Scenario
from monitor.domain.durations import DAY, format_duration
from tests.health.simulation import DaemonSimulation

SETTING_VALUES = {"segments": "topic", "handoff_tools": "transfer_to_human"}


async def create_history(path: Path, scenario: Scenario) -> None:
    """Store the judged history that precedes `scenario` in a new SQLite database at `path`."""
    simulation = DaemonSimulation(
        f"sqlite:///{path}", seed=1, lookback=f"{scenario.history_days}d", **SETTING_VALUES
    )
    with simulation.context:
        simulation.add_traffic(
            -scenario.history_days * DAY, 0, SESSIONS_PER_DAY, scenario.history_factory, noise=0.2
        )
        await simulation.run_step()


async def run_scenario(name: str, scenario: Scenario, directory: Path) -> bool:
    """Print the alerts that `scenario` fires. Return True if they are the expected ones."""
    database_path = directory / f"{name}.db"
    if scenario.history_days:
        history_path = directory / f"history-{scenario.history_days}.db"
        if not history_path.exists():
            await create_history(history_path, scenario)
        shutil.copy(history_path, database_path)
    simulation = DaemonSimulation(f"sqlite:///{database_path}", seed=2, **SETTING_VALUES)
    with simulation.context:
        recorder = ScrapeRecorder(simulation, scenario.step_seconds)
        try:
            note, has_correct_figures = await scenario.run(simulation, recorder), True
        except AssertionError as error:
            note, has_correct_figures = f"wrong figures: {error}", False
    alerts = recorder.evaluate_rules(directory)

    fired_names = {alert.name for alert in alerts}
    unexpected_names = {
        alert.name for alert in alerts if alert.severity == "critical" or not scenario.expected
    } - {*scenario.expected, *scenario.allowed}
    is_successful = (
        has_correct_figures and fired_names >= set(scenario.expected) and not unexpected_names
    )
    alert_texts = [
        f"{alert.name} after {format_duration(alert.first_seconds)}"
        + ("" if alert.is_firing_at_end else ", cleared")
        for alert in alerts
    ]
    columns = ("ok" if is_successful else "FAILED", name, "; ".join(alert_texts) or "no alert")
    print(*columns, note or "", sep=" | ", flush=True)
    return is_successful


async def main(names: list[str]) -> int:
    if unknown_names := set(names) - SCENARIOS.keys():
        sys.exit(f"Unknown scenarios {sorted(unknown_names)}. Choose from: {', '.join(SCENARIOS)}.")
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    with tempfile.TemporaryDirectory() as directory:
        results = [
            await run_scenario(name, SCENARIOS[name], Path(directory))
            for name in names or SCENARIOS
        ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1:])))
