"""Reloading the judge files while the daemon runs."""

from asyncio import to_thread

import structlog

from monitor.context import AppContext
from monitor.domain.errors import MonitorError, StoreError
from monitor.domain.judge import Judge
from monitor.judges.catalog import JudgeCatalog
from monitor.telemetry import Telemetry

log = structlog.get_logger()


class JudgeReloader:
    """Applies changed judge files. Every replica runs one, because every replica judges."""

    def __init__(self, context: AppContext, judges: JudgeCatalog, telemetry: Telemetry) -> None:
        self._context = context
        self._judges = judges
        self._telemetry = telemetry
        self._last_error_message = ""

    async def reload_judges(self) -> None:
        """Load the files if they changed. If they are invalid, log that once and keep the old."""
        error_message = ""
        try:
            if await to_thread(self._judges.reload_changed_files, self._update_project):
                project_names = self._context.settings.monitored_projects
                versions = {name: self._judges.get_judge(name).version for name in project_names}
                log.info("judges_reloaded", versions=versions)
        except StoreError:
            return  # The project jobs report a database outage, and the next run retries.
        except MonitorError as error:
            error_message = str(error)
            if error_message != self._last_error_message:
                log.error(
                    "judges_refused", error=error_message, effect="the previous judges stay in use"
                )
        self._last_error_message = error_message
        self._telemetry.judge_files_valid_gauge.set(not error_message)

    def _update_project(self, name: str, judge: Judge) -> None:
        self._context.configure_project(name, judge.signals, daemon_judge_version=judge.version)
