"""How well the judge's scores predict users' ratings, and whether users return."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec import Struct, field

from monitor.calibration.core.outcomes import (
    OutcomeObservation,
    PredictiveValidity,
    compute_predictive_validity,
)
from monitor.calibration.queries import outcomes
from monitor.calibration.queries.outcomes import ReturnForecast
from monitor.context import AppContext
from monitor.domain import boundaries
from monitor.domain.project import Project
from monitor.domain.project_config import ProjectConfig
from monitor.storage import turns
from monitor.storage.database import Connection

#: How many of a period's latest sessions are scanned for ratings, and for returns.
MAX_RATING_SESSION_COUNT = 20_000
MAX_RETURN_SESSION_COUNT = 4000
#: Only the rating keys with the most sessions are analyzed.
MAX_RATING_KEY_COUNT = 20
#: A number with this magnitude or more, such as a timestamp, is not a rating.
MAX_RATING_MAGNITUDE = 1e9

_BINARY_RATINGS = frozendict(
    dict.fromkeys(("true", "yes", "up", "thumbs_up", "positive"), 1.0)
    | dict.fromkeys(("false", "no", "down", "thumbs_down", "negative"), 0.0)
)


class OutcomeAnalysis(Struct, frozen=True):
    """The predictive validity of each signal for one outcome."""

    #: The rating's key, or "returned".
    name: str
    #: How many of the period's latest sessions were scanned, and how many of them were usable.
    scanned_count: int = field(name="looked_at")
    session_count: int = field(name="sessions")
    #: By signal.
    predictions: dict[str, PredictiveValidity]


class BusinessOutcomes(Struct, frozen=True):
    """An analysis for each rating key, and one for returns."""

    ratings: list[OutcomeAnalysis]
    returns: OutcomeAnalysis


def analyze_business_outcomes(
    context: AppContext, project: Project, since: float, until: float = math.inf
) -> BusinessOutcomes:
    """Compute how well the verdicts of the period predict ratings and returns."""
    config = context.settings.get_project_config(project.name)
    with context.db.begin_read() as tx:
        # Later sessions are right-censored: their users can still return.
        watermark = project.read_until or context.db.now(tx)
        uncensored_until = min(until, watermark - config.max_gap_seconds)
        return BusinessOutcomes(
            ratings=_analyze_ratings(tx, project, config, since, until),
            returns=_analyze_returns(tx, project, config, since, uncensored_until),
        )


def _analyze_ratings(
    tx: Connection, project: Project, config: ProjectConfig, since: float, until: float
) -> list[OutcomeAnalysis]:
    groups = outcomes.list_rated_session_groups(
        tx, project.id, since, until, MAX_RATING_SESSION_COUNT, config.rating_keys
    )
    observations_by_key = defaultdict(list)
    for group in groups:
        for key, raw_rating in group.ratings.items():
            rating = _parse_rating(raw_rating)
            if rating is not None:
                observations_by_key[key].append(
                    OutcomeObservation(
                        group.signals, rating, group.probability, group.session_count
                    )
                )
    # Inserted in sorted order, so that `most_common` breaks ties by key.
    session_counts: Counter[str] = Counter()
    for key in sorted(observations_by_key):
        for observation in observations_by_key[key]:
            session_counts[key] += observation.session_count
    scanned_count = outcomes.count_latest_sessions(
        tx, project.id, since, until, MAX_RATING_SESSION_COUNT
    )
    return [
        OutcomeAnalysis(
            name=key,
            scanned_count=scanned_count,
            session_count=session_count,
            predictions=compute_predictive_validity(
                project.signals, observations_by_key[key], higher_is_better=True
            ),
        )
        for key, session_count in session_counts.most_common(MAX_RATING_KEY_COUNT)
    ]


def _parse_rating(raw_rating: float | str) -> float | None:
    try:
        rating = float(raw_rating)
    except ValueError:
        return _BINARY_RATINGS.get(str(raw_rating).strip().lower())
    return rating if abs(rating) < MAX_RATING_MAGNITUDE else None


def _analyze_returns(
    tx: Connection, project: Project, config: ProjectConfig, since: float, until: float
) -> OutcomeAnalysis:
    """Analyze the last verdict on each session from before its outcome was known.

    A later verdict has the return in its transcript, which leaks the outcome. Late verdicts on
    users who did not return are excluded too, or a backfill would contribute only those.
    """
    limit = MAX_RETURN_SESSION_COUNT if config.reopen_window else 0
    forecasts = outcomes.list_return_forecasts(tx, project.id, since, until, limit)
    return_times = _find_first_return_times(
        tx, project, config, [forecast for forecast in forecasts if forecast.return_count]
    )
    observations_by_session = {}
    for forecast in forecasts:
        reopen_deadline = forecast.ended_at + config.max_gap_seconds
        if forecast.judged_at < return_times.get(forecast.session_id, reopen_deadline):
            observations_by_session[forecast.session_id] = OutcomeObservation(
                forecast.signals, float(forecast.return_count > 0), forecast.probability
            )
    observations = list(observations_by_session.values())
    return OutcomeAnalysis(
        name="returned",
        scanned_count=outcomes.count_latest_sessions(
            tx, project.id, since, until, MAX_RETURN_SESSION_COUNT
        ),
        session_count=len(observations),
        predictions=compute_predictive_validity(
            project.signals, observations, higher_is_better=False
        ),
    )


def _find_first_return_times(
    tx: Connection, project: Project, config: ProjectConfig, forecasts: Sequence[ReturnForecast]
) -> dict[int, float]:
    """Return, by session id, when the user first returned, or -inf if no stored turn shows it."""
    earliest_start = min((forecast.started_at for forecast in forecasts), default=math.inf)
    thread_ids = {forecast.thread_id for forecast in forecasts}
    headers_by_thread = turns.get_headers_by_thread(tx, project.id, thread_ids, earliest_start)
    # Without a reopen window, every return starts a new span.
    no_reopen_config = config.model_copy(update={"reopen_window": 0})
    return_times = {}
    for forecast in forecasts:
        turn_times = [
            (header.started_at, header.ended_at)
            for header in headers_by_thread[forecast.thread_id]
            if forecast.started_at <= header.started_at <= forecast.ended_at
        ]
        spans = boundaries.split_into_sessions(turn_times, no_reopen_config)
        return_times[forecast.session_id] = spans[1].started_at if len(spans) > 1 else -math.inf
    return return_times
