"""Options, setup and exit handling that commands share."""

from enum import StrEnum
from typing import Annotated, NoReturn

import typer
lazy import structlog

lazy from monitor.config.loader import SettingsLoader
lazy from monitor.config.settings import Settings
lazy from monitor.context import AppContext
lazy from monitor.domain.periods import Period, PeriodError, parse_period
lazy from monitor.log_config import configure_logs

ProjectOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Limit the command to this project.")
]
DEFAULT_PERIOD = "7d"
_SINCE_HELP = "The start of the period: a duration ago (24h, 30d), a date, a time, or `all`."
SinceOption = Annotated[str, typer.Option(metavar="TIME", help=_SINCE_HELP)]
#: Its default must be None, which means DEFAULT_PERIOD before the end of the period.
RecentSinceOption = Annotated[
    str | None,
    typer.Option(metavar="TIME", help=_SINCE_HELP, show_default=f"{DEFAULT_PERIOD} before the end"),
]
UntilOption = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="The end of the period, exclusive. By default, now."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Skip the confirmation prompt.")]


def parse_period_options(since: str | None, until: str | None, now: float) -> Period:
    """Return the period of `--since` and `--until`. Raises a usage error if it is invalid."""
    try:
        return parse_period(since, until, now, DEFAULT_PERIOD)
    except PeriodError as error:
        raise typer.BadParameter(str(error), param_hint=f"--{error.parameter}") from None


def load_cli_settings() -> Settings:
    """Load the settings, and configure logging from them."""
    loader = SettingsLoader()
    settings = loader.load_settings(Settings)
    configure_logs(settings.log_level, settings.log_format)
    for warning in loader.describe_ignored_variables(Settings):
        structlog.get_logger().warning("unknown_variable", detail=warning)
    return settings


def open_context() -> AppContext:
    """Load the settings and open the database."""
    return AppContext.from_settings(load_cli_settings())


def exit_with_status(is_success: bool) -> NoReturn:
    """Exit with code 0 if `is_success`, and with code 1 otherwise."""
    raise typer.Exit(0 if is_success else 1)


class ExportFormat(StrEnum):
    """The file format of an export command."""

    JSONL = "jsonl"
    CSV = "csv"
