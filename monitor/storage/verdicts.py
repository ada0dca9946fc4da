"""Queries on each revision's transcript, its verdicts, and the judges that produced them."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, bindparam, select

from monitor.domain.conversation import Message
from monitor.domain.json import encode_json
from monitor.domain.judge import Judge
from monitor.domain.session import Session
from monitor.domain.signals import SignalValue
from monitor.domain.verdict import StoredVerdict, Usage, Verdict
from monitor.storage import text_index
from monitor.storage.schema import judges, sessions, transcripts, verdicts
from monitor.storage.sessions import SELECT_SESSIONS
from monitor.storage.upserts import insert_missing_rows, upsert_rows


class OtherVersionVerdict(Struct, frozen=True):
    """The signals that a judge version other than `session.judge_version` gave a session."""

    session: Session
    judge_version: str
    signals: dict[str, SignalValue]


_TRANSCRIPT_DECODER = msgspec.json.Decoder(list[Message])
_SELECT_LATEST_TRANSCRIPTS = (
    select(sessions.c.id, transcripts.c.messages)
    .join(transcripts)
    .where(sessions.c.id.in_(bindparam("ids", expanding=True)))
    .where(transcripts.c.revision == sessions.c.revision)
)


def save_transcripts(
    tx: Connection, closed_sessions: Sequence[tuple[Session, list[Message]]]
) -> None:
    """Store each `(session, messages)` as the session's revision, if that is new, and index it."""
    rows = [
        {"session_id": session.id, "revision": session.revision, "messages": encode_json(messages)}
        for session, messages in closed_sessions
    ]
    insert_missing_rows(tx, transcripts, rows)
    text_index.save_documents(tx, closed_sessions)


def load_latest_transcripts(tx: Connection, ids: Sequence[int]) -> dict[int, list[Message]]:
    """Return the latest revision's transcript by session id, for the sessions that have one."""
    rows = tx.execute(_SELECT_LATEST_TRANSCRIPTS, {"ids": list(ids)}).all()
    return {session_id: _TRANSCRIPT_DECODER.decode(messages) for session_id, messages in rows}


def load_transcript(tx: Connection, session_id: int, revision: int) -> list[Message] | None:
    """Return the transcript of one revision, or None if it is not stored."""
    query = select(transcripts.c.messages).where(
        transcripts.c.session_id == session_id, transcripts.c.revision == revision
    )
    encoded = tx.scalar(query)
    return None if encoded is None else _TRANSCRIPT_DECODER.decode(encoded)


def find_sessions_with_transcript(tx: Connection, ids: Sequence[int]) -> set[int]:
    """Return those of `ids` whose latest transcript has not been deleted by retention."""
    query = _SELECT_LATEST_TRANSCRIPTS.with_only_columns(sessions.c.id)
    return set(tx.scalars(query, {"ids": list(ids)}))


def save_verdicts(
    tx: Connection, judged_sessions: Sequence[tuple[Session, Verdict]], now: float
) -> None:
    """Store each `(session, verdict)`. It replaces one of the same revision and judge version."""
    rows = [
        {
            "session_id": session.id,
            "revision": session.revision,
            "judge_version": verdict.judge_version,
            "judged_at": now,
            "signals": verdict.signals,
            "reasoning": verdict.reasoning,
            "evidence": verdict.evidence,
            "shortened": verdict.shortened,
            "input_tokens": verdict.usage.input_tokens,
            "output_tokens": verdict.usage.output_tokens,
            "usd": verdict.usage.usd,
        }
        for session, verdict in judged_sessions
    ]
    upsert_rows(tx, verdicts, rows)


def list_session_verdicts(tx: Connection, ids: Sequence[int]) -> list[StoredVerdict]:
    """Return the sessions' verdicts of every revision and judge version, oldest first."""
    query = select(verdicts).where(verdicts.c.session_id.in_(ids)).order_by(verdicts.c.judged_at)
    return [
        StoredVerdict(
            session_id=row.session_id,
            revision=row.revision,
            judged_at=row.judged_at,
            verdict=Verdict(
                judge_version=row.judge_version,
                signals=row.signals,
                reasoning=row.reasoning,
                evidence=tuple(row.evidence),
                shortened=row.shortened,
                usage=Usage(row.input_tokens, row.output_tokens, row.usd),
            ),
        )
        for row in tx.execute(query)
    ]


def is_current_verdict(session: Session, stored: StoredVerdict) -> bool:
    """Return True if `stored`, a verdict on `session`, is the one that the rates count."""
    return (
        session.state == "judged"
        and stored.revision == session.revision
        and stored.verdict.judge_version == session.judge_version
    )


def get_current_verdicts(tx: Connection, session_batch: Sequence[Session]) -> dict[int, Verdict]:
    """Return the current verdict by session id, for the sessions in state `judged`."""
    sessions_by_id = {session.id: session for session in session_batch}
    return {
        stored.session_id: stored.verdict
        for stored in list_session_verdicts(tx, list(sessions_by_id))
        if is_current_verdict(sessions_by_id[stored.session_id], stored)
    }


def list_other_version_verdicts(
    tx: Connection, project_id: int, since: float, until: float, limit: int
) -> list[OtherVersionVerdict]:
    """Return other judge versions' verdicts on the latest revision of judged sessions.

    The result covers the sessions that ended in [since, until), newest first.
    """
    query = (
        SELECT_SESSIONS.add_columns(verdicts.c.judge_version, verdicts.c.signals)
        .join(verdicts)
        .where(sessions.c.project_id == project_id, sessions.c.ended_at >= since)
        .where(sessions.c.state == "judged", verdicts.c.revision == sessions.c.revision)
        .where(verdicts.c.judge_version != sessions.c.judge_version, sessions.c.ended_at < until)
        .order_by(sessions.c.ended_at.desc())
        .limit(limit)
    )
    return [
        OtherVersionVerdict(Session(*session_values), judge_version, signals)
        for *session_values, judge_version, signals in tx.execute(query)
    ]


def register_judge(tx: Connection, judge: Judge, now: float) -> None:
    """Store the definition of `judge`, unless its version is already stored."""
    row = {"version": judge.version, "definition": judge.model_dump_json(), "first_used_at": now}
    insert_missing_rows(tx, judges, [row])


def load_judge_definition(tx: Connection, version: str) -> Judge | None:
    """Return the judge that was registered with `version`, or None."""
    definition = tx.scalar(select(judges.c.definition).where(judges.c.version == version))
    return None if definition is None else Judge.model_validate_json(definition)
