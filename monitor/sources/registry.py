"""Maps each project to its trace source. A new kind of source is registered here."""

from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager

from monitor.config.settings import Settings
from monitor.domain.errors import MonitorError
from monitor.domain.project import Project
from monitor.domain.session import Session
from monitor.sources.base import Source
from monitor.sources.langsmith import urls as langsmith_urls
lazy from monitor.sources.langsmith.client import LangSmithClient
lazy from monitor.sources.langsmith.source import LangSmithSource


def is_otlp_project(settings: Settings, project_name: str) -> bool:
    """Return whether the project's traces are sent to the receiver, rather than polled."""
    return settings.get_project_config(project_name).source == "otlp"


@asynccontextmanager
async def open_sources(
    settings: Settings, project_names: Iterable[str]
) -> AsyncIterator[dict[str, Source]]:
    """Yield the source of each project that is polled, by name. No request is sent.

    A project that receives OTLP has none. Sources of one kind share a client, and therefore its
    connections and rate limits. Raises `MonitorError` if a credential or endpoint is missing or
    malformed.
    """
    polled_names = [name for name in project_names if not is_otlp_project(settings, name)]
    if not polled_names:
        yield {}
        return
    async with open_langsmith(settings) as client:
        yield {
            name: LangSmithSource(client, name, settings.get_project_config(name).thread_key)
            for name in polled_names
        }


def open_langsmith(settings: Settings) -> aclosing[LangSmithClient]:
    """Create a client, for features that are specific to LangSmith. Use it in `async with`."""
    if not settings.langsmith_api_key:
        raise MonitorError(
            "LANGSMITH_API_KEY is not set. Create a key in LangSmith's settings, and set it in the "
            "environment or in .env. To receive OpenTelemetry instead, set MONITOR_SOURCE=otlp."
        )
    api_key = settings.langsmith_api_key.get_secret_value()
    return aclosing(
        LangSmithClient(api_key, settings.langsmith_endpoint, settings.langsmith_workspace_id)
    )


def build_thread_url(project: Project, session: Session) -> str | None:
    """Return the URL of the session's thread in its source's UI, or None if it has none."""
    if not project.url or session.origin == "file":
        return None
    return langsmith_urls.build_thread_url(project.url, session.thread_id)
