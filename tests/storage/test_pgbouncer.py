"""PostgreSQL behind the real PgBouncer in transaction mode."""

from contextlib import closing

import psycopg
import pytest

from monitor.domain.durations import HOUR
from monitor.storage.database import Database

SHOW_TIMEOUT = "SHOW idle_in_transaction_session_timeout"


@pytest.fixture
def database_url(postgres):
    """All clients share one server connection, so any state that one leaves reaches the others."""
    with postgres.start_pgbouncer(pool_size=1) as url:
        yield url


async def test_pipeline_runs_and_leaves_no_prepared_statement(pipeline, database_url):
    for round_index in range(3):
        for index in range(10):
            pipeline.add_turn(f"{round_index}-{index}", HOUR)
        assert await pipeline.run_once(advance_seconds=1)
    assert pipeline.list_session_states() == ["judged"] * 30
    assert pipeline.build_report().summary.metrics["resolution"].value == 1
    with psycopg.connect(database_url) as other_client:
        assert not other_client.execute("SELECT name FROM pg_prepared_statements").fetchall()


def test_idle_timeout_applies_to_write_transactions_and_to_no_other_client(database_url):
    with closing(Database(database_url, lease_seconds=7)) as db:
        with db.begin_write() as tx:
            assert tx.exec_driver_sql(SHOW_TIMEOUT).scalar() == "7s"
        with psycopg.connect(database_url) as other_client:
            assert other_client.execute(SHOW_TIMEOUT).fetchone() == ("0",)
