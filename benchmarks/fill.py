"""A large database to measure against: `python -m benchmarks.fill URL SESSIONS`.

The sessions are synthetic, and are written in bulk without a poll or a judge. Their rows, indexes
and rollups are the product's own. They span 30 days, with a bad release in the last 6 hours.
"""

import random
import sys
from collections import defaultdict
from itertools import batched
from operator import attrgetter

import msgspec
import numpy as np
from msgspec.structs import replace

from benchmarks.workload import generate_conversation
from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.domain.conversation import Message, Turn
from monitor.domain.durations import DAY, HOUR
from monitor.domain.handoff import compute_handoff_rules_hash
from monitor.domain.json import encode_json
from monitor.domain.project_config import ProjectConfig
from monitor.domain.session import Session
from monitor.judges.catalog import JudgeCatalog
from monitor.storage import projects, rollups, schema, text_index, verdicts
from monitor.storage.topics import Topic, insert_topic
from monitor.topics import queries
from monitor.topics.core.vectors import encode_centroid, encode_embeddings, normalize_rows
from monitor.topics.state import SAMPLE_SIZE, TopicState

PROJECT = "support"
SEGMENTS = ("release", "department")
HANDOFF_TOOL = "transfer_to_human"
HANDOFF_RULES_HASH = compute_handoff_rules_hash(ProjectConfig(handoff_tools=HANDOFF_TOOL))
HISTORY_DAY_COUNT = 30
FAILURE_REASONS = ("knowledge_gap", "tool_failure", "misunderstood", "user_left", "needs_human")
TOOLS = ("search_articles", "look_up_order", "issue_refund", "reset_password")
TOPIC_NAMES = tuple(
    f"{product} {task}"
    for product in ("VPN", "Payroll", "Mailbox", "Printer", "Calendar", "Badge")
    for task in ("access", "setup", "renewal", "export", "approval")
)
EMBEDDING_MODEL = "text-embedding-3-small"
VOCABULARY_SIZE = 50_000
#: Search words that are in every session, and in about 55 of a million.
COMMON_WORD, RARE_WORD = "order", "term5000"
BATCH_SIZE = 5000


def build_synthetic_session(rng, id, project, ended_at, bad_release, version):
    resolved = rng.random() < (0.5 if bad_release else 0.75)
    handed_off = not resolved and rng.random() < 0.5
    resolved_values, unresolved_values = ("confirmed", "assumed"), ("partial", "unresolved")
    return Session(
        id,
        project.id,
        f"thread-{rng.getrandbits(64):016x}",
        "live",
        ended_at - 300,
        ended_at - 1,
        ended_at,
        ended_at + 900,
        returns=0,
        state="judged",
        revision=1,
        characters=2000,
        draw=rng.random(),
        probability=1.0,
        handoff="yes" if handed_off else "no",
        handoff_rules=HANDOFF_RULES_HASH,
        tools=[HANDOFF_TOOL] if handed_off else [],
        metadata={
            "release": "2.0" if bad_release else f"1.{int(ended_at // (7 * DAY)) % 10}",
            "department": rng.choice(("it", "hr", "legal", "finance", "sales")),
        },
        ratings={"thumbs": float(resolved == (rng.random() < 0.85))} if id % 5 == 0 else {},
        judge_version=version,
        signals={
            "resolution": rng.choice(resolved_values if resolved else unresolved_values),
            "tone": rng.choice((3, 4, 4, 5)),
            "satisfaction": rng.choice((4, 5) if resolved else (1, 2, 3)),
            "handed_off": handed_off,
            "failure_reason": "none" if resolved else rng.choice(FAILURE_REASONS),
        },
    )


def add_activity(rng, session, topic_id):
    """Return `session` with a topic, failed tools and the agent's usage."""
    has_failed_tool = session.signals["failure_reason"] == "tool_failure" or rng.random() < 0.02
    failed_tools = [rng.choice(TOOLS)] if has_failed_tool else []
    return replace(
        session,
        topic_id=topic_id,
        tools=sorted(session.tools + failed_tools),
        failed_tools=failed_tools,
        tags=[],
        has_agent_error=False,
        has_unread_tools=False,
        agent_input_tokens=int(9000 * rng.random()),
        agent_output_tokens=int(900 * rng.random()),
        agent_cost_usd=rng.random() / 50,
        reply_seconds=8 * rng.random(),
    )


def build_request(rng, session_id, topic_name):
    """Return a first message with a unique order number and three words of a Zipf distribution.

    `termN` is in about 0.28 / N of the sessions.
    """
    terms = " ".join(f"term{int(VOCABULARY_SIZE ** rng.random())}" for _ in range(3))
    return Message("user", f"{topic_name} does not work for order ORD-{session_id:07}: {terms}.")


