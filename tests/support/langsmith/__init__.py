"""A fake LangSmith server that reproduces its documented limits and edge cases.

    fake = FakeLangSmith()
    fake.add_turn("support", "thread-1", time.time() - 60, "Hello", "Hi")
    with serve_app(fake.app) as url:
        client = LangSmithClient(fake.api_key, url)

To add routes, write a module of `@register_route` functions and import it here.
"""

from tests.support.langsmith import datasets, feedback, ingest, projects, prompts, query, rules
from tests.support.langsmith.fake import API_KEY, FakeLangSmith
from tests.support.langsmith.server import FakeHTTPError, register_route

__all__ = [
    "API_KEY",
    "FakeHTTPError",
    "FakeLangSmith",
    "datasets",
    "feedback",
    "ingest",
    "projects",
    "prompts",
    "query",
    "register_route",
    "rules",
]
