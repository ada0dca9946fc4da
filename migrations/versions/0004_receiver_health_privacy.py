"""Staged spans, health state, hand-off evidence and erasure across thread keys."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0004"
down_revision = "0003"

JSON_TYPE = sa.JSON().with_variant(JSONB(), "postgresql")


def upgrade() -> None:
    _add_columns()
    _create_staging_tables()
    _create_health_tables()
    _upgrade_privacy()


def _add_required_column(
    table: str, name: str, type_: sa.types.TypeEngine[Any], value: str
) -> None:
    """Add a column that is `value` in existing rows."""
    op.add_column(table, sa.Column(name, type_, nullable=False, server_default=value))


def _create_partial_index(name: str, table: str, columns: list[str], where: str) -> None:
    condition = sa.text(where)
    op.create_index(name, table, columns, sqlite_where=condition, postgresql_where=condition)


def _add_columns() -> None:
    op.add_column("installation", sa.Column("provider_error_kind", sa.Text()))
    op.add_column("installation", sa.Column("provider_error_message", sa.Text()))
    op.add_column("installation", sa.Column("provider_error_since", sa.Double()))
    op.add_column("installation", sa.Column("provider_error_at", sa.Double()))
    op.add_column("installation", sa.Column("budget_exhausted_at", sa.Double()))
    op.add_column("installation", sa.Column("clock_seen_at", sa.Double()))
    op.add_column("installation", sa.Column("clock_gap_from", sa.Double()))
    op.add_column("installation", sa.Column("clock_gap_until", sa.Double()))
    op.execute("UPDATE installation SET clock_seen_at = (SELECT max(read_until) FROM projects)")
    op.add_column("projects", sa.Column("newest_trace_at", sa.Double()))
    op.execute("UPDATE projects SET newest_trace_at = read_until")
    _add_required_column("projects", "rollup_version", sa.Integer(), "0")
    _add_required_column("projects", "handoff_config_hash", sa.Text(), "")
    op.add_column("sessions", sa.Column("tools", JSON_TYPE))
    op.add_column("sessions", sa.Column("failed_tools", JSON_TYPE))
    op.add_column("sessions", sa.Column("tags", JSON_TYPE))
    op.add_column("sessions", sa.Column("has_agent_error", sa.Boolean()))
    op.add_column("sessions", sa.Column("has_unread_tools", sa.Boolean()))
    op.add_column("sessions", sa.Column("agent_input_tokens", sa.BigInteger()))
    op.add_column("sessions", sa.Column("agent_output_tokens", sa.BigInteger()))
    op.add_column("sessions", sa.Column("agent_cost_usd", sa.Double()))
    op.add_column("sessions", sa.Column("reply_seconds", sa.Double()))
    for name, condition in (("first", "waits = 0"), ("retry", "waits > 0")):
        where = f"priority IS NOT NULL AND {condition}"
        _create_partial_index(f"sessions_queued_{name}", "sessions", ["priority"], where)


def _create_staging_tables() -> None:
    op.create_table(
        "staged_traces",
        sa.Column("project_id", sa.Integer(), primary_key=True),
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("thread_id", sa.Text()),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("ended_at", sa.Double(), nullable=False),
        sa.Column("first_received_at", sa.Double(), nullable=False),
        sa.Column("received_at", sa.Double(), nullable=False),
        sa.Column("pending_since", sa.Double()),
        sa.Column("span_count", sa.Integer(), nullable=False),
        sa.Column("size_bytes", sa.BigInteger(), nullable=False),
        sa.Column("is_erased", sa.Boolean(), nullable=False),
        sa.Column("needs_thread_redaction", sa.Boolean(), nullable=False),
    )
    op.create_index("staged_traces_by_thread", "staged_traces", ["project_id", "thread_id"])
    op.create_index("staged_traces_by_receipt", "staged_traces", ["project_id", "received_at"])
    _create_partial_index(
        "staged_traces_pending",
        "staged_traces",
        ["project_id", "pending_since"],
        "pending_since IS NOT NULL",
    )
    op.create_table(
        "staged_spans",
        sa.Column("project_id", sa.Integer(), primary_key=True),
        sa.Column("trace_id", sa.Text(), primary_key=True),
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("thread_id", sa.Text()),
        sa.Column("body", sa.LargeBinary(), nullable=False),
    )


def _create_health_tables() -> None:
    op.create_table(
        "carry_overs",
        sa.Column("project_id", sa.Integer(), primary_key=True),
        sa.Column("judge_version", sa.Text(), primary_key=True),
        sa.Column("body", sa.Text(), nullable=False),
    )
    op.create_table(
        "health",
        sa.Column("project_id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("body", sa.Text(), nullable=False),
    )


def _upgrade_privacy() -> None:
    op.create_table("forgotten_runs", sa.Column("run_hash", sa.Text(), primary_key=True))
    op.create_table("forgotten_keys", sa.Column("thread_key", sa.Text(), primary_key=True))
    op.create_table(
        "former_threads",
        sa.Column("turn_id", sa.Text(), primary_key=True),
        sa.Column("project_id", sa.Integer(), primary_key=True),
        sa.Column("thread_id", sa.Text(), primary_key=True),
    )
    op.create_table(
        "revoked_cookies",
        sa.Column("signature", sa.Text(), primary_key=True),
        sa.Column("expires_at", sa.Double(), nullable=False),
    )
    op.create_table(
        "redaction_progress",
        sa.Column("project_id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("rules_hash", sa.Text(), nullable=False),
        sa.Column("last_thread_id", sa.Text(), nullable=False),
    )
    # A thread that was erased from every project is also erased from future ones (project 0).
    op.execute(
        "INSERT INTO forgotten (project_id, thread_hash) SELECT 0, thread_hash FROM forgotten "
        "GROUP BY thread_hash HAVING count(*) = (SELECT count(*) FROM projects)"
    )
    # A change of thread key left merged sessions without turns. Their turns are known by time.
    op.execute(
        "INSERT INTO former_threads (turn_id, project_id, thread_id) "
        "SELECT DISTINCT t.id, s.project_id, s.thread_id FROM sessions s JOIN turns t "
        "ON t.project_id = s.project_id AND t.started_at = s.started_at "
        "WHERE s.state = 'merged' AND NOT EXISTS (SELECT 1 FROM turns own "
        "WHERE own.project_id = s.project_id AND own.thread_id = s.thread_id)"
    )
