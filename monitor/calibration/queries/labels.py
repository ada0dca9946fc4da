"""Queries for human labels and the review queue's draws."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import (
    ColumnElement,
    Subquery,
    Text,
    and_,
    bindparam,
    case,
    cast,
    exists,
    false,
    func,
    select,
    true,
)

from monitor.calibration.core.labels import Draw, Label
from monitor.calibration.core.samples import AnswerPair, SampledLabel, SignalAnswers
from monitor.domain.signals import SignalValue
from monitor.storage.database import Connection
from monitor.storage.schema import labels, sessions, verdicts
from monitor.storage.upserts import upsert_rows

#: A subquery with the columns `session_id` and `revision`.
type RevisionQuery = Subquery

#: In the order of the fields of `Draw`.
_DRAW_COLUMNS = (
    labels.c.draw_at,
    labels.c.draw_since,
    labels.c.draw_until,
    labels.c.draw_pool,
    labels.c.draw_probability,
)
_SELECT_LABELS = select(
    labels.c.session_id,
    labels.c.revision,
    labels.c.labeller,
    labels.c.signals,
    labels.c.note,
    labels.c.at,
    labels.c.waiting,
    labels.c.browser_id,
    labels.c.edit_kind,
    *_DRAW_COLUMNS,
)
_IS_SUBMITTED = labels.c.waiting == false()
_IS_DRAWN = labels.c.drawn == true()
_HAS_ANSWERS = cast(labels.c.signals, Text) != "{}"
#: Joins a label to its session if it is on the revision whose verdict counts in the rates.
_IS_ON_CURRENT_REVISION = and_(
    sessions.c.id == labels.c.session_id,
    sessions.c.revision == labels.c.revision,
    sessions.c.state == "judged",
)
_DELETE_DRAWN_LABEL = labels.delete().where(
    labels.c.session_id == bindparam("drawn_session_id"),
    labels.c.revision == bindparam("drawn_revision"),
    _IS_DRAWN,
)


class SubmittedLabel(Struct, frozen=True):
    """A label or skip, with the fields that identify its session in another database."""

    label: Label
    thread_id: str
    session_started_at: float


class LabelVerdictPair(Struct, frozen=True):
    """A label, and one judge version's verdict on the same revision."""

    session_id: int
    revision: int
    thread_id: str
    is_drawn: bool
    labeller: str
    judge_version: str
    human_answers: SignalAnswers
    judge_answers: SignalAnswers


def save_labels(tx: Connection, project_id: int, new_labels: Sequence[Label]) -> None:
    """Store `new_labels`.

    A drawn label replaces its revision's drawn label, and a manual label replaces the manual label
    of the same labeller.
    """
    drawn_revisions = [
        {"drawn_session_id": label.session_id, "drawn_revision": label.revision}
        for label in new_labels
        if label.drawn
    ]
    if drawn_revisions:
        tx.execute(_DELETE_DRAWN_LABEL, drawn_revisions)
    upsert_rows(tx, labels, [_encode_label(project_id, label) for label in new_labels])


def delete_manual_label(tx: Connection, label: Label) -> None:
    tx.execute(
        labels.delete().where(
            labels.c.session_id == label.session_id,
            labels.c.revision == label.revision,
            labels.c.labeller == label.labeller,
            ~_IS_DRAWN,
        )
    )


def list_session_labels(tx: Connection, session_id: int) -> list[Label]:
    """Return the session's labels, oldest first, including pending draws."""
    query = _SELECT_LABELS.where(labels.c.session_id == session_id).order_by(
        labels.c.at, labels.c.revision, labels.c.drawn.desc(), labels.c.labeller
    )
    return [_decode_label(row) for row in tx.execute(query)]


def find_drawn_label(tx: Connection, session_id: int, revision: int) -> Label | None:
    return _find_label(tx, session_id, revision, _IS_DRAWN)


def find_manual_label(
    tx: Connection, session_id: int, revision: int, labeller: str
) -> Label | None:
    return _find_label(tx, session_id, revision, ~_IS_DRAWN & (labels.c.labeller == labeller))


def list_pending_labels(tx: Connection, project_id: int) -> list[Label]:
    """Return the draws that are assigned and not yet answered or skipped, oldest first."""
    query = _SELECT_LABELS.where(labels.c.project_id == project_id, labels.c.waiting == true())
    return [_decode_label(row) for row in tx.execute(query.order_by(labels.c.at))]


