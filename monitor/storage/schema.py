"""Every table but the text index. Times are Unix seconds. A change requires a migration."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB

metadata = MetaData()

_ID_TYPE = BigInteger().with_variant(Integer, "sqlite")
#: JSONB reorders keys, so columns whose key order is displayed, such as signals, use plain JSON.
_JSON_TYPE = JSON(none_as_null=True).with_variant(JSONB(none_as_null=True), "postgresql")


def _build_required_column(name: str, *arguments: Any, **options: Any) -> Column[Any]:
    return Column(name, *arguments, nullable=False, **options)


def _build_session_id_column() -> Column[Any]:
    return Column(
        "session_id", _ID_TYPE, ForeignKey("sessions.id", ondelete="CASCADE"), primary_key=True
    )


def _build_partial_index(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


#: A single row with the state that all replicas and projects share.
installation = Table(
    "installation",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    _build_required_column("redaction_key", LargeBinary),
    _build_required_column("no_calls_before", Double),
    Column("provider_error_kind", Text),
    Column("provider_error_message", Text),
    Column("provider_error_since", Double),
    Column("provider_error_at", Double),
    Column("budget_exhausted_at", Double),
    Column("clock_seen_at", Double),
    Column("clock_gap_from", Double),
    Column("clock_gap_until", Double),
)

#: `Project` in domain/project.py documents the columns.
projects = Table(
    "projects",
    metadata,
    Column("id", Integer, primary_key=True),
    _build_required_column("name", Text, unique=True),
    _build_required_column("url", Text),
    _build_required_column("segments", _JSON_TYPE),
    _build_required_column("floors", _JSON_TYPE),
    _build_required_column("signals", JSON),
    Column("read_from", Double),
    Column("read_until", Double),
    Column("live_from", Double),
    Column("swept_at", Double),
    Column("newest_trace_at", Double),
    Column("backfill_from", Double),
    Column("backfill_cursor", Double),
    _build_required_column("backfill_rules", Text),
    _build_required_column("daemon_judge", Text),
    _build_required_column("poller", Text),
    _build_required_column("poller_until", Double),
    _build_required_column("unthreaded", BigInteger),
    _build_required_column("probability", Double),
    _build_required_column("accepted", _JSON_TYPE),
    _build_required_column("changes", BigInteger),
    _build_required_column("rollup_version", Integer),
    _build_required_column("handoff_config_hash", Text),
    Column("handoff_cost_usd", Double),
)

#: `TurnHeader` in storage/turns.py documents the columns. `body` is a `Turn` as MessagePack.
turns = Table(
    "turns",
    metadata,
    Column("project_id", Integer, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("thread_id", Text),
    _build_required_column("started_at", Double),
    Column("ended_at", Double),
    _build_required_column("stamp", Text),
    Column("body", LargeBinary),
    Index("turns_by_thread", "project_id", "thread_id", "started_at"),
    _build_partial_index("turns_running", "project_id", "started_at", where="ended_at IS NULL"),
)

#: Also the judge's queue. `Session` in domain/session.py documents the columns.
sessions = Table(
    "sessions",
    metadata,
    Column("id", _ID_TYPE, primary_key=True),
    _build_required_column("project_id", Integer),
    _build_required_column("thread_id", Text),
    _build_required_column("origin", Text),
    _build_required_column("started_at", Double),
    _build_required_column("last_turn_at", Double),
    _build_required_column("ended_at", Double),
    _build_required_column("closes_at", Double),
    _build_required_column("returns", Integer),
    _build_required_column("state", Text),
    _build_required_column("reason", Text),
    _build_required_column("revision", Integer),
    _build_required_column("digest", Text),
    _build_required_column("characters", Integer),
    Column("draw", Double),
    _build_required_column("probability", Double),
    _build_required_column("handoff", Text),
    _build_required_column("handoff_rules", Text),
    _build_required_column("metadata", _JSON_TYPE),
    _build_required_column("ratings", _JSON_TYPE),
    _build_required_column("judge_version", Text),
    Column("signals", _JSON_TYPE),
    Column("priority", Double),
    _build_required_column("due_at", Double),
    Column("lease", Text),
    _build_required_column("attempts", Integer),
    _build_required_column("waits", Integer),
    _build_required_column("crashes", Integer),
    Column("tools", _JSON_TYPE),
    Column("failed_tools", _JSON_TYPE),
    Column("tags", _JSON_TYPE),
    Column("has_agent_error", Boolean),
    Column("has_unread_tools", Boolean),
    Column("agent_input_tokens", BigInteger),
    Column("agent_output_tokens", BigInteger),
    Column("agent_cost_usd", Double),
    Column("reply_seconds", Double),
    Column("topic_id", Integer),
    # The last revision whose request was embedded. It is not a field of `Session`.
    _build_required_column("embedded_revision", Integer, server_default="0"),
    Index("sessions_by_thread", "thread_id", "project_id", "ended_at"),
    Index("sessions_by_time", "project_id", "ended_at"),
    _build_partial_index(
        "sessions_open", "project_id", "origin", "closes_at", where="state = 'open'"
    ),
    _build_partial_index("sessions_queued", "project_id", "priority", where="priority IS NOT NULL"),
    _build_partial_index(
        "sessions_queued_first", "priority", where="priority IS NOT NULL AND waits = 0"
    ),
    _build_partial_index(
        "sessions_queued_retry", "priority", where="priority IS NOT NULL AND waits > 0"
    ),
    _build_partial_index(
        "sessions_unembedded", "project_id", "ended_at", where="embedded_revision <> revision"
    ),
    # Links and labels refer to a session by id, so the id of an erased one must not be reused.
    sqlite_autoincrement=True,
)

#: The messages of each revision of a session, as JSON text.
transcripts = Table(
    "transcripts",
    metadata,
    _build_session_id_column(),
    Column("revision", Integer, primary_key=True),
    _build_required_column("messages", Text),
)

verdicts = Table(
    "verdicts",
    metadata,
    _build_session_id_column(),
    Column("revision", Integer, primary_key=True),
    Column("judge_version", Text, primary_key=True),
    _build_required_column("judged_at", Double),
    _build_required_column("signals", JSON),
    _build_required_column("reasoning", Text),
    _build_required_column("evidence", _JSON_TYPE),
    _build_required_column("shortened", Text),
    _build_required_column("input_tokens", Integer),
    _build_required_column("output_tokens", Integer),
    _build_required_column("usd", Double),
)

#: The definition of every judge version that has produced a verdict.
judges = Table(
    "judges",
    metadata,
    Column("version", Text, primary_key=True),
    _build_required_column("definition", Text),
    _build_required_column("first_used_at", Double),
)

#: One tally per period of `grain` seconds, for each segment and for the project (empty `key`).
rollups = Table(
    "rollups",
    metadata,
    Column("project_id", Integer, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("grain", Integer, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("value", Text, primary_key=True),
    _build_required_column("sessions", Integer),
    _build_required_column("tally", LargeBinary),
)

#: The cached state of drop detection. It can be recomputed from the rollups.
trends = Table(
    "trends",
    metadata,
    Column("project_id", Integer, primary_key=True, autoincrement=False),
    _build_required_column("body", Text),
)

#: By judge version, counts of the paired verdicts that carry the baselines over. `body` is a
#: `CarryOver` as JSON.
carry_overs = Table(
    "carry_overs",
    metadata,
    Column("project_id", Integer, primary_key=True),
    Column("judge_version", Text, primary_key=True),
    _build_required_column("body", Text),
)

#: The cached result of the health checks, as JSON.
health = Table(
    "health",
    metadata,
    Column("project_id", Integer, primary_key=True, autoincrement=False),
    _build_required_column("body", Text),
)

#: `StagedTrace` in storage/staging.py documents the columns.
staged_traces = Table(
    "staged_traces",
    metadata,
    Column("project_id", Integer, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("thread_id", Text),
    _build_required_column("started_at", Double),
    _build_required_column("ended_at", Double),
    _build_required_column("first_received_at", Double),
    _build_required_column("received_at", Double),
    Column("pending_since", Double),
    _build_required_column("span_count", Integer),
    _build_required_column("size_bytes", BigInteger),
    _build_required_column("is_erased", Boolean),
    _build_required_column("needs_thread_redaction", Boolean),
    Index("staged_traces_by_thread", "project_id", "thread_id"),
    Index("staged_traces_by_receipt", "project_id", "received_at"),
    _build_partial_index(
        "staged_traces_pending", "project_id", "pending_since", where="pending_since IS NOT NULL"
    ),
)

#: The redacted spans and log events of each staged trace. `body` is MessagePack.
staged_spans = Table(
    "staged_spans",
    metadata,
    Column("project_id", Integer, primary_key=True),
    Column("trace_id", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("thread_id", Text),
    _build_required_column("body", LargeBinary),
)

#: The judge's spend by UTC day, including the estimated cost of calls in flight.
spend = Table(
    "spend",
    metadata,
    Column("day", Integer, primary_key=True, autoincrement=False),
    _build_required_column("calls", BigInteger),
    _build_required_column("tokens", BigInteger),
    _build_required_column("usd", Double),
)

#: The sessions whose verdict has yet to be written to the source as feedback.
outbox = Table(
    "outbox",
    metadata,
    _build_session_id_column(),
    _build_required_column("project_id", Integer),
    _build_required_column("queued_at", Double),
    Index("outbox_in_order", "project_id", "queued_at"),
)

#: Tombstones: the hashed ids of erased threads, which ingestion ignores. Project 0 means all.
forgotten = Table(
    "forgotten",
    metadata,
    Column("project_id", Integer, primary_key=True),
    Column("thread_hash", Text, primary_key=True),
)

#: The hashed ids of the runs of erased threads, which are ignored under any thread or project.
forgotten_runs = Table("forgotten_runs", metadata, Column("run_hash", Text, primary_key=True))

#: The values of `thread_key` under which threads have been erased.
forgotten_keys = Table("forgotten_keys", metadata, Column("thread_key", Text, primary_key=True))

#: The threads that a turn belonged to under earlier settings. Their transcripts still contain it.
former_threads = Table(
    "former_threads",
    metadata,
    Column("turn_id", Text, primary_key=True),
    Column("project_id", Integer, primary_key=True),
    Column("thread_id", Text, primary_key=True),
)

#: Console cookies that were signed out before they expired.
revoked_cookies = Table(
    "revoked_cookies",
    metadata,
    Column("signature", Text, primary_key=True),
    _build_required_column("expires_at", Double),
)

#: How far an unfinished `monitor redact` has processed a project, in order of thread id.
redaction_progress = Table(
    "redaction_progress",
    metadata,
    Column("project_id", Integer, primary_key=True, autoincrement=False),
    _build_required_column("rules_hash", Text),
    _build_required_column("last_thread_id", Text),
)

#: `RetentionProgress` in storage/retention.py documents the columns.
retention = Table(
    "retention",
    metadata,
    Column("project_id", Integer, primary_key=True, autoincrement=False),
    _build_required_column("until", Double),
    _build_required_column("cursor", Double),
    _build_required_column("fingerprint", Text),
)

#: `Label` in calibration/core/labels.py documents the columns. A revision is drawn at most once.
labels = Table(
    "labels",
    metadata,
    _build_session_id_column(),
    Column("revision", Integer, primary_key=True),
    Column("drawn", Boolean, primary_key=True),
    Column("labeller", Text, primary_key=True),
    _build_required_column("project_id", Integer),
    _build_required_column("signals", _JSON_TYPE),
    _build_required_column("note", Text),
    _build_required_column("at", Double),
    _build_required_column("waiting", Boolean),
    Column("draw_at", Double),
    Column("draw_since", Double),
    Column("draw_until", Double),
    Column("draw_pool", Double),
    Column("draw_probability", Double),
    _build_required_column("browser_id", Text, server_default=""),
    _build_required_column("edit_kind", Text, server_default=""),
    Index("labels_by_draw", "project_id", "waiting", "draw_until"),
)

#: Eval runs. `Experiment` in evals/core/results.py documents the columns.
experiments = Table(
    "experiments",
    metadata,
    Column("id", Integer, primary_key=True),
    _build_required_column("suite", Text),
    _build_required_column("label", Text),
    _build_required_column("commit", Text),
    _build_required_column("branch", Text),
    _build_required_column("dirty", Boolean),
    _build_required_column("judge_model", Text),
    _build_required_column("partial", Boolean),
    _build_required_column("cases", Integer),
    _build_required_column("repeats", Integer),
    _build_required_column("started_at", Double),
    Column("ended_at", Double),
    Index("experiments_by_suite", "suite", "id"),
)

#: The trials of each eval run. `body` is a `Trial` as JSON.
trials = Table(
    "trials",
    metadata,
    Column(
        "experiment_id", Integer, ForeignKey("experiments.id", ondelete="CASCADE"), primary_key=True
    ),
    # The index in the run, ordered by the case's index in the suite and then by repeat.
    Column("position", Integer, primary_key=True),
    _build_required_column("case_id", Text),
    _build_required_column("status", Text),
    Column("score", Double),
    _build_required_column("body", Text),
)

#: The text of trials whose case was drafted from a session. It is erased and expires with that
#: session.
trial_texts = Table(
    "trial_texts",
    metadata,
    Column(
        "experiment_id", Integer, ForeignKey("experiments.id", ondelete="CASCADE"), primary_key=True
    ),
    Column("position", Integer, primary_key=True),
    _build_required_column("session_id", _ID_TYPE, ForeignKey("sessions.id", ondelete="CASCADE")),
    _build_required_column("body", Text),
    Index("trial_texts_by_session", "session_id"),
)

#: `Topic` in storage/topics.py documents the columns.
topics = Table(
    "topics",
    metadata,
    Column("id", Integer, primary_key=True),
    _build_required_column("project_id", Integer),
    _build_required_column("name", Text),
    _build_required_column("name_source", Text),
    _build_required_column("is_pinned", Boolean),
    _build_required_column("is_retired", Boolean),
    Column("merged_into", Integer),
    _build_required_column("created_at", Double),
    _build_required_column("summary", Text),
    _build_required_column("cited_session_ids", _JSON_TYPE),
    _build_required_column("summarized_session_ids", _JSON_TYPE),
    _build_required_column("summarized_at", Double),
    _build_required_column("centroid", LargeBinary),
    _build_required_column("min_similarity", Double),
    Index("topics_by_project", "project_id"),
    sqlite_autoincrement=True,
)

#: The embedding of each session's request, as int8.
embeddings = Table(
    "embeddings",
    metadata,
    _build_session_id_column(),
    _build_required_column("project_id", Integer),
    _build_required_column("vector", LargeBinary),
    Index("embeddings_by_project", "project_id", "session_id"),
)

#: The lease on a project's topic updates, and `TopicState` as JSON.
topic_states = Table(
    "topic_states",
    metadata,
    Column("project_id", Integer, primary_key=True, autoincrement=False),
    _build_required_column("holder", Text),
    _build_required_column("held_until", Double),
    _build_required_column("body", Text),
)


#: The answers of the audit model on randomly drawn sessions. `signals` is empty if it gave
#: none.
audits = Table(
    "audits",
    metadata,
    _build_session_id_column(),
    Column("revision", Integer, primary_key=True),
    Column("model", Text, primary_key=True),
    _build_required_column("project_id", Integer),
    _build_required_column("judge_version", Text),
    _build_required_column("signals", _JSON_TYPE),
    _build_required_column("reasoning", Text),
    _build_required_column("tokens", Integer),
    _build_required_column("usd", Double),
    _build_required_column("draw_at", Double),
    _build_required_column("draw_since", Double),
    _build_required_column("draw_until", Double),
    _build_required_column("draw_pool", Double),
    _build_required_column("draw_probability", Double),
    Index("audits_by_draw", "project_id", "draw_at"),
)

#: The delivery state of each destination of a project. `DestinationState` in
#: notifications/queries.py documents the columns. Addresses are not stored.
destinations = Table(
    "destinations",
    metadata,
    Column("project_id", Integer, primary_key=True),
    Column("kind", Text, primary_key=True),
    _build_required_column("installed_at", Double),
    _build_required_column("digest_until", Double),
    _build_required_column("next_attempt_at", Double),
    Column("lease", Text),
    _build_required_column("failure_count", Integer),
    Column("failing_since", Double),
    _build_required_column("error", Text),
    _build_required_column("is_rejected", Boolean),
    _build_required_column("event_sequence", BigInteger),
)

#: The notification outbox, in order of `id`. A finished row remains, without `body`, to prevent
#: duplicates.
notifications = Table(
    "notifications",
    metadata,
    Column("id", _ID_TYPE, primary_key=True),
    _build_required_column("project_id", Integer),
    _build_required_column("kind", Text),
    _build_required_column("message_id", Text),
    _build_required_column("queued_at", Double),
    _build_required_column("state", Text),
    _build_required_column("refusal_count", Integer),
    Column("body", Text),
    Index("notifications_by_message", "project_id", "kind", "message_id", unique=True),
    _build_partial_index(
        "notifications_pending", "project_id", "kind", "id", where="body IS NOT NULL"
    ),
)


#: `body` is an `Incident` (incidents/core/model.py) as JSON.
incidents = Table(
    "incidents",
    metadata,
    Column("id", Text, primary_key=True),
    _build_required_column("project_id", Integer),
    _build_required_column("started_at", Double),
    Column("ended_at", Double),
    _build_required_column("body", Text),
    Index("incidents_by_time", "project_id", "started_at"),
)

#: Append-only. `sequence` is assigned under the project's lock, so it is in commit order.
#: `body` is an `IncidentEvent` as JSON.
incident_events = Table(
    "incident_events",
    metadata,
    Column("project_id", Integer, primary_key=True),
    Column("sequence", Integer, primary_key=True),
    _build_required_column("id", Text, unique=True),
    _build_required_column("incident_id", Text),
    _build_required_column("body", Text),
    Index("incident_events_by_incident", "incident_id"),
)
