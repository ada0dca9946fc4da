"""The secret key from which redaction derives its placeholders."""

from sqlalchemy import Connection, select

from monitor.storage.schema import installation


def load_redaction_key(tx: Connection) -> bytes:
    """Return the key, which the first migration generates once per database."""
    return bytes(tx.scalars(select(installation.c.redaction_key)).one())
