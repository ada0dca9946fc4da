"""Topics, incidents, notifications and audits."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0005"
down_revision = "0004"

ID_TYPE = sa.BigInteger().with_variant(sa.Integer, "sqlite")
JSON_TYPE = sa.JSON().with_variant(JSONB(), "postgresql")


def upgrade() -> None:
    op.add_column("projects", sa.Column("handoff_cost_usd", sa.Double()))
    op.add_column("sessions", sa.Column("topic_id", sa.Integer()))
    op.add_column(
        "sessions", sa.Column("embedded_revision", sa.Integer(), nullable=False, server_default="0")
    )
    is_unembedded = sa.text("embedded_revision <> revision")
    op.create_index(
        "sessions_unembedded",
        "sessions",
        ["project_id", "ended_at"],
        sqlite_where=is_unembedded,
        postgresql_where=is_unembedded,
    )
    op.create_table(
        "topics",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("name_source", sa.Text(), nullable=False),
        sa.Column("is_pinned", sa.Boolean(), nullable=False),
        sa.Column("is_retired", sa.Boolean(), nullable=False),
        sa.Column("merged_into", sa.Integer()),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("summary", sa.Text(), nullable=False),
        sa.Column("cited_session_ids", JSON_TYPE, nullable=False),
        sa.Column("summarized_session_ids", JSON_TYPE, nullable=False),
        sa.Column("summarized_at", sa.Double(), nullable=False),
        sa.Column("centroid", sa.LargeBinary(), nullable=False),
        sa.Column("min_similarity", sa.Double(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("topics_by_project", "topics", ["project_id"])
    op.create_table(
        "embeddings",
        sa.Column(
            "session_id",
            ID_TYPE,
            sa.ForeignKey("sessions.id", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("vector", sa.LargeBinary(), nullable=False),
    )
    op.create_index("embeddings_by_project", "embeddings", ["project_id", "session_id"])
    op.create_table(
        "topic_states",
        sa.Column("project_id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("holder", sa.Text(), nullable=False),
        sa.Column("held_until", sa.Double(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
    )
    op.create_table(
        "audits",
        sa.Column(
            "session_id",
            ID_TYPE,
            sa.ForeignKey("sessions.id", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column("revision", sa.Integer(), primary_key=True),
        sa.Column("model", sa.Text(), primary_key=True),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("judge_version", sa.Text(), nullable=False),
        sa.Column("signals", JSON_TYPE, nullable=False),
        sa.Column("reasoning", sa.Text(), nullable=False),
        sa.Column("tokens", sa.Integer(), nullable=False),
        sa.Column("usd", sa.Double(), nullable=False),
        sa.Column("draw_at", sa.Double(), nullable=False),
        sa.Column("draw_since", sa.Double(), nullable=False),
        sa.Column("draw_until", sa.Double(), nullable=False),
        sa.Column("draw_pool", sa.Double(), nullable=False),
        sa.Column("draw_probability", sa.Double(), nullable=False),
    )
    op.create_index("audits_by_draw", "audits", ["project_id", "draw_at"])
    op.create_table(
        "destinations",
        sa.Column("project_id", sa.Integer(), primary_key=True),
        sa.Column("kind", sa.Text(), primary_key=True),
        sa.Column("installed_at", sa.Double(), nullable=False),
        sa.Column("digest_until", sa.Double(), nullable=False),
        sa.Column("next_attempt_at", sa.Double(), nullable=False),
        sa.Column("lease", sa.Text()),
        sa.Column("failure_count", sa.Integer(), nullable=False),
        sa.Column("failing_since", sa.Double()),
        sa.Column("error", sa.Text(), nullable=False),
        sa.Column("is_rejected", sa.Boolean(), nullable=False),
        sa.Column("event_sequence", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "notifications",
        sa.Column("id", ID_TYPE, primary_key=True),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("message_id", sa.Text(), nullable=False),
        sa.Column("queued_at", sa.Double(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("refusal_count", sa.Integer(), nullable=False),
        sa.Column("body", sa.Text()),
    )
    op.create_index(
        "notifications_by_message",
        "notifications",
        ["project_id", "kind", "message_id"],
        unique=True,
    )
    op.create_index(
        "notifications_pending",
        "notifications",
        ["project_id", "kind", "id"],
        sqlite_where=sa.text("body IS NOT NULL"),
        postgresql_where=sa.text("body IS NOT NULL"),
    )
    op.create_table(
        "incidents",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("ended_at", sa.Double()),
        sa.Column("body", sa.Text(), nullable=False),
    )
    op.create_index("incidents_by_time", "incidents", ["project_id", "started_at"])
    op.create_table(
        "incident_events",
        sa.Column("project_id", sa.Integer(), primary_key=True),
        sa.Column("sequence", sa.Integer(), primary_key=True),
        sa.Column("id", sa.Text(), unique=True, nullable=False),
        sa.Column("incident_id", sa.Text(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
    )
    op.create_index("incident_events_by_incident", "incident_events", ["incident_id"])
