"""The real daemon on a controlled clock, with an in-memory source and a scripted judge.

The conversations are model-written. The user's message tells the judge what to answer.
"""

import asyncio
import math
from bisect import bisect_left, insort
from collections.abc import Callable
from operator import attrgetter
from random import Random

from msgspec import Struct

from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.daemon.projects import connect_monitored_projects
from monitor.daemon.scheduler import Daemon
from monitor.domain.conversation import Trace, TraceStep
from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.domain.verdict import JudgeError, Usage, Verdict
from monitor.health.tracker import list_current_conditions
from monitor.judges.catalog import JudgeCatalog
from monitor.sources.base import TraceRef
from monitor.storage.database import Database
from monitor.telemetry import Telemetry

PROJECT = "support"
#: Wednesday 2026-03-11, 10:00 UTC.
WEDNESDAY = 1_773_223_200.0
CALL_USAGE = Usage(900, 100, 0.0002)
_get_start_time = attrgetter("started_at")


class Conversation(Struct, frozen=True, kw_only=True):
    """One single-turn session."""

    is_resolved: bool
    #: Appended to the user's message, for a judge's `fault` function to match.
    marker: str = ""
    outputs: object = None
    handoff_tool: str = ""
    has_thread_id: bool = True
    metadata: dict[str, str] = {}


type ConversationFactory = Callable[[Random, float], Conversation]


def create_conversation_factory(resolution_rate=0.72, **fields) -> ConversationFactory:
    return lambda rng, _time: Conversation(is_resolved=rng.random() < resolution_rate, **fields)


def get_constant_load(_time: float) -> float:
    return 1.0


