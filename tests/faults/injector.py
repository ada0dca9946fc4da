"""Run three replicas under injected faults, and compare the result with a fault-free run."""

import json
import math
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
import zlib
from collections import Counter, deque
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.domain.errors import StoreError
from monitor.receiver.stager import SpanStager
from monitor.sessions import records
from monitor.sources.otlp.decoding import decode_protobuf_request
from monitor.storage import outbox, projects, queue, rollups, sessions, staging
from monitor.storage.database import Database
from tests.faults.otlp_sender import OtlpSender
from tests.receiver.helpers import build_attributes, build_turn_spans
from tests.support.langsmith import FakeLangSmith
from tests.support.openai import FakeOpenAI
from tests.support.postgres import start_postgres
from tests.support.servers import find_free_port, serve_app, skip_or_fail_unavailable, wait_until

JUDGE_CONCURRENCY = 16
LEASE_SECONDS = 2
REPLICA_COUNT = 3
LARGE_TURN_COUNT = 40
DISK_FULL_MESSAGES = ("disk is full", "No space left")
REPOSITORY_ROOT = Path(__file__).parents[2]
# Feedback takes five rate-limited requests per session, so only the small project enables it.
# A short `inactivity` also shortens the time for which a restart holds an OTLP watermark.
CONFIG_TOML = """
segments = ["release"]
project.billing = { write_feedback = true }
project.shop = { source = "otlp", inactivity = "10s" }
"""
OTLP_PROJECT = "shop"
PROJECT_NAMES = ("support", "billing", OTLP_PROJECT)
LANGSMITH_FAULTS = (429, 500, 503, "garbage", "half_sent") * 4 + ("hang",)
JUDGE_FAULTS = ("server_error", "garbage", "no_choices", "half_sent") * 4 + ("hang", "not_json")


class PendingTurn(Struct, frozen=True):
    """A generated turn that has not been added to the fake LangSmith or exported yet."""

    project: str
    thread_id: str
    started_at: float
    user_text: str
    agent_text: str
    #: Keyword arguments of `FakeLangSmith.add_turn`.
    details: dict


@contextmanager
def mount_tmpfs(megabytes):
    """Mount a tmpfs of `megabytes`, so that a test can fill it, and yield its path."""
    with tempfile.TemporaryDirectory(prefix="disk-") as directory:
        mount_command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", directory]
        if (
            not shutil.which("mount")
            or subprocess.run(mount_command, capture_output=True).returncode
        ):
            skip_or_fail_unavailable("Permission to mount a tmpfs")
        try:
            yield Path(directory)
        finally:
            subprocess.run(["umount", "-l", directory], check=True)


def generate_turns(rng, conversation_count, now):
    """Yield PendingTurn records with start times from 40 hours to 1 hour before `now`."""
    for index in range(conversation_count):
        project = "billing" if index % 20 == 0 else OTLP_PROJECT if index % 4 == 1 else "support"
        started_at = now - rng.uniform(HOUR, 40 * HOUR)
        for turn in range(rng.randint(1, 4)):
            tools = ["transfer_to_human"] if rng.random() < 0.05 else []
            details = {"tools": tools, "metadata": {"release": str(index % 3)}}
            yield PendingTurn(
                project, f"t{index}", started_at, f"Ask {index}.{turn}", f"Reply {turn}", details
            )
            # A long gap reopens a closed session.
            started_at += rng.choice([30, 30, 30, rng.uniform(HOUR, 10 * HOUR)])
            if started_at > now - HOUR:
                break


def build_pending_turn_spans(turn):
    tools = {name: {} for name in turn.details["tools"]}
    spans = build_turn_spans(
        turn.thread_id, turn.started_at, turn.user_text, turn.agent_text, tools=tools
    )
    spans[-1]["attributes"] += build_attributes({"metadata": turn.details["metadata"]})
    return spans


