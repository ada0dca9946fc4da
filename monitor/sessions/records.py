"""Loading of sessions together with their transcripts and verdicts."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from monitor.context import AppContext
from monitor.domain.conversation import Message
from monitor.domain.project import Project
from monitor.domain.session import Session, normalize_thread_id
from monitor.domain.timestamps import format_iso_timestamp
from monitor.domain.verdict import StoredVerdict, Verdict
from monitor.sessions.core.lifecycle import get_no_verdict_reason
from monitor.storage import sessions, topics, turns, verdicts
from monitor.storage.database import Connection
from monitor.storage.topics import format_placeholder
from monitor.transcripts.assembly import assemble_transcript


class SessionRecord(Struct, frozen=True):
    """A session with its latest transcript and all its verdicts."""

    project: Project
    session: Session
    #: Empty if retention has deleted the transcript.
    messages: list[Message]
    #: The verdicts of every revision and judge version, oldest first.
    verdicts: list[StoredVerdict]
    #: The name of `session.topic_id`, or "" if that is None.
    topic_name: str = ""

    @property
    def verdict(self) -> Verdict | None:
        """The verdict that the rates count, if there is one."""
        for stored in self.verdicts:
            if verdicts.is_current_verdict(self.session, stored):
                return stored.verdict
        return None


def load_records(
    tx: Connection, project: Project, session_batch: Sequence[Session]
) -> list[SessionRecord]:
    """Return a record for each session. An open session's transcript is assembled from turns."""
    closed_ids = [session.id for session in session_batch if session.state != "open"]
    transcripts = verdicts.load_latest_transcripts(tx, closed_ids)
    open_sessions = [session for session in session_batch if session.state == "open"]
    if open_sessions:
        for session_id, session_turns in turns.load_session_turns(tx, open_sessions).items():
            transcripts[session_id] = assemble_transcript(
                session_turns.turns, session_turns.preceding_turns
            )
    has_topics = any(session.topic_id is not None for session in session_batch)
    topic_names = topics.load_topic_names(tx, project.id) if has_topics else {}
    records = {}
    for session in session_batch:
        topic_name = ""
        if session.topic_id is not None:
            topic_name = topic_names.get(session.topic_id) or format_placeholder(session.topic_id)
        messages = transcripts.get(session.id, [])
        records[session.id] = SessionRecord(project, session, messages, [], topic_name)
    for stored in verdicts.list_session_verdicts(tx, list(records)):
        records[stored.session_id].verdicts.append(stored)
    return list(records.values())


def load_thread_records(
    app_context: AppContext, thread_id: str, project_name: str | None = None
) -> list[SessionRecord]:
    """Return the records of a thread in the project `project_name`, or in every project."""
    # A command-line argument that is not UTF-8 contains surrogates, which a query cannot encode.
    thread_id = normalize_thread_id(thread_id.encode(errors="replace").decode())
    projects = app_context.list_projects(project_name)
    records = []
    with app_context.db.begin_read() as tx:
        for project in projects:
            thread_sessions = sessions.get_sessions_by_thread(tx, project.id, [thread_id])
            records += load_records(tx, project, thread_sessions[thread_id])
    return records


def iter_project_records(
    app_context: AppContext, project: Project, since: float, until: float = math.inf
) -> Iterator[SessionRecord]:
    """Stream the records of the sessions that ended in [since, until), from one snapshot."""
    with app_context.db.begin_read() as tx:
        for batch in sessions.iter_session_batches(tx, project.id, since, until):
            yield from load_records(tx, project, batch)


def serialize_session(record: SessionRecord) -> dict[str, Any]:
    """Return the JSON object that exports and the API publish for `record`."""
    session, verdict = record.session, record.verdict
    return {
        "project": record.project.name,
        "thread_id": session.thread_id,
        "started_at": format_iso_timestamp(session.started_at),
        "ended_at": format_iso_timestamp(session.ended_at),
        "state": session.state,
        "reason": get_no_verdict_reason(session) or None,
        "revision": session.revision,
        "returns": session.returns,
        "handed_off": bool(session.is_handed_off),
        "handoff_decided_by": _get_handoff_source(session),
        "sample_probability": None if session.draw is None else session.probability,
        "signals": verdict and verdict.signals,
        "reasoning": verdict and verdict.reasoning,
        "evidence": verdict and verdict.evidence,
        "shortened": (verdict and verdict.shortened) or None,
        "judge_version": verdict and verdict.judge_version,
        "metadata": session.metadata,
        "ratings": session.ratings,
        "topic": (
            None
            if session.topic_id is None
            else {"id": session.topic_id, "name": record.topic_name}
        ),
        "tools": session.tools,
        "failed_tools": session.failed_tools,
        "agent_usage": session.agent_usage and asdict(session.agent_usage),
        "reply_seconds": session.reply_seconds,
        "messages": [_serialize_message(message) for message in record.messages],
    }


def _get_handoff_source(session: Session) -> str | None:
    if session.is_handed_off is None:
        return None
    if session.handoff == "unknown" or (session.handoff == "no" and session.is_handed_off):
        return "judge"
    return "rule" if session.handoff_rules else "pattern"


def _serialize_message(message: Message) -> dict[str, Any]:
    tool_calls = [{"name": call.name, "arguments": call.arguments} for call in message.tool_calls]
    fields = {"role": message.role, "text": message.text, "tool_calls": tool_calls}
    if message.name:
        fields["name"] = message.name
    if message.note:
        fields["note"] = message.note
    return fields