def find_expired_draw(
    tx: Connection, project_id: int, assigned_before: float, since: float, until: float
) -> Label | None:
    """Return the oldest pending draw of a session that ended in [since, until)."""
    query = (
        _SELECT_LABELS.join_from(labels, sessions)
        .where(labels.c.project_id == project_id, labels.c.waiting == true())
        .where(labels.c.at < assigned_before)
        .where(sessions.c.ended_at >= since, sessions.c.ended_at < until)
        .order_by(labels.c.at)
    )
    row = tx.execute(query).first()
    return _decode_label(row) if row else None


def iter_submitted_labels(tx: Connection, project_id: int) -> Iterator[SubmittedLabel]:
    """Yield the labels and skips, ordered by session, revision and submission time."""
    query = (
        _SELECT_LABELS.add_columns(sessions.c.thread_id, sessions.c.started_at)
        .join_from(labels, sessions)
        .where(labels.c.project_id == project_id, _IS_SUBMITTED)
        .order_by(
            labels.c.session_id, labels.c.revision, labels.c.at, labels.c.drawn, labels.c.labeller
        )
    )
    for *label_values, thread_id, started_at in tx.execute(query).all():
        yield SubmittedLabel(_decode_label(label_values), thread_id, started_at)


def count_labels_by_kind(tx: Connection, project_id: int) -> dict[str, int]:
    """Count the labels under the field names of `ReviewProgress`. Zero counts are omitted."""
    kind = case(
        (labels.c.waiting, "waiting"),
        (~labels.c.drawn, "picked"),
        (_HAS_ANSWERS, "drawn"),
        else_="skipped",
    )
    kinds = select(kind.label("kind")).where(labels.c.project_id == project_id).subquery()
    return dict(tx.execute(select(kinds.c.kind, func.count()).group_by(kinds.c.kind)).all())


def select_drawn_revisions(project_id: int) -> RevisionQuery:
    """Return a subquery of the `session_id` and `revision` of each draw of the review queue."""
    query = select(labels.c.session_id, labels.c.revision)
    return query.where(labels.c.project_id == project_id, _IS_DRAWN).subquery()


def list_drawn_sessions(
    tx: Connection, drawn_revisions: RevisionQuery, since: float, until: float
) -> list[tuple[float, float]]:
    """Return the end time and sampling probability of each drawn session of a period."""
    query = (
        select(sessions.c.ended_at, sessions.c.probability)
        .join_from(drawn_revisions, sessions, _build_revision_condition(drawn_revisions))
        .where(sessions.c.state == "judged", sessions.c.ended_at >= since)
        .where(sessions.c.ended_at < until)
    )
    return [(ended_at, probability) for ended_at, probability in tx.execute(query)]


def list_judged_sessions(
    tx: Connection, project_id: int, since: float, until: float
) -> list[tuple[float, float]]:
    """Return the end time and sampling probability of each judged session of a period."""
    query = select(sessions.c.ended_at, sessions.c.probability).where(
        _build_judged_condition(project_id, since, until)
    )
    return [(ended_at, probability) for ended_at, probability in tx.execute(query)]


def get_undrawn_session_at(
    tx: Connection,
    project_id: int,
    drawn_revisions: RevisionQuery,
    period: tuple[float, float],
    probability: float,
    index: int,
) -> tuple[int, int]:
    """Return the id and revision of the undrawn session at `index` in a stratum, by end time."""
    is_drawn = exists().where(_build_revision_condition(drawn_revisions))
    query = (
        select(sessions.c.id, sessions.c.revision)
        .where(_build_judged_condition(project_id, *period))
        .where(sessions.c.probability == probability, ~is_drawn)
        .order_by(sessions.c.ended_at)
        .offset(index)
        .limit(1)
    )
    session_id, revision = tx.execute(query).one()
    return session_id, revision


def get_judged_time_range(
    tx: Connection, project_id: int, since: float, until: float
) -> tuple[float, float]:
    """Return the first and last end time of a period's judged sessions. There must be one."""
    ended_at = sessions.c.ended_at
    query = select(ended_at).where(_build_judged_condition(project_id, since, until)).limit(1)
    return (
        tx.scalars(query.order_by(ended_at)).one(),
        tx.scalars(query.order_by(ended_at.desc())).one(),
    )


