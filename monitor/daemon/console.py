"""`monitor web`: the console without polling or judging."""

import asyncio
from collections.abc import Callable

from monitor.context import AppContext
from monitor.drops.tracker import get_current_drop_state
from monitor.shutdown import allow_keyboard_interrupt, handle_shutdown_signals
from monitor.web.server import serve_console


async def run_standalone_console(context: AppContext, on_listening: Callable[[str], None]) -> None:
    """Serve the console until SIGINT or SIGTERM. `on_listening` receives its URL."""
    # No daemon keeps the drop cache current, so fill it here rather than in the first request.
    with allow_keyboard_interrupt():
        for project in context.list_projects():
            get_current_drop_state(context, project)
    shutdown_requested = asyncio.Event()
    with handle_shutdown_signals(shutdown_requested.set), serve_console(context) as url:
        on_listening(url)
        await shutdown_requested.wait()
