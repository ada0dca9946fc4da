"""Migration of a database to this release's schema."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from sqlalchemy import Connection, inspect, text
lazy from alembic import command
lazy from alembic.config import Config

from monitor.domain.errors import MonitorError
from monitor.paths import MIGRATIONS_DIRECTORY

type TransactionFactory = Callable[[], AbstractContextManager[Connection]]

#: Not Alembic's default name, so that another Alembic project can share the database.
VERSION_TABLE = "monitor_version"
_ADVISORY_LOCK_KEY = int.from_bytes(b"monitor")


def upgrade_schema(begin_read: TransactionFactory, begin_write: TransactionFactory) -> None:
    """Apply any pending migrations. Raises MonitorError if a newer release wrote the database."""
    revisions = _list_revisions()
    with begin_read() as tx:
        current_revision = _get_current_revision(tx)
    if current_revision == revisions[-1]:
        return
    if current_revision is not None and current_revision not in revisions:
        raise MonitorError(
            f"The database was written by a newer release: its schema is {current_revision}, and "
            f"this release supports up to {revisions[-1]}. Upgrade monitor."
        )

    with begin_write() as tx:
        if tx.dialect.name == "postgresql":
            # Serialize replicas that start together. All but the first find no pending migration.
            tx.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _ADVISORY_LOCK_KEY})
        config = Config(attributes={"connection": tx})
        config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
        command.upgrade(config, "head")


def _list_revisions() -> list[str]:
    """Read the revision ids from the file names, which avoids importing Alembic on every start."""
    paths = (MIGRATIONS_DIRECTORY / "versions").glob("[0-9]*.py")
    return sorted(path.name[:4] for path in paths)


def _get_current_revision(tx: Connection) -> str | None:
    if not inspect(tx).has_table(VERSION_TABLE):
        return None
    revision: str | None = tx.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    return revision
