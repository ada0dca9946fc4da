"""Runs the real `monitor` command. Fake servers run in this process, outside the measurement."""

import logging
import os
import random
import subprocess
import tempfile
import time
from collections import deque
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from benchmarks.workload import generate_conversation
from tests.support.commands import MONITOR_COMMAND, fetch_url, find_sample_value
from tests.support.langsmith import FakeLangSmith
from tests.support.openai import FakeOpenAI
from tests.support.servers import find_free_port, serve_app, start_process, wait_until

PROJECT = "support"
# The fake servers' server reports each call that is still in flight when a benchmark ends.
logging.getLogger("uvicorn").setLevel(logging.CRITICAL)


class Timing(NamedTuple):
    wall_seconds: float
    cpu_seconds: float


class BenchmarkHarness:
    def __init__(self, stack, latency_seconds):
        self.working_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.langsmith = FakeLangSmith(requests=deque(maxlen=1), ragged_pages=False)
        self.langsmith.add_project(PROJECT)
        self.openai = FakeOpenAI(latency_seconds=latency_seconds, should_record_requests=False)
        self._rng = random.Random(7)
        self.env = {
            "LANGSMITH_ENDPOINT": stack.enter_context(serve_app(self.langsmith.app)),
            "LANGSMITH_API_KEY": self.langsmith.api_key,
            "OPENAI_BASE_URL": stack.enter_context(serve_app(self.openai.app)) + "/v1",
            "OPENAI_API_KEY": "sk-fake",
            "MONITOR_PROJECTS": PROJECT,
            "MONITOR_DAILY_BUDGET_USD": "1e9",
            "MONITOR_DAILY_BUDGET_TOKENS": str(10**15),
            "MONITOR_EMBEDDING_MODEL": "none",
            "MONITOR_WEB_PORT": "0",
            "MONITOR_LOG_LEVEL": "warning",
        }

    def add_conversation(self, ends_at, turn_interval=20.0, repeat_history=False, messages=None):
        """Add a run for each user message of `messages`, by default the workload's six."""
        messages = messages or generate_conversation(self._rng)
        thread = f"{self._rng.getrandbits(64):016x}"
        starts = [index for index, message in enumerate(messages) if message["role"] == "user"]
        for turn, (start, end) in enumerate(pairwise([*starts, len(messages)]), 1):
            started_at = ends_at - (len(starts) - turn) * turn_interval - 0.01
            run_id = self.langsmith.add_turn(PROJECT, thread, started_at, "", "", duration=0.01)
            self.langsmith.override_run_fields(
                run_id,
                inputs={"messages": messages[0 if repeat_history else start : start + 1]},
                outputs={"messages": messages[start + 1 : end]},
            )

    def add_idle_conversations(self, conversation_count, conversations=(), **options):
        """Add idle `conversations`, by default the workload's, spread over the last day."""
        now = time.time()
        for index in range(conversation_count):
            ends_at = now - 1000 - 80_000 * index / conversation_count
            messages = conversations[index] if conversations else None
            self.add_conversation(ends_at, messages=messages, **options)

    def build_environment(self, settings):
        variables = {f"MONITOR_{name.upper()}": str(value) for name, value in settings.items()}
        return os.environ | self.env | variables

    def time_command(self, *arguments, **settings):
        """Return the wall and CPU time of a `monitor` command. Keyword arguments are settings."""
        return self.time_process([*MONITOR_COMMAND, *arguments], settings)

    def time_process(self, command, settings):
        """Return the wall time of `command`, and the CPU time of it and its child processes."""
        start_time = time.perf_counter()
        process = subprocess.Popen(
            command,
            env=self.build_environment(settings),
            cwd=self.working_directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        assert process.returncode == 0, command
        return Timing(time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime)

    @contextmanager
    def start_daemon(self, **settings):
        port = find_free_port()
        env = self.build_environment(settings | {"metrics_port": port})
        with start_process(*MONITOR_COMMAND, "run", env=env, cwd=self.working_directory) as process:
            replica = ReplicaProcess(process, f"http://127.0.0.1:{port}")
            wait_until(lambda: fetch_url(f"{replica.url}/healthz"), timeout=600)
            yield replica


class ReplicaProcess(NamedTuple):
    process: subprocess.Popen
    url: str

    def get_metric(self, name, **labels):
        return find_sample_value(fetch_url(f"{self.url}/metrics")[1], name, **labels) or 0

    def get_cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def get_peak_memory_megabytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024


@contextmanager
def open_benchmark_harness(latency_seconds=0.0):
    with ExitStack() as stack:
        yield BenchmarkHarness(stack, latency_seconds)
