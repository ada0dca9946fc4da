"""Connecting projects to sources. A configuration error stops start-up; an outage does not."""

import structlog

from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.domain.errors import MonitorError
from monitor.domain.judge import Judge
from monitor.domain.project import Project
from monitor.sources.base import PermanentSourceError, Source, SourceError

log = structlog.get_logger()


def require_monitored_projects(settings: Settings) -> tuple[str, ...]:
    """Return the names in MONITOR_PROJECTS. Raises `MonitorError` if there are none."""
    if not settings.monitored_projects:
        raise MonitorError(
            "No project is configured. Set MONITOR_PROJECTS to the names of your LangSmith "
            "projects, or with MONITOR_SOURCE=otlp to the service.name of your agents, separated "
            "by commas. To try it without one, run `monitor demo`."
        )
    return settings.monitored_projects


async def check_source(name: str, source: Source) -> str:
    """Check access to the source of project `name`, and return the project's URL there.

    Raises `PermanentSourceError` if it is misconfigured. After an outage, logs it and returns "".
    """
    try:
        await source.check_access()
        return await source.get_project_url()
    except PermanentSourceError:
        raise
    except SourceError as error:
        log.warning("source_unavailable", project=name, error=str(error))
        return ""


async def connect_project(context: AppContext, name: str, source: Source, judge: Judge) -> Project:
    """Call `check_source`, and create or update the project `name`."""
    return context.configure_project(name, judge.signals, await check_source(name, source))
