import pytest

from tests.receiver.helpers import open_receiver_harness
from tests.support.migrated import sqlite_url as sqlite_url


@pytest.fixture
async def receiver(sqlite_url):
    """A ReceiverHarness on SQLite."""
    async with open_receiver_harness(sqlite_url) as harness:
        yield harness


@pytest.fixture
async def receiver_on_each_database(database_url):
    async with open_receiver_harness(database_url) as harness:
        yield harness
