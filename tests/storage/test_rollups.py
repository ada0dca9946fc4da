"""After any sequence of changes, the rollups equal a direct count of the sessions."""

import math
import random
from collections import Counter
from contextlib import closing

import pytest
from msgspec.structs import replace

from monitor.domain.durations import DAY, HOUR
from monitor.domain.session import Session
from monitor.domain.tally import UNSET_SEGMENT_VALUE
from monitor.storage import projects, rollups, sessions
from monitor.storage.database import Database


@pytest.fixture
def tx(database_url):
    with closing(Database(database_url)) as db, db.begin_write() as tx:
        yield tx


def randomize_session(rng, session):
    return replace(
        session,
        # Half of the times are exactly on a period boundary.
        ended_at=rng.choice([rng.uniform(0, 3 * DAY), rng.randrange(72) * HOUR]),
        state=rng.choice(["open", "failed", "judged", "judged", "unsampled", "excluded", "merged"]),
        probability=rng.choice([1.0, 0.3]),
        handoff=rng.choice(["yes", "unknown"]),
        metadata=rng.choice([{}, {"app.v": "1"}, {"app.v": 'it\'s "2"'}]),
        signals={"resolution": rng.choice(["assumed", "partial"]), "tone": rng.randint(1, 2)},
    )


def create_open_sessions(tx, session_count, segments):
    project = replace(projects.get_or_create_project(tx, "p"), segments=segments)
    sessions.insert_sessions(
        tx,
        [
            Session(0, project.id, f"t{index}", "live", 0, 0, 0, 0, 0)
            for index in range(session_count)
        ],
    )
    batches = sessions.iter_session_batches(tx, project.id, 0)
    return project, {session.id: session for batch in batches for session in batch}


@pytest.mark.parametrize("segments", [["app.v"], []], ids=["rolled up", "scanned"])
def test_tallies_are_exact_for_any_range_after_random_changes(tx, segments):
    rng = random.Random(1)
    project, sessions_by_id = create_open_sessions(tx, 150, segments)
    for _ in range(8):
        changes = [
            (session, randomize_session(rng, session))
            for session in rng.sample(list(sessions_by_id.values()), 60)
        ]
        sessions.update_sessions(tx, project, changes)
        sessions_by_id |= {after.id: after for _, after in changes}
    sessions.delete_sessions(
        tx, project, [sessions_by_id.pop(session_id) for session_id in list(sessions_by_id)[:20]]
    )

    boundaries = [
        -math.inf,
        math.inf,
        DAY,
        30 * HOUR,
        *(session.ended_at for session in sessions_by_id.values()),
    ]
    for _ in range(40):
        since, until = sorted(rng.sample(boundaries, 2))
        expected = {}
        for session in sessions_by_id.values():
            if since <= session.ended_at < until and session.tally_keys:
                value = session.metadata.get("app.v", UNSET_SEGMENT_VALUE)
                expected.setdefault(value, Counter()).update(session.tally_keys)
        assert rollups.load_segment_tallies(tx, project, "app.v", since, until) == expected
        assert rollups.load_total_tally(tx, project, since, until) == sum(
            expected.values(), Counter()
        )

    before = list(rollups.iter_tally_series(tx, project.id, rollups.BUCKET_SECONDS))
    sessions.rebuild_rollups(tx, project)
    assert list(rollups.iter_tally_series(tx, project.id, rollups.BUCKET_SECONDS)) == before != []


def test_segment_values_beyond_the_limit_are_summed_as_other(tx):
    project, sessions_by_id = create_open_sessions(tx, 100, ["k"])
    changes = [
        (
            session,
            replace(
                session,
                state="unsampled",
                metadata={"k": str(session_id) if session_id % 2 else "common"},
            ),
        )
        for session_id, session in sessions_by_id.items()
    ]
    sessions.update_sessions(tx, project, changes)
    tallies = rollups.load_segment_tallies(tx, project, "k", 0)
    assert (next(iter(tallies)), len(tallies)) == ("common", rollups.MAX_SEGMENT_VALUES + 1)
    assert sum(tallies.values(), Counter()) == rollups.load_total_tally(tx, project, 0)