def list_latest_draws(
    tx: Connection, project_id: int, since: float, until: float, limit: int
) -> list[tuple[Draw, SampledLabel | None]]:
    """Return up to `limit` answered or skipped draws whose sampling frame overlaps the period.

    The label is None if the session has reopened since, because the rates count another revision.
    """
    query = (
        select(
            *_DRAW_COLUMNS,
            sessions.c.ended_at,
            sessions.c.judge_version,
            sessions.c.handoff,
            cast(sessions.c.signals, Text),
            cast(labels.c.signals, Text),
        )
        .outerjoin_from(labels, sessions, _IS_ON_CURRENT_REVISION)
        .where(labels.c.project_id == project_id, _IS_SUBMITTED)
        .where(labels.c.draw_until >= since, labels.c.draw_since < until)
        .order_by(labels.c.draw_until.desc(), labels.c.draw_at.desc())
        .limit(limit)
    )
    draws: list[tuple[Draw, SampledLabel | None]] = []
    rows: Sequence[Sequence[Any]] = tx.execute(query).all()
    for *draw_values, ended_at, version, handoff, judge_json, human_json in rows:
        draw = Draw(*draw_values)
        label = None
        if judge_json:
            pair = AnswerPair(
                version, handoff, _decode_answers(judge_json), _decode_answers(human_json)
            )
            label = SampledLabel(ended_at, draw.probability * draw.pool, pair)
        draws.append((draw, label))
    return draws


def iter_label_verdict_pairs(tx: Connection, project_id: int) -> Iterator[LabelVerdictPair]:
    """Yield each label with each verdict on its revision, newest label first."""
    is_same_revision = and_(
        verdicts.c.session_id == labels.c.session_id, verdicts.c.revision == labels.c.revision
    )
    query = (
        select(
            labels.c.session_id,
            labels.c.revision,
            sessions.c.thread_id,
            labels.c.drawn,
            labels.c.labeller,
            verdicts.c.judge_version,
            cast(labels.c.signals, Text),
            cast(verdicts.c.signals, Text),
        )
        .join_from(labels, verdicts, is_same_revision)
        .join(sessions, sessions.c.id == labels.c.session_id)
        .where(labels.c.project_id == project_id, _IS_SUBMITTED, _HAS_ANSWERS)
        .order_by(labels.c.at.desc(), verdicts.c.judged_at.desc())
        # Imported labels share a time. The primary keys make the order total, for paging.
        .order_by(*labels.primary_key, verdicts.c.judge_version)
    )
    for row in tx.execute(query).all():
        session_id, revision, thread_id, is_drawn, labeller, version, human_json, judge_json = row
        yield LabelVerdictPair(
            session_id=session_id,
            revision=revision,
            thread_id=thread_id,
            is_drawn=is_drawn,
            labeller=labeller,
            judge_version=version,
            human_answers=_decode_answers(human_json),
            judge_answers=_decode_answers(judge_json),
        )


def _find_label(
    tx: Connection, session_id: int, revision: int, condition: ColumnElement[bool]
) -> Label | None:
    query = _SELECT_LABELS.where(
        labels.c.session_id == session_id, labels.c.revision == revision, condition
    )
    row = tx.execute(query).first()
    return _decode_label(row) if row else None


def _build_revision_condition(revisions: RevisionQuery) -> ColumnElement[bool]:
    return and_(
        revisions.c.session_id == sessions.c.id, revisions.c.revision == sessions.c.revision
    )


def _build_judged_condition(project_id: int, since: float, until: float) -> ColumnElement[bool]:
    return and_(
        sessions.c.project_id == project_id,
        sessions.c.ended_at >= since,
        sessions.c.ended_at < until,
        sessions.c.state == "judged",
    )


def _encode_label(project_id: int, label: Label) -> dict[str, Any]:
    draw = label.draw
    return {
        "project_id": project_id,
        "session_id": label.session_id,
        "revision": label.revision,
        "labeller": label.labeller,
        "signals": label.signals,
        "note": label.note,
        "at": label.at,
        "waiting": label.waiting,
        "browser_id": label.browser_id,
        "edit_kind": label.edit_kind,
        "drawn": label.drawn,
        "draw_at": draw.at if draw else None,
        "draw_since": draw.since if draw else None,
        "draw_until": draw.until if draw else None,
        "draw_pool": draw.pool if draw else None,
        "draw_probability": draw.probability if draw else None,
    }


def _decode_label(row: Sequence[Any]) -> Label:
    session_id, revision, labeller, signals, note, labelled_at, is_pending, *other_values = row
    browser_id, edit_kind, *draw_values = other_values
    draw = None if draw_values[0] is None else Draw(*draw_values)
    return Label(
        session_id,
        revision,
        labeller,
        signals,
        note,
        labelled_at,
        draw,
        is_pending,
        browser_id,
        edit_kind,
    )


# Cached, because thousands of labels have only a few distinct sets of answers.
@lru_cache(maxsize=4096)
def _decode_answers(answers_json: str) -> SignalAnswers:
    return tuple(sorted(msgspec.json.decode(answers_json, type=dict[str, SignalValue]).items()))
