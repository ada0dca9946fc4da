"""One filled database with its fake servers, and the timing of an action."""

import os
import random
import re
import statistics
import time
from contextlib import contextmanager
from copy import replace
from dataclasses import dataclass
from unittest.mock import patch

from benchmarks.fill import EMBEDDING_MODEL, HANDOFF_TOOL, PROJECT, SEGMENTS
from benchmarks.harness import BenchmarkHarness, Timing, open_benchmark_harness
from monitor.calibration import review
from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.domain.durations import DAY
from monitor.domain.project import Project
from monitor.domain.session import Session
from monitor.storage import sessions
from monitor.storage.topics import list_topics
from monitor.topics import queries
from monitor.topics.schedule import hash_topics

LABEL_COUNT = 200
#: An action is repeated this many times, unless that would take over `REPEAT_TIMEOUT_SECONDS`.
MAX_REPEAT_COUNT, REPEAT_TIMEOUT_SECONDS = 5, 1.5


@dataclass
class DatabaseFixture:
    harness: BenchmarkHarness
    context: AppContext
    project: Project
    #: Selects the rows to measure, by name.
    name_pattern: re.Pattern[str]
    uses_cpu_time: bool
    title: str
    #: A session from the middle of the history.
    session: Session

    def format_median(self, timings):
        seconds = statistics.median(
            timing.cpu_seconds if self.uses_cpu_time else timing.wall_seconds for timing in timings
        )
        return f"{1000 * seconds:,.0f} ms"

    def measure_rows(self, measurements, *, has_warm_up=False):
        """Yield the name and the median time of each function, which returns a `Timing`.

        With `has_warm_up`, a first call, which imports modules and compiles templates, is ignored.
        """
        for name, measure in measurements.items():
            if self.name_pattern.search(name):
                if has_warm_up:
                    measure()
                timings = [measure()]
                while (
                    len(timings) < MAX_REPEAT_COUNT
                    and sum(timing.wall_seconds for timing in timings) < REPEAT_TIMEOUT_SECONDS
                ):
                    timings.append(measure())
                yield name, self.format_median(timings)


def time_action(action, *arguments):
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    action(*arguments)
    return Timing(time.perf_counter() - wall_start, time.process_time() - cpu_start)


def label_next_session(context, project, rng):
    """Draw a session for review, and label it. One label in ten disagrees with the judge."""
    case = review.claim_next_case(context, project, context.now() - 7 * DAY, rng=rng)
    with context.db.begin_read() as tx:
        signals = sessions.get_sessions_by_id(tx, [case.session_id])[case.session_id].signals
    disagreement = {"resolution": "partial"} if rng.random() < 0.1 else {}
    review.submit_label(context, project, case.session_id, case.revision, signals | disagreement)


def mark_topics_current(context, project):
    """Record that topics have just been fitted and assigned, so that no fit is due."""
    with context.db.begin_write() as tx:
        state = replace(
            queries.load_state(tx, project.id),
            assignment_hash=hash_topics(list_topics(tx, project.id)),
            searched_at=context.db.now(tx),
            added_count=0,
        )
        queries.save_state(tx, project.id, state)


@contextmanager
def open_fixture(url, name_pattern, *, uses_cpu_time):
    with open_benchmark_harness() as harness:
        harness.env |= {
            "MONITOR_DATABASE_URL": url,
            "MONITOR_SEGMENTS": ",".join(SEGMENTS),
            "MONITOR_HANDOFF_TOOLS": HANDOFF_TOOL,
            "MONITOR_EMBEDDING_MODEL": EMBEDDING_MODEL,
            "MONITOR_LOG_LEVEL": "error",
        }
        with patch.dict(os.environ, harness.env), AppContext.from_settings(Settings()) as context:
            (project,) = context.list_projects(PROJECT)
            mark_topics_current(context, project)
            rng = random.Random(0)
            for _ in range(LABEL_COUNT - review.get_review_progress(context, project).drawn):
                label_next_session(context, project, rng)
            with context.db.begin_read() as tx:
                count = sessions.count_sessions_since(tx, project.id, 0)
                (session,) = sessions.get_sessions_by_id(tx, [count // 2]).values()
            # Earlier runs have added sessions, so the count is rounded to one significant digit.
            size = round(count, 1 - len(str(count)))
            title = f"{'SQLite' if context.db.is_sqlite else 'PostgreSQL'}, {size:,}"
            yield DatabaseFixture(
                harness, context, project, name_pattern, uses_cpu_time, title, session
            )
