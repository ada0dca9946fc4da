"""The text index, the browser and kind of edit of a label, and the text of drafted trials."""

import sqlite3

import msgspec
import sqlalchemy as sa
from alembic import op

from monitor.domain.conversation import Message
from monitor.domain.errors import MonitorError
from monitor.storage import text_index

revision = "0006"
down_revision = "0005"

ID_TYPE = sa.BigInteger().with_variant(sa.Integer, "sqlite")
BATCH_SIZE = 1000
#: The first version with the FTS5 option `contentless_delete`.
MIN_SQLITE_VERSION = (3, 43)
SELECT_TRANSCRIPTS = sa.text(
    "SELECT id, ended_at, project_id, thread_id, messages FROM sessions JOIN transcripts "
    "ON session_id = id AND transcripts.revision = sessions.revision "
    "WHERE id > :last_id AND session_id > :last_id AND state NOT IN ('open', 'merged') "
    "ORDER BY id LIMIT :limit"
)


def upgrade() -> None:
    for name in ("browser_id", "edit_kind"):
        op.add_column("labels", sa.Column(name, sa.Text(), nullable=False, server_default=""))
    op.create_table(
        "trial_texts",
        sa.Column(
            "experiment_id",
            sa.Integer(),
            sa.ForeignKey("experiments.id", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column("position", sa.Integer(), primary_key=True),
        sa.Column(
            "session_id", ID_TYPE, sa.ForeignKey("sessions.id", ondelete="CASCADE"), nullable=False
        ),
        sa.Column("body", sa.Text(), nullable=False),
    )
    op.create_index("trial_texts_by_session", "trial_texts", ["session_id"])
    create_text_index(op.get_bind())


def create_text_index(tx: sa.Connection) -> None:
    if tx.dialect.name == "sqlite":
        if sqlite3.sqlite_version_info < MIN_SQLITE_VERSION:
            raise MonitorError(
                f"This Python uses SQLite {sqlite3.sqlite_version}, and the text index requires "
                "3.43 or later. Use a Python from `uv python install`, or PostgreSQL."
            )
        # The `ascii` tokenizer splits at spaces and leaves non-ASCII characters unchanged.
        op.execute(
            "CREATE VIRTUAL TABLE session_documents USING "
            "fts5(body, content='', contentless_delete=1, tokenize='ascii')"
        )
        index_transcripts(tx)
    else:
        op.execute("CREATE TABLE session_documents (rowid bigint PRIMARY KEY, body text NOT NULL)")
        index_transcripts(tx)
        op.execute(
            "CREATE INDEX session_documents_by_token ON session_documents "
            "USING gin (array_to_tsvector(string_to_array(body, ' ')))"
        )


def index_transcripts(tx: sa.Connection) -> None:
    decoder = msgspec.json.Decoder(list[Message])
    last_id = 0
    while rows := tx.execute(SELECT_TRANSCRIPTS, {"last_id": last_id, "limit": BATCH_SIZE}).all():
        document_rows = [
            (
                text_index.get_document_id(session_id, ended_at),
                text_index.build_document_body(project_id, thread_id, decoder.decode(messages)),
            )
            for session_id, ended_at, project_id, thread_id, messages in rows
        ]
        text_index.save_document_rows(tx, document_rows)
        last_id = rows[-1].id
