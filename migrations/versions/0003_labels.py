"""Labels and retention progress."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0003"
down_revision = "0002"

ID_TYPE = sa.BigInteger().with_variant(sa.Integer, "sqlite")
JSON_TYPE = sa.JSON().with_variant(JSONB(), "postgresql")


def upgrade() -> None:
    op.create_table(
        "labels",
        sa.Column("session_id", ID_TYPE, nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("drawn", sa.Boolean(), nullable=False),
        sa.Column("labeller", sa.Text(), nullable=False),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("signals", JSON_TYPE, nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("waiting", sa.Boolean(), nullable=False),
        sa.Column("draw_at", sa.Double(), nullable=True),
        sa.Column("draw_since", sa.Double(), nullable=True),
        sa.Column("draw_until", sa.Double(), nullable=True),
        sa.Column("draw_pool", sa.Double(), nullable=True),
        sa.Column("draw_probability", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["session_id"], ["sessions.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("session_id", "revision", "drawn", "labeller"),
    )
    op.create_index("labels_by_draw", "labels", ["project_id", "waiting", "draw_until"])
    op.create_table(
        "retention",
        sa.Column("project_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
        sa.Column("cursor", sa.Double(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("project_id"),
    )
