"""Parsing of the database URL, and engine configuration for SQLite and PostgreSQL."""

import os
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import URL, Engine, create_engine, event, exc, make_url

from monitor.domain.errors import MonitorError, StoreError
from monitor.domain.json import encode_json

_URL_HINT = "Use sqlite:///path/to/monitor.db or postgresql://user:password@host/name."


def parse_database_url(text: str) -> URL:
    """Parse MONITOR_DATABASE_URL and select the driver.

    Raises MonitorError unless it names a SQLite file or a PostgreSQL database. The message never
    includes the URL, which may contain a password.
    """
    try:
        url = make_url(text.strip())
    except exc.ArgumentError, ValueError:
        raise MonitorError(f"MONITOR_DATABASE_URL is not a database URL. {_URL_HINT}") from None
    backend = url.get_backend_name().lower()
    if "@" in f"{url.host}{url.database}" and backend != "sqlite":
        raise MonitorError("The password in MONITOR_DATABASE_URL contains @. Write it as %40.")
    if backend in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if backend == "sqlite" and not url.host and url.database not in (None, "", ":memory:"):
        path = os.path.expanduser(url.database)  # noqa: PTH111 (pathlib raises on an unknown user)
        return url.set(drivername="sqlite", database=path)
    raise MonitorError(
        f"MONITOR_DATABASE_URL names no SQLite file or PostgreSQL database. {_URL_HINT}"
    )


def create_sqlite_engine(url: URL) -> Engine:
    """Create the engine, and the database file with mode 0600 if it does not exist."""
    path = Path(str(url.database))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch(mode=0o600)
    except OSError as error:
        raise StoreError(f"Cannot create {path}: {error.strerror}. {_URL_HINT}") from None
    engine = _create_engine(url, connect_args={"timeout": 60, "isolation_level": None})

    @event.listens_for(engine, "connect")
    def configure_connection(connection: Any, _: object) -> None:
        # With synchronous=NORMAL a power failure may roll back the last commits. That is safe,
        # because turns and the watermark are committed atomically, so the turns are read again.
        connection.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA foreign_keys=ON;"
            "PRAGMA secure_delete=ON; PRAGMA journal_size_limit=67108864;"
        )

    return engine


def create_postgresql_engine(url: URL) -> Engine:
    """Create an engine that keeps no state on the server between transactions.

    A pooler in transaction mode, such as PgBouncer, may run each transaction on another server
    connection, so there are no prepared statements and no session settings.
    """
    return _create_engine(
        url,
        pool_pre_ping=True,
        connect_args={
            "connect_timeout": 10,
            "keepalives_idle": 30,
            "client_encoding": "utf8",
            "prepare_threshold": None,
        },
    )


def _create_engine(url: URL, **options: Any) -> Engine:
    return create_engine(
        url,
        json_serializer=encode_json,
        json_deserializer=msgspec.json.decode,
        # Parameters contain conversation text, which must not reach a log through an exception.
        hide_parameters=True,
        **options,
    )
