"""Synthetic sessions for comparisons, as tallies or in a database."""

from collections import Counter
from copy import replace
from functools import cache
from itertools import count

from msgspec.structs import asdict

from monitor.comparisons.core.metrics import StratumDimension, compare_tallies
from monitor.comparisons.core.samples import StratifiedTallies
from monitor.domain.session import Session
from monitor.judges.loader import load_judge_files
from monitor.storage import rollups, schema

#: 2026-03-02 00:00 UTC.
MONDAY = 1_772_409_600.0
_session_ids = count(1)


@cache
def load_signals():
    return next(file.signals for file in load_judge_files(None) if file.name == "support")


def build_sessions(session_count, ended_at=MONDAY, **fields):
    template = Session(0, 0, "", "live", ended_at, ended_at, ended_at, ended_at, 0, revision=1)
    defaults = {"probability": 1.0, "handoff": "no", "draw": 0.0}
    return [replace(template, **defaults | fields)] * session_count


def build_judged(resolved_count, unresolved_count, signals=frozendict(), **fields):
    fields = {"state": "judged", "judge_version": "j1", **fields}
    return [
        session
        for resolution, size in (("confirmed", resolved_count), ("unresolved", unresolved_count))
        for session in build_sessions(
            size, signals={"resolution": resolution, "handed_off": False, **signals}, **fields
        )
    ]


def compare_sessions(baseline, candidate):
    """Compare two lists of sessions, adjusted for `topic_id`, and return the metrics."""
    sides = []
    for sessions in (baseline, candidate):
        tallies = {}
        for session in sessions:
            stratum = (str(session.topic_id or "(none)"),)
            tallies.setdefault(stratum, Counter()).update(session.tally_keys)
        sides.append(StratifiedTallies(tallies))
    return compare_tallies(*sides, load_signals(), [StratumDimension("topic")]).metrics


def store_sessions(context, project, sessions, **metadata):
    """Insert `sessions` with additional `metadata`, and update the rollups."""
    stored = [
        replace(
            session,
            id=session_id,
            project_id=project.id,
            thread_id=f"thread-{session_id}",
            metadata=session.metadata | metadata,
        )
        for session, session_id in zip(sessions, _session_ids, strict=False)
    ]
    with context.db.begin_write() as tx:
        tx.execute(schema.sessions.insert(), [asdict(session) for session in stored])
        rollups.update_rollups(tx, project, [], stored)
