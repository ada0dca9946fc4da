"""`monitor demo`: runs the daemon on simulated traffic, and displays its rates."""

import asyncio
from asyncio import to_thread
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.live import Live

from monitor.cli.progress import print_pending_sessions
from monitor.cli.render.demo import format_status_line, render_demo_findings, render_demo_status
from monitor.cli.terminal import render_plain_text, stdout_console
from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.daemon.main import run_daemon_once, start_http_servers
from monitor.daemon.scheduler import Daemon
from monitor.demo.setup import backfill_demo_history, build_demo_settings
from monitor.demo.status import DemoStatus, load_demo_status
from monitor.domain.errors import MonitorError
from monitor.formatting import format_usd
from monitor.judges.catalog import JudgeCatalog, open_backend
from monitor.judges.startup import prepare_backend
from monitor.log_config import configure_logs
from monitor.shutdown import handle_shutdown_signals
from monitor.telemetry import Telemetry
from monitor.web.binding import validate_bind_address

#: Each refresh takes CPU time from the embedded judge.
_REFRESH_INTERVAL = 2
#: Applies if stdout is not a terminal and cannot be redrawn, as in a container's log.
_PRINT_INTERVAL = 15


async def run_demo(user_settings: Settings, *, run_once: bool) -> bool:
    """Run the demo in a temporary database. Return False if a single run was incomplete."""
    configure_logs("warning", user_settings.log_format)
    if not run_once:
        validate_bind_address(user_settings)
    async with AsyncExitStack() as stack:
        data_directory = Path(stack.enter_context(TemporaryDirectory(prefix="monitor-demo-")))
        settings = build_demo_settings(user_settings, data_directory)
        context = stack.enter_context(AppContext.from_settings(settings))
        telemetry = Telemetry()

        # Until the daemon exists, a signal cancels this task, and the demo exits normally.
        main_task = asyncio.current_task()
        assert main_task is not None
        stack.enter_context(suppress(asyncio.CancelledError))
        stack.enter_context(handle_shutdown_signals(main_task.cancel))

        stdout_console.print(
            "Two weeks of a simulated IT, HR and legal help desk, in a temporary database."
        )
        demo_project = await backfill_demo_history(context)
        if not run_once:
            urls = stack.enter_context(start_http_servers(context, telemetry))
            for name, url in urls.items():
                stdout_console.print(f"{name.capitalize()}: {url}")
            stdout_console.print("Press Ctrl-C to stop.")
        # With `soft_wrap`, the live display would crop long lines instead of wrapping them.
        stack.callback(setattr, stdout_console, "soft_wrap", stdout_console.soft_wrap)
        stdout_console.soft_wrap = False
        await stack.enter_async_context(_display_rates(context, demo_project.project.name))

        judges = await _open_demo_judges(settings, stack)
        daemon = Daemon(context, judges, [demo_project], telemetry)
        with handle_shutdown_signals(daemon.request_shutdown):
            if run_once:
                result = await run_daemon_once(daemon, print_pending_sessions)
                return result.is_successful
            await daemon.run_until_stopped()
    return True


async def _open_demo_judges(settings: Settings, stack: AsyncExitStack) -> JudgeCatalog:
    """Open the judge backend on `stack`. If that fails, print why and continue without one."""
    try:
        backend = await stack.enter_async_context(aclosing(open_backend(settings)))
        if settings.is_local_judge:
            stdout_console.print(
                f"Judging a sample on this computer, with {backend.model}. The traffic repeats "
                "a few conversations, and identical ones share a call, so judging speeds up."
            )
        else:
            stdout_console.print(
                f"Judging a sample with {backend.model} on your API key, for at most "
                f"{format_usd(settings.daily_budget_usd)} and "
                f"{settings.daily_budget_tokens:,} tokens a day."
            )
        await prepare_backend(backend, on_status=stdout_console.print)
    except MonitorError as error:
        stdout_console.print(
            render_plain_text(f"No judge, so only containment is shown. {error}", "yellow")
        )
        return JudgeCatalog(settings, None)
    return JudgeCatalog(settings, backend)


@asynccontextmanager
async def _display_rates(context: AppContext, project_name: str) -> AsyncIterator[None]:
    """Show the rates immediately, refresh them during the block, and leave the final ones.

    Output that cannot be redrawn, such as a container's log, gets the changes appended instead.
    """

    async def refresh_display(live_display: Live) -> None:
        while True:
            await asyncio.sleep(_REFRESH_INTERVAL)
            status = await to_thread(load_demo_status, context, project_name)
            live_display.update(render_demo_status(status), refresh=True)

    async def print_changes(previous: DemoStatus) -> None:
        while True:
            await asyncio.sleep(_PRINT_INTERVAL)
            status = await to_thread(load_demo_status, context, project_name)
            if (line := format_status_line(status)) != format_status_line(previous):
                stdout_console.print(render_plain_text(line))
            if status.finding_keys != previous.finding_keys:
                stdout_console.print(render_demo_findings(status))
            previous = status

    initial_status = load_demo_status(context, project_name)
    initial_rates = render_demo_status(initial_status)
    if not stdout_console.is_terminal:
        stdout_console.print(initial_rates, soft_wrap=False)
    with Live(initial_rates, console=stdout_console, auto_refresh=False) as live_display:
        refresh_task = asyncio.create_task(
            refresh_display(live_display)
            if stdout_console.is_terminal
            else print_changes(initial_status)
        )
        try:
            yield
        finally:
            refresh_task.cancel()
            live_display.update(render_demo_status(load_demo_status(context, project_name)))
    if not stdout_console.is_terminal:
        stdout_console.line()  # `Live` ends its last line only on a terminal.
