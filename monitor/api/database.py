"""Opening the database for API calls, which only read it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from monitor.api.logs import redirect_logs
from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.domain.errors import NotFoundError
from monitor.storage.engine import parse_database_url


def is_database_missing(settings: Settings) -> bool:
    """Return whether the database is a SQLite file that does not exist."""
    url = parse_database_url(settings.database_url)
    return url.drivername == "sqlite" and not Path(str(url.database)).exists()


@contextmanager
def open_context(settings: Settings) -> Iterator[AppContext]:
    """Open the database. Raises NotFoundError instead of creating a SQLite file."""
    if is_database_missing(settings):
        raise NotFoundError(
            f"There is no database at {parse_database_url(settings.database_url).database}. Pass "
            "settings=monitor.load_settings(project_directory), or set MONITOR_DATABASE_URL."
        )
    with redirect_logs():
        context = AppContext.from_settings(settings)
    with context:
        yield context
