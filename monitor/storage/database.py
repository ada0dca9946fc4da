"""Transactions, the project lock and the shared clock."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from sqlalchemy import Connection as Connection
from sqlalchemy import exc, text

from monitor.domain.errors import StoreError
from monitor.domain.project import Project
from monitor.storage import projects, text_index
from monitor.storage.engine import (
    create_postgresql_engine,
    create_sqlite_engine,
    parse_database_url,
)
from monitor.storage.migrate import upgrade_schema

#: How long `purge_deleted_rows` waits for readers. Writers are blocked during that time.
CHECKPOINT_TIMEOUT_MILLISECONDS = 5000
_MIN_IDLE_TRANSACTION_TIMEOUT_SECONDS = 5


class Database:
    """A SQLite or PostgreSQL database. The constructor creates or migrates its schema.

    `lease_seconds` limits how long a PostgreSQL write transaction may be idle. `clock` replaces
    the database's clock, for tests.
    """

    def __init__(
        self, url: str, *, lease_seconds: float = 20, clock: Callable[[], float] | None = None
    ) -> None:
        self._url = parse_database_url(url)
        self.is_sqlite = self._url.get_backend_name() == "sqlite"
        self._idle_timeout_seconds = max(lease_seconds, _MIN_IDLE_TRANSACTION_TIMEOUT_SECONDS)
        self._write_lock: AbstractContextManager[object]
        self._clock: Callable[[], float] | None
        if self.is_sqlite:
            self.engine = create_sqlite_engine(self._url)
            self._clock = clock or time.time
            # SQLite allows one writer. Its busy handler sleeps and is unfair, so threads wait
            # on this lock instead.
            self._write_lock = threading.Lock()
        else:
            self.engine = create_postgresql_engine(self._url)
            self._clock = clock
            self._write_lock = nullcontext()
        upgrade_schema(self.begin_read, self.begin_write)

    def __str__(self) -> str:
        """Return the URL without its password and query parameters."""
        url = self._url.set(drivername=self._url.get_backend_name(), query={})
        return url.render_as_string(hide_password=True)

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def begin_read(self) -> Iterator[Connection]:
        """Begin a read transaction, in which all queries see the same snapshot."""
        with self._open_connection() as tx:
            if self.is_sqlite:
                tx.exec_driver_sql("BEGIN")
            else:
                tx.execution_options(isolation_level="REPEATABLE READ")
                # An export may block on its consumer for a long time, and holds no lock.
                tx.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            yield tx

    @contextmanager
    def begin_write(self) -> Iterator[Connection]:
        """Begin a write transaction, which commits on exit and rolls back on an exception."""
        with self._write_lock, self._open_connection() as tx:
            if self.is_sqlite:
                tx.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                # A replica that hangs in a transaction must not hold its locks beyond its lease.
                tx.exec_driver_sql(
                    "SET LOCAL idle_in_transaction_session_timeout = "
                    f"'{self._idle_timeout_seconds:.0f}s'"
                )
            yield tx
            tx.commit()

    @contextmanager
    def lock_project(self, project_id: int) -> Iterator[tuple[Connection, Project]]:
        """Begin a write transaction that holds the project's lock, and yield `(tx, project)`.

        `project` is read under the lock. Every change to a project's sessions takes this lock
        first, which serializes those changes.
        """
        with self.begin_write() as tx:
            yield tx, projects.lock_project(tx, project_id)

    def now(self, tx: Connection | None = None) -> float:
        """Return the database's Unix time, which all replicas share.

        Pass `tx` inside a transaction, to avoid opening a second connection.
        """
        if self._clock:
            return self._clock()
        with nullcontext(tx) if tx else self._open_connection() as connection:
            return float(connection.scalar(text("SELECT extract(epoch FROM clock_timestamp())")))

    def purge_deleted_documents(self) -> None:
        """Remove deleted tokens from SQLite's text index, in short transactions."""
        is_done, is_first_step = not self.is_sqlite, True
        while not is_done:
            with self.begin_write() as tx:
                is_done = text_index.merge_segments(tx, is_first_step=is_first_step)
            is_first_step = False

    def purge_deleted_rows(self) -> bool:
        """Remove deleted rows from SQLite's database file and write-ahead log.

        Return False if an open read transaction prevented that. Does nothing on PostgreSQL.
        """
        if not self.is_sqlite:
            return True
        self.purge_deleted_documents()
        with self._write_lock, self._open_connection() as connection:
            # secure_delete misses the stale copies of rows that moved between pages.
            connection.exec_driver_sql("VACUUM")
            connection.exec_driver_sql(f"PRAGMA busy_timeout={CHECKPOINT_TIMEOUT_MILLISECONDS}")
            is_blocked = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
            # Keep the connection with the short timeout out of the pool.
            connection.invalidate()
        return not is_blocked

    @contextmanager
    def _open_connection(self) -> Iterator[Connection]:
        """Yield a pooled connection, and convert operational errors to StoreError."""
        try:
            with self.engine.connect() as connection:
                yield connection
        except exc.IntegrityError:
            raise
        except (exc.DBAPIError, exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise StoreError(
                f"The database {self} failed: {cause}. Check MONITOR_DATABASE_URL, and that the "
                "database is running and has free disk space."
            ) from None
