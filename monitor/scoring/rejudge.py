"""Judging stored sessions again with the current judge version."""

import math
from collections.abc import Awaitable, Callable, Sequence

from msgspec import Struct

from monitor.context import AppContext
from monitor.domain.errors import MonitorError
from monitor.domain.periods import Period
from monitor.domain.project import Project
from monitor.domain.session import Session
from monitor.domain.verdict import Usage
from monitor.judges.backends.base import get_flex_backend
from monitor.judges.catalog import JudgeCatalog
from monitor.judges.startup import open_judges
from monitor.scoring.claims import can_use_flex
from monitor.sessions.core import lifecycle
from monitor.shutdown import allow_keyboard_interrupt
from monitor.storage import sessions, verdicts
from monitor.storage.database import Connection


class RejudgeEstimate(Struct, frozen=True):
    """The calls that rejudging one project would make."""

    project_name: str
    judge_version: str
    call_count: int
    usage: Usage


async def rejudge_projects(
    context: AppContext,
    project_name: str | None,
    period: Period,
    *,
    confirm_estimate: Callable[[RejudgeEstimate], bool],
    judge_queue: Callable[[JudgeCatalog, Project], Awaitable[bool]],
) -> bool:
    """Rejudge the `period` of `project_name`, or of every project if it is None.

    A project is skipped if `confirm_estimate` returns False. Otherwise its sessions are enqueued,
    and `judge_queue` judges them and returns whether all of them received a verdict. Returns
    whether that is true of every project.
    """
    projects = context.list_projects(project_name)
    if not projects:
        raise MonitorError(f"There are no sessions to rejudge in {context.db}.")
    is_complete = True
    async with open_judges(context.settings, [project.name for project in projects]) as judges:
        if judges.backend is None:
            raise MonitorError(
                "Judging is disabled at a sample rate of 0. Raise MONITOR_SAMPLE_RATE."
            )
        for project in projects:
            signals = judges.get_signals(project.name)
            config = context.settings.get_project_config(project.name)
            if not (signals and config.is_judging_enabled):
                continue
            job = RejudgeJob(context, judges, project, *period)
            with allow_keyboard_interrupt():
                if not confirm_estimate(job.estimate_cost()):
                    continue
                context.configure_project(project.name, signals)
                job.enqueue_sessions()
            is_complete &= await judge_queue(judges, project)
    return is_complete


class RejudgeJob:
    """Enqueues sessions that another version judged, that failed, or that closed with judging off.

    Raises MonitorError if a daemon is judging `project` with a different judge version.
    """

    def __init__(
        self,
        context: AppContext,
        judges: JudgeCatalog,
        project: Project,
        since: float,
        until: float = math.inf,
    ) -> None:
        self._db = context.db
        self._backend = judges.backend
        self._judge = judges.get_judge(project.name)
        self._sample_rate = context.settings.get_project_config(project.name).sample_rate
        self._project = project
        self._period = Period(since, until)
        if project.poller_until > context.now() and project.daemon_judge != self._judge.version:
            raise MonitorError(
                f"A daemon is judging {project.name} with version {project.daemon_judge}, and "
                f"would claim the sessions enqueued for version {self._judge.version}. "
                "Configure it with the same judge files and model, or stop it."
            )

    def estimate_cost(self) -> RejudgeEstimate:
        """Return the number of calls that `enqueue_sessions` would cause, and their usage."""
        call_count = 0
        usage = Usage()
        with self._db.begin_read() as tx:
            for batch in sessions.iter_session_batches(tx, self._project.id, *self._period):
                for _, session in self._plan_changes(tx, batch):
                    if self._backend and session.priority is not None:
                        call_count += 1
                        backend = self._backend
                        if can_use_flex(session):
                            backend = get_flex_backend(backend)
                        usage += backend.estimate_usage(self._judge, session.characters)
        return RejudgeEstimate(self._project.name, self._judge.version, call_count, usage)

    def enqueue_sessions(self) -> None:
        """Enqueue the sessions in short transactions, so that a running daemon is not blocked."""
        with self._db.begin_read() as snapshot:
            for batch in sessions.iter_session_batches(snapshot, self._project.id, *self._period):
                with self._db.lock_project(self._project.id) as (tx, project):
                    current = sessions.get_sessions_by_id(tx, [session.id for session in batch])
                    changes = self._plan_changes(tx, list(current.values()))
                    sessions.update_sessions(tx, project, changes)

    def _plan_changes(
        self, tx: Connection, batch: Sequence[Session]
    ) -> list[tuple[Session, Session]]:
        """Return `(before, after)` for each session that needs a verdict and has a transcript."""
        version = self._judge.version
        changes = {}
        for session in batch:
            requeued_session = lifecycle.requeue_session(session, version, self._sample_rate)
            if requeued_session != session:
                changes[session.id] = session, requeued_session
        session_ids = verdicts.find_sessions_with_transcript(tx, list(changes))
        # Reuse a stored verdict of this version, such as a shadow's, instead of paying again.
        for stored in verdicts.list_session_verdicts(tx, list(session_ids)):
            session, _ = changes[stored.session_id]
            if stored.revision == session.revision and stored.verdict.judge_version == version:
                changes[session.id] = session, lifecycle.apply_verdict(session, stored.verdict)
        return [changes[session_id] for session_id in session_ids]
