"""Records the scrapes of a simulated daemon, and runs the shipped rules on them in promtool."""

import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

from msgspec import Struct
from prometheus_client import generate_latest

from monitor.prometheus.exporter import StoreExporter
from tests.health.simulation import DaemonSimulation
from tests.support.prometheus import DEPLOY_DIRECTORY

RULE_PATHS = [
    DEPLOY_DIRECTORY / "prometheus/rules" / name for name in ("recording.yml", "alerts.yml")
]
_RESULT_PATTERN = re.compile(r'\{alertname="(\w+)", severity="(\w+)"\} ([\d.E+]+)')


class FiredAlert(Struct, frozen=True):
    name: str
    severity: str
    #: The time from the first scrape until it first fired.
    first_seconds: float
    is_firing_at_end: bool


class ScrapeRecorder:
    """Advances a simulation in steps of `step_seconds`, and scrapes it after each."""

    def __init__(self, simulation: DaemonSimulation, step_seconds: int) -> None:
        self._simulation = simulation
        self._step_seconds = step_seconds
        self._scrape_count = 0
        self._values_by_series: dict[str, dict[int, str]] = defaultdict(dict)
        self._rules_text = "".join(path.read_text() for path in RULE_PATHS)

    async def run_daemon(self, seconds: float) -> None:
        """Run the daemon for `seconds`. The first call also scrapes at time 0."""
        if not self._scrape_count:
            await self._simulation.run_step()
            self._record_scrape()
        for _ in range(round(seconds / self._step_seconds)):
            await self._simulation.run_step(self._step_seconds)
            self._record_scrape()

    def _record_scrape(self) -> None:
        exposition = generate_latest(self._simulation.telemetry.registry).decode()
        exposition += StoreExporter(self._simulation.context).render_exposition()
        for line in exposition.splitlines():
            series, _, value = line.rpartition(" ")
            if series.startswith("monitor_") and series.partition("{")[0] in self._rules_text:
                self._values_by_series[series][self._scrape_count] = f"{float(value):f}"
        self._scrape_count += 1

    def evaluate_rules(self, directory: Path) -> list[FiredAlert]:
        """Return the alerts that fired, the earliest first."""
        step, end = self._step_seconds, (self._scrape_count - 1) * self._step_seconds
        firing_times = f'timestamp(ALERTS{{alertstate="firing"}})[{end + step}s:{step}s]'
        first_times, last_times = (
            self._run_query(
                f"{name} by (alertname, severity) ({name}_over_time({firing_times}))",
                end,
                directory,
            )
            for name in ("min", "max")
        )
        alerts = [
            FiredAlert(*labels, first_time, last_times[labels] >= end)
            for labels, first_time in first_times.items()
        ]
        return sorted(alerts, key=lambda alert: alert.first_seconds)

    def _run_query(self, promql: str, time: int, directory: Path) -> dict[tuple[str, str], float]:
        """Return the result by (alert name, severity).

        promtool prints a result only if it differs from the expected one, which is empty here.
        """
        input_series = [
            {
                "series": series,
                "values": " ".join(
                    values.get(index, "stale") for index in range(self._scrape_count)
                ),
            }
            for series, values in self._values_by_series.items()
        ]
        test = {
            "interval": f"{self._step_seconds}s",
            "input_series": input_series,
            "promql_expr_test": [{"expr": promql, "eval_time": f"{time}s", "exp_samples": []}],
        }
        document = {
            "rule_files": list(map(str, RULE_PATHS)),
            "evaluation_interval": f"{self._step_seconds}s",
            "group_eval_order": re.findall(r"- name: (\S+)", self._rules_text),
            "tests": [test],
        }
        path = directory / "rule-test.yml"
        path.write_text(json.dumps(document))  # JSON is valid YAML.
        result = subprocess.run(["promtool", "test", "rules", path], capture_output=True, text=True)
        output = result.stdout + result.stderr
        matches = _RESULT_PATTERN.findall(output)
        if result.returncode and not matches:
            raise RuntimeError(f"promtool failed: {output}")
        return {(name, severity): float(value) for name, severity, value in matches}