class FaultInjector:
    """The replicas, their database and the fake servers, with one method per fault."""

    def __init__(self, stack, database_kind, conversation_count, seed):
        self.rng = random.Random(seed)
        self.working_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.mount_point = stack.enter_context(mount_tmpfs(200 + conversation_count // 15))
        self.postgres = database_kind == "postgresql" and stack.enter_context(
            start_postgres(self.mount_point)
        )
        self.database_url = (
            self.postgres.create_database()
            if self.postgres
            else f"sqlite:///{self.mount_point}/m.db"
        )
        self.call_counts_by_transcript = Counter()
        self.langsmith = FakeLangSmith(requests=deque(maxlen=1))
        self.openai = FakeOpenAI(
            answer=self._compute_signals, latency_seconds=0.05, should_record_requests=False
        )
        (self.working_directory / "monitor.toml").write_text(CONFIG_TOML)
        self.clock_offset_path = self.working_directory / "clock_offset"
        self.log_path = self.working_directory / "log"
        self.log_file = stack.enter_context(self.log_path.open("a"))
        self.env = os.environ | {
            "PYTHONPATH": str(REPOSITORY_ROOT),
            "CLOCK_OFFSET_FILE": str(self.clock_offset_path),
            "LANGSMITH_ENDPOINT": stack.enter_context(serve_app(self.langsmith.app)),
            "LANGSMITH_API_KEY": self.langsmith.api_key,
            "OPENAI_BASE_URL": stack.enter_context(serve_app(self.openai.app)) + "/v1",
            "OPENAI_API_KEY": "sk-stand-in",
            "MONITOR_DATABASE_URL": self.database_url,
            "MONITOR_PROJECTS": ",".join(PROJECT_NAMES),
            "MONITOR_LOOKBACK": "2d",
            "MONITOR_POLL_INTERVAL": "1s",
            "MONITOR_SWEEP_INTERVAL": f"{1 + conversation_count / 2000}s",
            "MONITOR_LEASE": f"{LEASE_SECONDS}s",
            "MONITOR_JUDGE_TIMEOUT": "2s",
            "MONITOR_JUDGE_CONCURRENCY": str(JUDGE_CONCURRENCY),
            "MONITOR_DAILY_BUDGET_USD": "1e6",
            "MONITOR_DAILY_BUDGET_TOKENS": str(10**12),
            "MONITOR_EMBEDDING_MODEL": "none",  # Topics depend on the order of arrival.
            "MONITOR_METRICS_PORT": "0",
            "MONITOR_WEB_PORT": "0",
        }
        for name in ("support", "billing"):
            self.langsmith.add_project(name)
        self.started_at = time.time()
        self.pending_turns = list(generate_turns(self.rng, conversation_count, self.started_at))
        self.otlp_ports = [find_free_port() for _ in range(REPLICA_COUNT)]
        self.sender = OtlpSender(self.otlp_ports, OTLP_PROJECT, seed)
        stack.enter_context(self.sender.run_in_thread())
        self.replicas = []
        stack.callback(self.stop_replicas)

    def _compute_signals(self, request):
        """Return signals that depend only on the transcript, so that two runs are comparable."""
        self.call_counts_by_transcript[request.text] += 1
        checksum = zlib.crc32(request.text.encode())
        return {"resolution": ("assumed", "unresolved")[checksum % 2], "tone": 1 + checksum % 5}

    def start_replica(self, *arguments, **variables):
        command = [sys.executable, "-m", "tests.faults.replica", "run", *arguments]
        return subprocess.Popen(
            command, env=self.env | variables, cwd=self.working_directory, stderr=self.log_file
        )

    def start_daemon_replica(self, index):
        return self.start_replica(MONITOR_OTLP_PORT=str(self.otlp_ports[index]))

    def stop_replicas(self):
        for replica in self.replicas:
            replica.kill()
            replica.wait()

    def sleep_and_restart_replicas(self, seconds):
        """Sleep, then restart each replica that has exited, as a container supervisor would."""
        time.sleep(seconds)
        for index, replica in enumerate(self.replicas):
            if replica.poll() is not None:
                self.replicas[index] = self.start_daemon_replica(index)

    def set_clock_offset(self, lag_seconds):
        """Atomically set how far the replicas' clock lags the real one."""
        temporary_path = self.clock_offset_path.with_suffix(".tmp")
        temporary_path.write_text(str(lag_seconds))
        temporary_path.replace(self.clock_offset_path)

    def deliver_turns(self, until, fraction=1.0):
        """Deliver a random `fraction` of the turns that started before `until`.

        The others arrive in a later call: out of order, but less than a day late.
        """
        remaining_turns = []
        spans = []
        for turn in self.pending_turns:
            if turn.started_at >= until or self.rng.random() >= fraction:
                remaining_turns.append(turn)
            elif turn.project == OTLP_PROJECT:
                spans += build_pending_turn_spans(turn)
            else:
                self.langsmith.add_turn(
                    turn.project,
                    turn.thread_id,
                    turn.started_at,
                    turn.user_text,
                    turn.agent_text,
                    **turn.details,
                )
        self.pending_turns = remaining_turns
        self.sender.enqueue_spans(spans)

    def set_fault_rate(self, fault_rate):
        """Make each request to either fake server fail with probability `fault_rate`."""

        def choose_judge_fault(_):
            random_value = self.rng.random()
            if random_value < fault_rate / 20:
                return "throttled"
            return self.rng.choice(JUDGE_FAULTS) if random_value < fault_rate else None

        self.openai.fault = choose_judge_fault
        self.langsmith.fault = lambda _: (
            self.rng.choice(LANGSMITH_FAULTS) if self.rng.random() < fault_rate else None
        )

    def kill_replica(self):
        self.rng.choice(self.replicas).kill()

    def suspend_replica(self):
        replica = self.rng.choice(self.replicas)
        replica.send_signal(signal.SIGSTOP)
        time.sleep(LEASE_SECONDS + 1)
        replica.send_signal(signal.SIGCONT)

    def restart_database(self):
        if self.postgres:
            self.postgres.stop_server()
            self.postgres.start_server()

    def fill_disk(self):
        """Keep the database's file system full until a replica logs a disk-full error."""
        filler_path = self.mount_point / "filler"
        with filler_path.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(self.mount_point).free - 2**26)

        def occupy_free_space():
            # SQLite reuses its write-ahead log, which a reader can keep from being truncated.
            if not self.postgres:
                with (
                    closing(sqlite3.connect(self.mount_point / "m.db", timeout=1)) as connection,
                    suppress(sqlite3.OperationalError),
                ):
                    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            with filler_path.open("ab", buffering=0) as file, suppress(OSError):
                while True:
                    file.write(bytes(4096))

        occupy_free_space()
        # Both databases reuse their free pages, so add more data than those can store.
        started_at = time.time() - float(self.clock_offset_path.read_text()) - 20 * MINUTE
        for index in range(LARGE_TURN_COUNT):
            text = f"Log {index}: " + " ".join(f"{self.rng.random():.3f}" for _ in range(6000))
            self.langsmith.add_turn("support", f"bulky{index}", started_at, text, "Thank you.")
        self.deliver_turns(started_at, fraction=0.2)

        def has_logged_disk_full():
            self.sleep_and_restart_replicas(0.2)
            occupy_free_space()
            return self.count_log_matches(*DISK_FULL_MESSAGES) > 0

        wait_until(has_logged_disk_full, timeout=120)
        filler_path.unlink()
        self.restart_database()

    def count_log_matches(self, *phrases):
        return sum(map(self.log_path.read_text().count, phrases))

    def simulate_one_day_outage(self):
        self.deliver_turns(self.started_at - DAY)
        self.langsmith.fault = "down"
        self.openai.fault = lambda _: "server_error"
        self.sleep_and_restart_replicas(1)
        self.set_clock_offset(0)
        self.deliver_turns(math.inf, fraction=0.7)
        self.sleep_and_restart_replicas(1)

    def has_converged(self, since):
        """Return True if each project has all its traces as of `since`, and no work."""
        self.sleep_and_restart_replicas(0.3)
        if not self.sender.is_drained:
            return False
        with (
            suppress(StoreError),
            closing(Database(self.database_url)) as db,
            db.begin_read() as tx,
        ):
            stored_projects = projects.list_projects(tx)
            return len(stored_projects) == len(PROJECT_NAMES) and all(
                (
                    not staging.get_earliest_pending_times(tx, project.id, 0)
                    if project.name == OTLP_PROJECT
                    else min(project.swept_at or 0, project.read_until or 0) > since
                )
                and not (
                    sessions.count_open_sessions(tx, project.id)
                    or queue.count_queued_sessions(tx, project.id)
                    or outbox.count_entries(tx, project.id)
                )
                for project in stored_projects
            )

    def run_reference(self, database_url):
        """Ingest every turn into `database_url`, in one process and without faults."""
        with AppContext.from_settings(Settings(database_url=database_url)) as app_context:
            stager = SpanStager(app_context, app_context.configure_project(OTLP_PROJECT, {}))
            for body in self.sender.sent_bodies:
                spans = decode_protobuf_request(body, "traces").spans
                stager.stage_summaries(stager.summarize_spans(spans))
        assert self.start_replica("--once", MONITOR_DATABASE_URL=database_url).wait() == 0

    def load_final_state(self, database_url):
        """Return the state that must be independent of faults, which excludes revision numbers."""
        state = {}
        with AppContext.from_settings(Settings(database_url=database_url)) as app_context:
            for project in app_context.list_projects():
                state[f"{project.name} sessions"] = Counter(
                    json.dumps(records.serialize_session(record) | {"revision": 0}, sort_keys=True)
                    for record in records.iter_project_records(app_context, project, 0)
                )
                with app_context.db.begin_read() as tx:
                    state[f"{project.name} rollups"] = [
                        list(rollups.iter_tally_series(tx, project.id, grain, segment=segment))
                        for grain in rollups.GRAIN_SECONDS
                        for segment in (("", ""), ("release", "1"))
                    ]
        fields = ("feedback_thread_id", "key", "score", "value")
        state["feedback"] = Counter(
            tuple(map(feedback.get, fields)) for feedback in self.langsmith.feedback.values()
        )
        return state


def run_fault_injection(database_kind, conversation_count, kill_count, seed=0, fault_interval=1.0):
    """Inject the faults and return statistics of the run.

    Raise AssertionError if any session, rollup or feedback was lost or duplicated.
    """
    with ExitStack() as stack:
        injector = FaultInjector(stack, database_kind, conversation_count, seed)
        injector.set_clock_offset(DAY)
        injector.deliver_turns(injector.started_at - DAY - MINUTE, fraction=0.3)
        # The replicas start concurrently on an empty database, so their migrations race.
        injector.replicas = [injector.start_daemon_replica(index) for index in range(REPLICA_COUNT)]
        wait_until(lambda: injector.openai.call_count, timeout=120)
        assert all(replica.poll() is None for replica in injector.replicas)

        faults = [injector.kill_replica] * kill_count + [
            injector.suspend_replica,
            injector.restart_database,
            injector.fill_disk,
        ]
        injector.rng.shuffle(faults)
        faults.insert(len(faults) // 2, injector.simulate_one_day_outage)
        for step, inject_fault in enumerate(faults):
            injector.set_fault_rate(0.04)
            until = math.inf if step > len(faults) // 2 else injector.started_at - DAY - MINUTE
            injector.deliver_turns(until, fraction=3 / len(faults))
            injector.sleep_and_restart_replicas(injector.rng.uniform(0.5, 1.5) * fault_interval)
            inject_fault()
        injector.set_fault_rate(0)
        injector.deliver_turns(math.inf)
        faults_ended_at = time.time()
        wait_until(
            lambda: injector.has_converged(faults_ended_at), timeout=90 + conversation_count / 25
        )
        injector.stop_replicas()

        actual_state = injector.load_final_state(injector.database_url)
        call_counts = injector.call_counts_by_transcript
        repeated_call_count = call_counts.total() - len(call_counts)
        injector.langsmith.feedback.clear()
        injector.openai.latency_seconds = 0
        reference_url = f"sqlite:///{injector.working_directory}/reference.db"
        injector.run_reference(reference_url)
        for name, expected in injector.load_final_state(reference_url).items():
            assert expected and actual_state[name] == expected, (
                f"{name}: differs from the fault-free run"
            )
        status_counts = injector.sender.status_counts
        assert status_counts.keys() <= {0, 200, 503}, status_counts
        log = injector.log_path.read_text()
        assert "Traceback" not in log, log[log.find("Traceback") - 300 :][:4000]
        # Each kill and the suspension can lose the in-flight calls of one replica. The other three
        # faults can lose those of every replica.
        max_repeated_calls = JUDGE_CONCURRENCY * (kill_count + 1 + 3 * REPLICA_COUNT)
        assert repeated_call_count <= max_repeated_calls, (repeated_call_count, max_repeated_calls)
        return {
            "sessions": sum(actual_state[f"{name} sessions"].total() for name in PROJECT_NAMES),
            "OTLP requests": status_counts[200],
            "OTLP retries": status_counts.total() - status_counts[200],
            "feedback": actual_state["feedback"].total(),
            "kills": kill_count,
            "repeated calls": repeated_call_count,
            "bound": max_repeated_calls,
            "database errors": injector.count_log_matches("The database"),
            "of them, disk full": injector.count_log_matches(*DISK_FULL_MESSAGES),
        }
