"""Opening and checking the judge backend."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import aclosing, asynccontextmanager

import structlog

from monitor.config.settings import Settings
from monitor.domain.verdict import ProviderConfigurationError, ProviderError
from monitor.judges.backends.base import Backend
from monitor.judges.catalog import JudgeCatalog, open_backend

log = structlog.get_logger()


@asynccontextmanager
async def open_judges(settings: Settings, projects: Iterable[str]) -> AsyncIterator[JudgeCatalog]:
    """Yield the judge catalog. It has no backend if judging is disabled for all of `projects`.

    Raises ProviderConfigurationError if no call can succeed. A transient error is only logged.
    """
    if not any(settings.get_project_config(project).is_judging_enabled for project in projects):
        yield JudgeCatalog(settings, None)
        return
    async with aclosing(open_backend(settings)) as backend:
        judges = JudgeCatalog(settings, backend)
        try:
            await prepare_backend(
                backend, on_status=lambda notice: log.info("judge_download", note=notice)
            )
        except ProviderConfigurationError:
            raise
        except ProviderError as error:
            log.warning("judge_unavailable", kind=error.kind, error=str(error))
        yield judges


async def prepare_backend(backend: Backend, on_status: Callable[[str], object]) -> None:
    """Check that `backend` is usable. If it must download a model, call `on_status` first."""
    if notice := backend.get_download_notice():
        on_status(notice)
    await backend.check_readiness()