def get_office_load(timestamp: float) -> float:
    """Return the relative traffic of a project that works from 08:00 to 18:00 on weekdays."""
    is_weekday = (timestamp // DAY + 3) % 7 < 5
    return 2.4 if is_weekday and 8 * HOUR <= timestamp % DAY < 18 * HOUR else 0.0


class MemorySource:
    """A `Source` that lists the traces that have started by `get_time()`."""

    overlap = 2 * MINUTE
    max_lateness = 10 * MINUTE
    max_history = 400 * DAY
    feedback_writer = None

    def __init__(self, get_time):
        self._get_time = get_time
        self._ordered_traces = []
        self.traces = {}

    def add_trace(self, trace):
        insort(self._ordered_traces, trace, key=_get_start_time)
        self.traces[trace.id] = trace

    async def check_access(self):
        pass

    async def get_project_url(self):
        return ""

    async def scan_traces(self, start, end):
        first, last = (
            bisect_left(self._ordered_traces, timestamp, key=_get_start_time)
            for timestamp in (start, min(end, self._get_time()))
        )
        for index in range(first, last, 500):
            yield [
                TraceRef(trace.id, trace.thread_id, trace.started_at, trace.ended_at)
                for trace in self._ordered_traces[index : min(index + 500, last)]
            ]

    async def fetch_traces(self, refs):
        return [self.traces[ref.id] for ref in refs]

    async def list_rated_traces(self, since, start, end):
        return []

    async def is_first_in_thread(self, trace):
        return True


class ScriptedBackend:
    """A `Backend` that reads its answer from the transcript."""

    model = "scripted"
    concurrency = 32

    def __init__(self):
        #: Maps a transcript's text to the error to raise, or to None.
        self.fault: Callable[[str], JudgeError | None] = lambda _text: None

    async def judge_transcript(self, judge, messages):
        text = " ".join(message.text for message in messages)
        if error := self.fault(text):
            raise error
        is_resolved = "That worked" in text
        answers = {
            "resolution": "confirmed" if is_resolved else "unresolved",
            "failure_reason": "none" if is_resolved else "tool_failure",
            "handed_off": "A colleague" in text,
            "satisfaction": 4 if is_resolved else 2,
        }
        signals = {
            name: answers.get(name, signal.values[-1]) for name, signal in judge.signals.items()
        }
        return Verdict(
            judge_version=judge.version, signals=signals, reasoning="Scripted.", usage=CALL_USAGE
        )

    def estimate_usage(self, judge, character_count):
        return CALL_USAGE


class DaemonSimulation:
    """One project. `now` is the true time, and the daemon's clock is `clock_offset` ahead of it."""

    def __init__(self, database_url, now=WEDNESDAY, seed=0, **setting_values):
        self.now = now
        self.clock_offset = 0.0
        self.allows_job_failures = False
        #: Advance the clock during a step, for a worker that waits for retry delays.
        self.is_clock_running = False
        self.rng = Random(seed)
        self.source = MemorySource(lambda: self.now)
        self.backend = ScriptedBackend()
        self.db = Database(database_url, clock=lambda: self.now + self.clock_offset)
        self._setting_values = {"projects": PROJECT, "database_url": database_url}
        self._setting_values["embedding_model"] = "none"
        self.update_settings(**setting_values)

    def update_settings(self, **setting_values):
        """Change settings. The next step restarts the daemon, which also reloads the judges."""
        self._setting_values |= setting_values
        self.context = AppContext(Settings(**self._setting_values), self.db)
        self.telemetry = Telemetry()
        self._daemon = None

    def add_traffic(
        self, since, until, sessions_per_day, factory=None, get_load=get_constant_load, noise=0.0
    ):
        """Add Poisson arrivals in [since, until) seconds from now, and return the conversations.

        `noise` is the coefficient of variation of each hour's rate.
        """
        factory = factory or create_conversation_factory()
        conversations = []
        for start in range(int(self.now + since), int(self.now + until), HOUR):
            rate = sessions_per_day / DAY * get_load(start)
            rate *= self.rng.gammavariate(noise**-2, noise**2) if noise else 1
            timestamp, end = start, min(start + HOUR, self.now + until)
            while (
                timestamp := timestamp + (self.rng.expovariate(rate) if rate else math.inf)
            ) < end:
                conversations.append(factory(self.rng, timestamp))
                self.source.add_trace(_build_trace(conversations[-1], timestamp))
        return conversations

    async def connect_project(self):
        """Return the judge catalog and the `MonitoredProject`."""
        judges = JudgeCatalog(self.context.settings, self.backend)
        (monitored,) = await connect_monitored_projects(
            self.context, judges, [PROJECT], {PROJECT: self.source}
        )
        return judges, monitored

    async def run_step(self, advance_seconds=0):
        """Advance the clock, and run every job and the judge's worker once."""
        self.now += advance_seconds
        if self._daemon is None:
            judges, monitored = await self.connect_project()
            self._daemon = Daemon(self.context, judges, [monitored], self.telemetry)
        step = asyncio.ensure_future(self._daemon.run_once())
        while self.is_clock_running and not step.done():
            await asyncio.wait([step], timeout=0.1)
            self.now += 1
        assert await step or self.allows_job_failures, "a job failed"

    @property
    def project(self):
        return self.context.list_projects(PROJECT)[0]

    def list_conditions(self):
        return list_current_conditions(self.context, self.project)

    def list_condition_kinds(self):
        return [condition.kind for condition in self.list_conditions()]


def _build_trace(conversation, timestamp):
    trace_id = f"{timestamp:.6f}"
    user_text = "That worked." if conversation.is_resolved else "It is still broken."
    reply = "A colleague will take over." if conversation.handoff_tool else "Try again now."
    outputs = conversation.outputs
    return Trace(
        id=trace_id,
        thread_id=f"thread-{trace_id}" if conversation.has_thread_id else None,
        started_at=timestamp,
        ended_at=timestamp + 1,
        inputs={"messages": [{"role": "user", "content": f"{user_text} {conversation.marker}"}]},
        outputs={"messages": [{"role": "assistant", "content": reply}]}
        if outputs is None
        else outputs,
        metadata=conversation.metadata,
        steps=[TraceStep("tool", conversation.handoff_tool, timestamp, {}, "ok")]
        if conversation.handoff_tool
        else [],
    )
