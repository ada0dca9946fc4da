"""Random selection of the review queue's next session, by multistage sampling of the rollups."""

import math
from random import Random

from monitor.calibration.core.labels import Draw, Label
from monitor.calibration.core.sampling import compute_sampling_weight, count_undrawn_by_stratum
from monitor.calibration.queries import labels
from monitor.domain.durations import DAY, HOUR
from monitor.domain.project import Project
from monitor.storage import retention, rollups
from monitor.storage.database import Connection

#: For a longer period, the first stage samples days. Otherwise it samples hours.
MAX_HOURLY_FRAME_SECONDS = 31 * DAY


def draw_pending_label(
    tx: Connection,
    project: Project,
    since: float,
    until: float,
    now: float,
    rng: Random,
    drawn_revisions: labels.RevisionQuery | None = None,
) -> Label | None:
    """Draw a judged session with probability proportional to its weight, without replacement.

    The sampling frame is the sessions that ended in [since, until). Each stage selects one period
    of a rollup grain within the period of the previous stage, so few sessions are read.
    Return an unsaved pending label without a labeller, or None if every session is drawn.
    `drawn_revisions` selects the earlier draws, by default those of the review queue.
    """
    if drawn_revisions is None:
        drawn_revisions = labels.select_drawn_revisions(project.id)
    # Retention has deleted the transcripts before this time.
    retained_since = retention.load_retention_progress(tx, project.id).until
    since = max(since, retained_since, 0)
    if since >= until:
        return None
    # A backlog's weights are defined by the hour.
    backlog = rollups.load_backlog(tx, project.id, since)
    is_long_period = min(until, now) - since > MAX_HOURLY_FRAME_SECONDS
    max_grain = DAY if is_long_period and not backlog else HOUR
    grains = [grain for grain in reversed(rollups.GRAIN_SECONDS) if grain <= max_grain]

    start = since // max_grain * max_grain
    end = math.ceil(until / max_grain) * max_grain if math.isfinite(until) else until
    # The first and last rollups also count sessions outside the frame.
    excluded_sessions = [
        *labels.list_drawn_sessions(tx, drawn_revisions, since, until),
        *labels.list_judged_sessions(tx, project.id, start, since),
        *labels.list_judged_sessions(tx, project.id, until, end),
    ]
    for stage, grain in enumerate(grains):
        periods = rollups.iter_tally_series(tx, project.id, grain, start, end)
        excluded_sessions = [
            (ended_at, probability)
            for ended_at, probability in excluded_sessions
            if start <= ended_at < end
        ]
        undrawn_counts = count_undrawn_by_stratum(periods, grain, excluded_sessions)
        if not undrawn_counts:
            return None
        strata = list(undrawn_counts)
        weights = [
            undrawn_counts[stratum] * compute_sampling_weight(stratum, backlog)
            for stratum in strata
        ]
        if stage == 0:
            period_starts = [stratum.period_start for stratum in strata]
            frame_since, frame_until = labels.get_judged_time_range(
                tx,
                project.id,
                max(min(period_starts), since),
                min(max(period_starts) + grain, until),
            )
            frame_weight = sum(weights)
        [stratum] = rng.choices(strata, weights)
        start, end = stratum.period_start, stratum.period_start + grain

    index = rng.randrange(undrawn_counts[stratum])
    last_period = max(start, since), min(end, until)
    session_id, revision = labels.get_undrawn_session_at(
        tx, project.id, drawn_revisions, last_period, stratum.probability, index
    )
    draw = Draw(
        at=now,
        since=frame_since,
        until=frame_until,
        pool=frame_weight,
        probability=compute_sampling_weight(stratum, backlog) / frame_weight,
    )
    return Label(
        session_id, revision, labeller="", signals={}, note="", at=now, draw=draw, waiting=True
    )
