import pytest

from tests.topics.helpers import TopicHarness


@pytest.fixture
def create_harness(sqlite_url):
    harnesses = []

    def create(database_url=sqlite_url, **setting_values):
        harnesses.append(TopicHarness(database_url, **setting_values))
        return harnesses[-1]

    yield create
    for harness in harnesses:
        harness.db.close()


@pytest.fixture
def harness(create_harness):
    return create_harness()
