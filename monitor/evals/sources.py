"""The `source` of a drafted case, which ties the text of its trials to a stored session."""

import hmac
import re
from collections.abc import Iterable, Sequence

from monitor.domain.project import Project
from monitor.domain.session import Session
from monitor.storage import projects, sessions, verdicts
from monitor.storage.database import Connection
from monitor.storage.redaction_key import load_redaction_key

_SESSION_REFERENCE = re.compile(r"sessions/([0-9]{1,9})/[0-9a-f]{8}")


def build_source(tx: Connection, project: Project, session: Session) -> str:
    """Return `PROJECT/sessions/ID/DIGEST`, which does not reveal the thread id.

    The keyed digest distinguishes `session` from the one with that id in another database.
    """
    digest = hmac.digest(load_redaction_key(tx), session.thread_id.encode(), "sha256")
    return f"{project.name}/sessions/{session.id}/{digest[:4].hex()}"


def lock_source_sessions(tx: Connection, sources: Iterable[str]) -> dict[str, int]:
    """Return the session id for each of `sources` whose session is stored with its text.

    This locks their projects, so that erasure and retention see what `tx` then stores.
    """
    unique_sources = set(sources)
    session_ids: dict[str, int] = {}
    for project in projects.list_projects(tx):  # By name, which is also erasure's lock order.
        project_sources = [
            source for source in unique_sources if source.startswith(f"{project.name}/")
        ]
        if project_sources:
            projects.lock_project(tx, project.id)
        for source in project_sources:
            if source_sessions := _find_source_sessions(tx, project, source):
                # Of a thread's sessions, the oldest is the first to expire.
                session_ids[source] = min(source_sessions, key=lambda session: session.ended_at).id
    ids_with_text = verdicts.find_sessions_with_transcript(tx, list(session_ids.values()))
    return {source: id for source, id in session_ids.items() if id in ids_with_text}


def _find_source_sessions(tx: Connection, project: Project, source: str) -> Sequence[Session]:
    """Return the sessions that `source` names, as `build_source` does or as `PROJECT/THREAD`."""
    reference = source.removeprefix(f"{project.name}/")
    if match := _SESSION_REFERENCE.fullmatch(reference):
        candidates = sessions.get_sessions_by_id(tx, [int(match[1])]).values()
        return [session for session in candidates if build_source(tx, project, session) == source]
    return sessions.get_sessions_by_thread(tx, project.id, [reference])[reference]
