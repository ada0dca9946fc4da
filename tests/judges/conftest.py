from contextlib import AsyncExitStack

import pytest

from monitor.domain.judge import Judge
from monitor.judges.backends.openai.backend import OpenAIBackend
from monitor.judges.loader import load_judge_files
from tests.judges.helpers import API_KEY, DelegatingServer
from tests.support.openai import FakeOpenAI
from tests.support.servers import serve_app


@pytest.fixture(scope="session")
def default_judge():
    return Judge.from_files(load_judge_files(None), "gpt-4.1-mini")


@pytest.fixture(scope="module")
def server():
    """One server per module, because stopping a server takes longer than a test."""
    server = DelegatingServer()
    with serve_app(server) as server.url:
        yield server


@pytest.fixture
def provider(server):
    provider = FakeOpenAI(api_key=API_KEY)
    server.app = provider.app
    return provider


@pytest.fixture
def serve_provider(server, provider):
    """A function that replaces `provider` with another fake, and returns that."""

    def serve_provider(other_provider):
        server.app = other_provider.app
        return other_provider

    return serve_provider


@pytest.fixture
async def create_backend(server, provider):
    """A factory for backends that call `provider`, and are closed after the test."""
    async with AsyncExitStack() as stack:

        def create_backend(model="gpt-4.1-mini", **options):
            defaults = {"api_key": API_KEY, "base_url": f"{server.url}/v1", "concurrency": 4}
            backend = OpenAIBackend(model, **defaults | options)
            stack.push_async_callback(backend.aclose)
            return backend

        yield create_backend
