"""Opening sources, and building links to their threads."""

from types import SimpleNamespace

import pytest

from monitor.config.settings import Settings
from monitor.domain.errors import MonitorError
from monitor.domain.project import Project
from monitor.sources.base import MAX_REREAD_SECONDS
from monitor.sources.registry import build_thread_url, open_sources


async def test_each_project_gets_a_source_within_the_reread_limit(monkeypatch):
    monkeypatch.setenv("LANGSMITH_API_KEY", "key")
    async with open_sources(Settings(), ["support", "sales"]) as sources:
        assert list(sources) == ["support", "sales"]
        for source in sources.values():
            assert source.max_lateness + source.overlap <= MAX_REREAD_SECONDS


async def test_missing_api_key_error_names_the_variable():
    with pytest.raises(MonitorError, match="LANGSMITH_API_KEY is not set"):
        async with open_sources(Settings(), ["support"]):
            pass


@pytest.mark.parametrize(
    ("project_url", "origin", "expected_url"),
    [
        ("/p/1", "live", "/p/1?runview=threads&peekedConversationId=t"),
        ("/p/1", "file", None),
        ("", "live", None),
    ],
)
def test_thread_url_exists_only_for_sessions_from_a_source(project_url, origin, expected_url):
    session = SimpleNamespace(thread_id="t", origin=origin)
    assert build_thread_url(Project(1, "support", url=project_url), session) == expected_url
