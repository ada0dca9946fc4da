"""Closing of idle sessions. One write closes and enqueues a session, so none can be lost."""

from monitor.context import AppContext
from monitor.domain.project import Project
from monitor.domain.session import SessionOrigin
from monitor.sessions.core import lifecycle
from monitor.storage import projects, sessions, turns, verdicts

CLOSE_BATCH_SIZE = 400


def close_idle_sessions(
    context: AppContext,
    project: Project,
    origin: SessionOrigin,
    read_until: float,
    pacing_factor: float = 1.0,
) -> int:
    """Close one batch of the sessions that were idle at `read_until`, and return their number.

    The sessions are sampled at the project's `sample_rate` multiplied by `pacing_factor`.
    """
    config = context.settings.get_project_config(project.name)
    with context.db.lock_project(project.id) as (tx, project):
        idle_sessions = sessions.list_idle_sessions(
            tx, project.id, origin, read_until, CLOSE_BATCH_SIZE
        )
        if not idle_sessions:
            return 0
        if not project.signals:  # LangSmith runs all of this project's judges.
            config = config.model_copy(update={"sample_rate": 0})
        turns_by_session = turns.load_session_turns(tx, idle_sessions)
        changes = []
        transcripts = []
        for session in idle_sessions:
            session_turns = turns_by_session[session.id]
            closed_session, messages = lifecycle.close_session(
                session,
                project.name,
                session_turns.turns,
                session_turns.preceding_turns,
                config,
                pacing_factor,
            )
            changes.append((session, closed_session))
            transcripts.append((closed_session, messages))
        verdicts.save_transcripts(tx, transcripts)
        sessions.update_sessions(tx, project, changes)
        probability = config.sample_rate * pacing_factor
        if origin == "live" and project.probability != probability:
            projects.set_sampling_probability(tx, project.id, probability)
    return len(idle_sessions)