def insert_topics(tx, project, centroids):
    topic_ids = [
        insert_topic(
            tx,
            Topic(0, project.id, name, "model", centroid=encode_centroid(row), min_similarity=0.4),
        )
        for name, row in zip(TOPIC_NAMES, normalize_rows(centroids), strict=True)
    ]
    queries.acquire_lease(tx, project.id, "", 0, 0)
    state = TopicState(EMBEDDING_MODEL, fitted_count=SAMPLE_SIZE, searched_count=SAMPLE_SIZE)
    queries.save_state(tx, project.id, state)
    return topic_ids


def populate_database(url, session_count):
    rng, generator = random.Random(0), np.random.default_rng(0)
    settings = Settings(database_url=url, segments=SEGMENTS, handoff_tools=HANDOFF_TOOL)
    judge = JudgeCatalog(settings, None).get_judge(PROJECT)
    continuations = [
        [Message(m["role"], m["content"]) for m in generate_conversation(rng)[1:]]
        for _ in range(500)
    ]
    centroids = generator.standard_normal((len(TOPIC_NAMES), 384), np.float32)
    topic_weights = [1 / rank for rank in range(1, len(TOPIC_NAMES) + 1)]
    with AppContext.from_settings(settings) as context:
        project, now = context.configure_project(PROJECT, judge.signals), context.db.now()
        with context.db.begin_write() as tx:
            topic_ids = insert_topics(tx, project, centroids)
        start, step = now - HISTORY_DAY_COUNT * DAY, (HISTORY_DAY_COUNT * DAY - 900) / session_count
        for ids in batched(range(1, session_count + 1), BATCH_SIZE, strict=False):
            labels = rng.choices(range(len(TOPIC_NAMES)), topic_weights, k=len(ids))
            batch = []
            for id, label in zip(ids, labels, strict=True):
                ended_at = start + (id - 1) * step
                is_bad_release = ended_at > now - 6 * HOUR and rng.random() < 0.7
                session = build_synthetic_session(
                    rng, id, project, ended_at, is_bad_release, judge.version
                )
                messages = [build_request(rng, id, TOPIC_NAMES[label]), *rng.choice(continuations)]
                batch.append((add_activity(rng, session, topic_ids[label]), messages))
            noise = generator.random((len(ids), 384), np.float32) * 3 - 1.5
            with context.db.begin_write() as tx:
                insert_batch(tx, project, batch, encode_embeddings(centroids[labels] + noise))
        with context.db.begin_write() as tx:
            verdicts.register_judge(tx, judge, start)
            projects.advance_watermark(tx, projects.start_watermark(tx, project, start), now)
            projects.record_sweep(tx, project.id, now)
            if not context.db.is_sqlite:
                tx.exec_driver_sql(f"SELECT setval('sessions_id_seq', {session_count}); ANALYZE")


def insert_rows(tx, table, rows):
    """Insert tuples in the order of `table`'s columns, with COPY on PostgreSQL."""
    if tx.dialect.name == "sqlite":
        placeholders = ", ".join("?" * len(table.columns))
        names = ", ".join(table.columns.keys())
        tx.exec_driver_sql(f"INSERT INTO {table.name} ({names}) VALUES ({placeholders})", rows)
        return
    statement = f"COPY {table.name} ({', '.join(table.columns.keys())}) FROM STDIN"
    with tx.connection.cursor().copy(statement) as copy:
        for row in rows:
            copy.write_row(row)


def insert_batch(tx, project, batch, vectors):
    rows = defaultdict(list)
    get_values = attrgetter(*schema.sessions.columns.keys()[:-1])
    for (session, messages), vector in zip(batch, vectors, strict=True):
        id = session.id
        values = [
            encode_json(value) if type(value) in (dict, list) else value
            for value in get_values(session)
        ]
        rows[schema.sessions].append((*values, 1))
        rows[schema.transcripts].append((id, 1, encode_json(messages)))
        rows[schema.embeddings].append((id, project.id, vector))
        # One short turn each keeps the turns' indexes large without doubling the file.
        body = msgspec.msgpack.encode(Turn(messages=tuple(messages[:2])))
        times = session.started_at, session.ended_at
        rows[schema.turns].append(
            (project.id, f"run-{id:012}", session.thread_id, *times, "", body)
        )
        verdict = (
            encode_json(session.signals),
            "Synthetic verdict for a benchmark.",
            "[11,12]",
            "",
        )
        rows[schema.verdicts].append(
            (id, 1, session.judge_version, session.closes_at, *verdict, 1200, 120, 0.0002)
        )
    for table, table_rows in rows.items():
        insert_rows(tx, table, table_rows)
    text_index.save_documents(tx, batch)
    rollups.update_rollups(tx, project, [], [session for session, _ in batch])


if __name__ == "__main__":
    populate_database(sys.argv[1], int(sys.argv[2]))
