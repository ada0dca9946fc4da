"""The commands `demo`, `run`, `doctor` and `web`."""

from typing import Annotated
lazy import asyncio

import typer

from monitor.cli.options import exit_with_status, load_cli_settings
lazy from monitor.cli.demo import run_demo
lazy from monitor.cli.progress import print_pending_sessions
lazy from monitor.cli.terminal import render_plain_text, stdout_console
lazy from monitor.config.settings import Settings
lazy from monitor.context import AppContext
lazy from monitor.daemon.console import run_standalone_console
lazy from monitor.daemon.doctor import DiagnosticResult, DiagnosticRunner
lazy from monitor.daemon.main import run_daemon
lazy from monitor.web.binding import validate_bind_address

commands = typer.Typer()

_STATUS_STYLES = frozendict(ok="green", note="yellow", failed="red")


@commands.command("demo")
def run_demo_command(
    once: Annotated[bool, typer.Option("--once", help="Judge a small sample and exit.")] = False,
) -> None:
    """Run on a simulated help desk. Needs no account or API key."""
    exit_with_status(asyncio.run(run_demo(load_cli_settings(), run_once=once)))


@commands.command("run")
def run_daemon_command(
    once: Annotated[bool, typer.Option("--once", help="Run each job once and exit.")] = False,
) -> None:
    """Start the daemon. It reads traces, judges sessions, and serves metrics and the console."""
    settings = load_cli_settings()
    result = asyncio.run(
        run_daemon(settings, run_once=once, report_pending_sessions=print_pending_sessions)
    )
    exit_with_status(result.is_successful)


@commands.command("doctor")
def run_doctor_command() -> None:
    """Check the settings, database, source and judge. It makes one paid call, on a real thread."""
    exit_with_status(asyncio.run(_print_diagnostics(load_cli_settings())))


@commands.command("web")
def run_web_command() -> None:
    """Serve the console without polling or judging."""
    settings = load_cli_settings()
    validate_bind_address(settings)
    with AppContext.from_settings(settings) as context:

        def print_url(url: str) -> None:
            stdout_console.print(f"Console: {url}\nDatabase: {context.db}. Press Ctrl-C to stop.")

        asyncio.run(run_standalone_console(context, on_listening=print_url))


async def _print_diagnostics(settings: Settings) -> bool:
    """Print each result as it arrives. Return True if no check failed."""
    _print_diagnostic(DiagnosticResult("settings", "ok", "valid"))
    is_successful = True
    async for result in DiagnosticRunner(settings).run_diagnostics():
        _print_diagnostic(result)
        is_successful &= result.status != "failed"
    return is_successful


def _print_diagnostic(result: DiagnosticResult) -> None:
    stdout_console.print(
        render_plain_text(f"{result.status:6}", _STATUS_STYLES[result.status]),
        render_plain_text(f"{result.component}: {result.detail}"),
    )
