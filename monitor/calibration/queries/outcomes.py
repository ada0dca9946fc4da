"""Queries for verdicts and user outcomes, over a bounded number of a period's latest sessions."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct
from sqlalchemy import Subquery, Text, cast, func, or_, select

from monitor.domain.signals import SignalValue
from monitor.storage.database import Connection
from monitor.storage.schema import sessions, verdicts


class RatedSessionGroup(Struct, frozen=True):
    """Judged sessions with the same verdict, sampling probability and ratings."""

    signals: dict[str, SignalValue]
    probability: float
    #: Numbers from the source's feedback, and strings from metadata.
    ratings: dict[str, float | str]
    session_count: int


class ReturnForecast(Struct, frozen=True):
    """A verdict on any revision of a session, with the session's final number of returns."""

    session_id: int
    thread_id: str
    started_at: float
    ended_at: float
    return_count: int
    probability: float
    judged_at: float
    signals: dict[str, SignalValue]


def count_latest_sessions(
    tx: Connection, project_id: int, since: float, until: float, limit: int
) -> int:
    """Count the sessions of the period, up to `limit`."""
    latest = _select_latest_sessions(project_id, since, until, limit)
    return tx.scalars(select(func.count()).select_from(latest)).one()


def list_rated_session_groups(
    tx: Connection,
    project_id: int,
    since: float,
    until: float,
    limit: int,
    metadata_keys: Sequence[str],
) -> list[RatedSessionGroup]:
    """Group those of the latest `limit` sessions that have feedback or one of `metadata_keys`."""
    # The subquery selects every column itself. To join it back, PostgreSQL would scan all sessions.
    column_names = ("state", "signals", "probability", "ratings", "metadata")
    latest = _select_latest_sessions(project_id, since, until, limit, column_names)
    metadata_columns = [
        latest.c.metadata[key].as_string().label(f"key_{index}")
        for index, key in enumerate(metadata_keys)
    ]
    signals_column = cast(latest.c.signals, Text).label("signals")
    feedback_column = cast(latest.c.ratings, Text).label("ratings")
    has_rating = or_(feedback_column != "{}", *(column.is_not(None) for column in metadata_columns))
    rated = (
        select(signals_column, latest.c.probability, feedback_column, *metadata_columns)
        .where(latest.c.state == "judged", has_rating)
        .subquery()
    )
    groups = []
    for row in tx.execute(select(func.count(), *rated.c).group_by(*rated.c)):
        session_count, signals_json, probability, feedback_json, *metadata_values = row
        ratings = {
            key: value
            for key, value in zip(metadata_keys, metadata_values, strict=True)
            if value is not None
        }
        ratings |= msgspec.json.decode(feedback_json)
        signals = msgspec.json.decode(signals_json)
        groups.append(RatedSessionGroup(signals, probability, ratings, session_count))
    return groups


def list_return_forecasts(
    tx: Connection, project_id: int, since: float, until: float, limit: int
) -> list[ReturnForecast]:
    """Return the verdicts on the latest `limit` sessions, oldest first.

    Sessions from files are excluded, because a file cannot show a later return.
    """
    latest = _select_latest_sessions(project_id, since, until, limit)
    query = (
        select(
            sessions.c.id,
            sessions.c.thread_id,
            sessions.c.started_at,
            sessions.c.ended_at,
            sessions.c.returns,
            sessions.c.probability,
            verdicts.c.judged_at,
            verdicts.c.signals,
        )
        .join_from(sessions, verdicts)
        .where(sessions.c.id.in_(select(latest)))
        .where(sessions.c.origin != "file", sessions.c.state.not_in(("merged", "excluded")))
        .order_by(verdicts.c.judged_at)
    )
    return [ReturnForecast(*row) for row in tx.execute(query).all()]


def _select_latest_sessions(
    project_id: int, since: float, until: float, limit: int, column_names: Sequence[str] = ()
) -> Subquery:
    """Return a subquery of the id and `column_names` of the period's latest `limit` sessions."""
    return (
        select(sessions.c.id, *(sessions.c[name] for name in column_names))
        .where(sessions.c.project_id == project_id)
        .where(sessions.c.ended_at >= since, sessions.c.ended_at < until)
        .order_by(sessions.c.ended_at.desc())
        .limit(limit)
        .subquery()
    )
