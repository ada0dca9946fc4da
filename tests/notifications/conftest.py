import pytest

from monitor.notifications import notifier
from tests.notifications.helpers import NotifierHarness
from tests.support.migrated import sqlite_url as sqlite_url
from tests.support.notifications import FakeSlack, FakeWebhookReceiver, serve_receiver


@pytest.fixture(scope="session")
def running_receivers():
    with serve_receiver(FakeSlack()) as slack, serve_receiver(FakeWebhookReceiver()) as webhook:
        yield slack, webhook


@pytest.fixture
def receivers(running_receivers):
    for receiver in running_receivers:
        receiver.reset_state()
    return running_receivers


@pytest.fixture
def database_url(request, sqlite_url):
    """SQLite, unless a test is parametrized indirectly with "postgresql"."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return sqlite_url
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def harness(database_url, receivers, monkeypatch):
    monkeypatch.setattr(notifier, "SLACK_BURST_SIZE", 100)
    harness = NotifierHarness(database_url, *receivers)
    yield harness
    harness.db.close()
