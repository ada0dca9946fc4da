"""Each release's database opens without data loss, on SQLite and PostgreSQL."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine
from starlette.testclient import TestClient

from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.paths import MIGRATIONS_DIRECTORY
from monitor.storage.migrate import VERSION_TABLE
from monitor.web.app import create_console_app
from tests.releases.outputs import collect_command_outputs

DUMP_PATHS = sorted(Path(__file__).parent.glob("*.sql"))
assert DUMP_PATHS
#: These are not stored: they are computed from the rollups and the current time.
RECOMPUTED_KEYS = {"drops", "detector", "conditions"}
#: SQLite's text index stores no documents, so they are reassembled from its tokens.
CREATE_TOKEN_TABLE_SQL = (
    "CREATE VIRTUAL TABLE temp.tokens USING fts5vocab(main, session_documents, instance)"
)
SELECT_DOCUMENTS_SQL = (
    "SELECT doc AS rowid, group_concat(term, ' ' ORDER BY offset) AS body FROM tokens GROUP BY doc"
)


def copy_to_postgresql(sqlite_url, postgresql_url):
    """Copy a database at its original schema, so that later migrations run on PostgreSQL too."""
    source, target = (
        create_engine(sqlite_url),
        create_engine(postgresql_url.replace("://", "+psycopg://")),
    )
    with source.connect() as source_connection, target.begin() as target_connection:
        config = Config(attributes={"connection": target_connection})
        config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY))
        command.upgrade(
            config, source_connection.exec_driver_sql(f"SELECT * FROM {VERSION_TABLE}").scalar()
        )
        source_metadata, target_metadata = MetaData(), MetaData()
        source_metadata.reflect(source_connection)
        target_metadata.reflect(target_connection)
        for table in target_metadata.sorted_tables:
            target_connection.execute(table.delete())
            if table.name == "session_documents":
                source_connection.exec_driver_sql(CREATE_TOKEN_TABLE_SQL)
                result = source_connection.exec_driver_sql(SELECT_DOCUMENTS_SQL)
            else:
                result = source_connection.execute(source_metadata.tables[table.name].select())
            if rows := result.mappings().all():
                target_connection.execute(table.insert(), rows)
    source.dispose()
    target.dispose()


def assert_compatible(actual, expected, path=""):
    """Assert that `actual` has every value of `expected`. An interval may be wider."""
    if isinstance(expected, dict):
        for key in expected.keys() - RECOMPUTED_KEYS:
            assert_compatible(actual[key], expected[key], f"{path}/{key}")
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_compatible(actual_item, expected_item, path)
    elif actual != expected:
        assert path.endswith(("/low", "/high")), (path, actual, expected)
        assert (actual < expected) == path.endswith("/low"), (path, actual, expected)


@pytest.mark.parametrize("dump", DUMP_PATHS, ids=lambda dump: dump.stem)
def test_released_database_produces_its_recorded_outputs(dump, database_url, sqlite_url):
    with closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"))) as connection:
        connection.executescript(dump.read_text(encoding="utf-8"))
    if database_url != sqlite_url:
        copy_to_postgresql(sqlite_url, database_url)
    expected = json.loads(dump.with_suffix(".json").read_text(encoding="utf-8"))
    assert all(expected.values())
    assert_compatible(collect_command_outputs(database_url, expected), expected)

    with AppContext.from_settings(Settings(database_url=database_url)) as app_context:
        client = TestClient(create_console_app(app_context), base_url="http://localhost")
        parameters = {"project": "support", "since": "all", "q": "menschen"}
        matches = client.get("/api/sessions", params=parameters).json()["sessions"]
    assert [match["thread_id"] for match in matches] == ["handed off"]
