from types import SimpleNamespace

import pytest

from monitor.sources.langsmith import errors
from monitor.sources.langsmith.client import LangSmithClient
from monitor.sources.langsmith.source import LangSmithSource
from tests.support.langsmith import FakeLangSmith
from tests.support.servers import serve_app


@pytest.fixture(scope="module")
def server():
    """An HTTP server with a replaceable `app`. Stopping a server takes longer than most tests."""
    server = SimpleNamespace(app=None, url=None)

    async def dispatch_request(scope, receive, send):
        await server.app(scope, receive, send)

    with serve_app(dispatch_request) as server.url:
        yield server


@pytest.fixture
def fake_langsmith(server):
    fake = FakeLangSmith(rate_limited=False)
    fake.add_project("support")
    server.app = fake.app
    return fake


@pytest.fixture
def url(server, fake_langsmith):
    return server.url


@pytest.fixture
async def client_factory(fake_langsmith, url):
    clients = []

    def create_client(**options):
        defaults = {
            "api_key": fake_langsmith.api_key,
            "endpoint": url,
            "queries_per_second": 10_000,
            "timeout": 8,
        }
        client = LangSmithClient(**(defaults | options))
        clients.append(client)
        return client

    yield create_client
    for client in clients:
        await client.aclose()


@pytest.fixture
def retries_disabled(monkeypatch):
    """Make the backoff exceed the timeout. A short timeout would be flaky on a busy machine."""
    monkeypatch.setattr(errors, "build_backoff_strategy", lambda timeout: lambda _state: timeout)


@pytest.fixture
def client(client_factory):
    return client_factory()


@pytest.fixture
def source(client):
    return LangSmithSource(client, "support")
