import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from monitor.domain.errors import MonitorError
from monitor.storage import leader_lease, projects, schema, text_index
from monitor.storage.database import Database
from monitor.storage.migrate import VERSION_TABLE


def test_migrations_produce_the_declared_schema(database_url):
    with closing(Database(database_url)) as db, db.begin_read() as tx:
        options = {
            "version_table": VERSION_TABLE,
            "include_name": lambda name, *_: not str(name).startswith(text_index.documents.name),
        }
        context = MigrationContext.configure(tx, opts=options)
        assert compare_metadata(context, schema.metadata) == []


def test_exception_rolls_back_the_transaction(database_url):
    with closing(Database(database_url)) as db:
        with pytest.raises(ZeroDivisionError), db.begin_write() as tx:
            projects.get_or_create_project(tx, "p")
            raise ZeroDivisionError
        with db.begin_read() as tx:
            assert projects.list_projects(tx) == []


def test_leader_lease_is_exclusive_until_it_expires(database_url):
    with closing(Database(database_url)) as db:
        with db.begin_write() as tx:
            project = projects.get_or_create_project(tx, "p")

        def acquire_lease(holder, now=100):
            with db.begin_write() as tx:
                return leader_lease.acquire_lease(tx, project.id, holder, now, until=now + 30)

        with ThreadPoolExecutor(4) as executor:
            assert sum(executor.map(acquire_lease, "abcd")) == 1
        assert [acquire_lease("e", now) for now in (129, 130, 131)] == [False, True, True]


def test_database_of_a_newer_release_is_rejected(database_url):
    with closing(Database(database_url)) as db, db.begin_write() as tx:
        tx.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(MonitorError, match="newer release"):
        Database(database_url)


def test_new_sqlite_file_has_mode_0600(tmp_path):
    Database(f"sqlite:///{tmp_path}/new/directory/m.db").close()
    assert stat.S_IMODE((tmp_path / "new/directory/m.db").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("monitor.db", "not a database URL"),
        ("mysql://u:hunter2@127.0.0.1/db", "no SQLite file or PostgreSQL"),
        ("postgres://u:hunter2@127.0.0.1:9/db", "connection"),
        ("postgresql://u:x@hunter2@127.0.0.1:9/db", "%40"),
        ("sqlite://data/m.db", "no SQLite file"),
        ("sqlite:///notes.txt", "not a database"),
    ],
)
def test_invalid_url_error_names_the_cause_and_omits_the_password(url, cause, tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database. " * 100)
    with pytest.raises(MonitorError, match=cause) as raised:
        Database(url)
    assert "hunter2" not in str(raised.value)
