"""Fixtures for all tests: an isolated environment, databases and fake servers."""

import gc
import os

import pytest
from hypothesis import settings

from tests.support.in_process import skip_certificate_loading
from tests.support.langsmith import FakeLangSmith
from tests.support.openai import FakeOpenAI
from tests.support.pipeline import PROJECT, PipelineHarness
from tests.support.postgres import start_postgres
from tests.support.servers import serve_app

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

UNREACHABLE_URL = "http://127.0.0.1:9"

# Tests start `monitor` many times, and compiling bytecode would take a third of each start.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
gc.set_threshold(20_000)  # Fewer collections, as in the command's entry point.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the PostgreSQL variant of each pipeline test `long`, to keep the default run short."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if "pipeline" in item.fixturenames and parameters.get("database_url") == "postgresql":
            item.add_marker("long")


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path):
    """Hide the developer's settings and files, and replace the default API endpoints."""
    for name in list(os.environ):
        if name.startswith(("MONITOR_", "LANGSMITH_", "LANGCHAIN_", "OPENAI_", "AZURE_OPENAI_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("LANGSMITH_ENDPOINT", UNREACHABLE_URL)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{UNREACHABLE_URL}/v1")
    monkeypatch.setenv("MONITOR_EMBEDDING_MODEL", "none")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def postgres():
    with start_postgres() as server:
        yield server


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'monitor.db'}"


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, sqlite_url):
    """The URL of an empty SQLite or PostgreSQL database."""
    if request.param == "sqlite":
        return sqlite_url
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def fake_servers(isolated_environment, monkeypatch):
    """Running fake LangSmith and OpenAI servers, with their URLs and keys in the environment."""
    skip_certificate_loading(monkeypatch)
    langsmith, openai = FakeLangSmith(rate_limited=False), FakeOpenAI()
    langsmith.add_project(PROJECT)
    with serve_app(langsmith.app) as langsmith.url, serve_app(openai.app) as openai.url:
        monkeypatch.setenv("LANGSMITH_ENDPOINT", langsmith.url)
        monkeypatch.setenv("LANGSMITH_API_KEY", langsmith.api_key)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{openai.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "sk-stand-in")
        yield langsmith, openai


@pytest.fixture
def pipeline(database_url, fake_servers):
    """A PipelineHarness on SQLite or PostgreSQL."""
    harness = PipelineHarness(database_url, *fake_servers)
    yield harness
    harness.db.close()
