"""Counters and heartbeats of this process. `prometheus.exporter` exports the stored figures."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Telemetry:
    """The Prometheus registry of one process, and the heartbeat deadlines of its loops."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def create_counter(name: str, help_text: str, *label_names: str) -> Counter:
            return Counter(f"monitor_{name}", help_text, label_names, registry=registry)

        self.turns_read_counter = create_counter(
            "turns_read", "New or changed turns stored.", "project"
        )
        self.job_errors_counter = create_counter(
            "job_errors", "Failed runs of a job.", "task", "project"
        )
        self.judge_calls_counter = create_counter(
            "judge_calls", "Judge calls, by outcome: ok or the type of failure.", "outcome"
        )
        self.judge_tokens_counter = create_counter(
            "judge_tokens", "Tokens that the judge used.", "direction"
        )
        self.judge_cost_counter = create_counter(
            "judge_cost_usd", "Cost of judge calls, at list prices."
        )
        self.judge_duration_histogram = Histogram(
            "monitor_judge_duration_seconds",
            "Duration of judge calls.",
            buckets=(0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128),
            registry=registry,
        )
        self.judge_files_valid_gauge = Gauge(
            "monitor_judge_files_valid",
            "0 while the changed judge files are invalid and the previous ones remain in use.",
            registry=registry,
        )
        self.judge_files_valid_gauge.set(1)
        # Initialize these series to zero, so that rate() includes their first increment.
        self.judge_calls_counter.labels("ok")
        self.judge_tokens_counter.labels("input")
        self.judge_tokens_counter.labels("output")
        self._deadlines: dict[str, float] = {}

    def record_heartbeat(self, loop_name: str, timeout: float) -> None:
        """Record progress of a loop. It is stalled if its next heartbeat takes over `timeout`."""
        self._deadlines[loop_name] = time.monotonic() + timeout

    def list_stalled_loops(self) -> list[str]:
        """Return the names of the loops that missed their deadline. Callable from any thread."""
        now = time.monotonic()
        return [
            loop_name for loop_name, deadline in self._deadlines.copy().items() if deadline < now
        ]
