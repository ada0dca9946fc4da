"""Stored sessions with topics, tools and usage. The data is synthetic."""

from copy import replace

from msgspec.structs import asdict

from monitor.domain.session import Session
from monitor.storage import rollups, schema
from monitor.storage.topics import Topic, insert_topic


def add_topic(harness, name, name_source="user"):
    with harness.db.begin_write() as tx:
        return insert_topic(tx, Topic(0, harness.project.id, name, name_source))


def store_sessions(harness, rows):
    """Store a session for each dict of `Session` fields, which may also have `age_seconds`."""
    sessions = []
    for row in rows:
        fields = {"state": "judged", "probability": 1.0, "handoff": "no", "failed_tools": []} | row
        ended_at = harness.now - fields.pop("age_seconds", 600)
        if fields["state"] == "judged":
            fields["judge_version"] = "v1"
        session_id = len(harness.ground_truth) + 1
        harness.ground_truth[session_id] = None
        times = [ended_at] * 4
        session = Session(session_id, harness.project.id, f"t{session_id}", "live", *times, 0)
        sessions.append(replace(session, handoff_rules="r", **fields))
    with harness.db.begin_write() as tx:
        tx.execute(schema.sessions.insert(), [asdict(session) for session in sessions])
        rollups.update_rollups(tx, harness.project, [], sessions)
    return sessions
