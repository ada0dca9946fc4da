"""The console's HTTP server. It has its own threads, so it never blocks the daemon's event loop."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from anyio.to_thread import current_default_thread_limiter

from monitor.config.console_url import build_console_url
from monitor.context import AppContext
from monitor.domain.errors import MonitorError
from monitor.web.app import create_console_app
from monitor.web.binding import validate_bind_address

#: Further requests are queued, which reserves CPU time and database connections for scoring.
MAX_CONCURRENT_REQUESTS = 2
_GRACEFUL_SHUTDOWN_SECONDS = 2
_THREAD_JOIN_TIMEOUT = 5


@contextmanager
def serve_console(app_context: AppContext) -> Iterator[str]:
    """Serve the console from a background thread, and yield its URL.

    Raises `MonitorError` if the configured address is not allowed or cannot be bound.
    """
    settings = app_context.settings
    validate_bind_address(settings)
    config = uvicorn.Config(
        create_console_app(app_context),
        log_config=None,
        # Query strings contain search text, which can be conversation content.
        access_log=False,
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=_GRACEFUL_SHUTDOWN_SECONDS,
    )
    server = uvicorn.Server(config)
    host = settings.web_host.strip("[]")
    with _open_listener(host, settings.web_port) as listener:

        async def run_server() -> None:
            current_default_thread_limiter().total_tokens = MAX_CONCURRENT_REQUESTS
            await server.serve([listener])

        url = build_console_url(host, listener.getsockname()[1])
        thread = threading.Thread(
            target=lambda: asyncio.run(run_server()), name="console", daemon=True
        )
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join(_THREAD_JOIN_TIMEOUT)


def _open_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise MonitorError(
            f"Cannot serve the console on {host}:{port}: {error.strerror}. "
            "Change MONITOR_WEB_PORT or MONITOR_WEB_HOST."
        ) from None
    # Accepted connections inherit TCP_NODELAY. Without it, Nagle's algorithm delays a response's
    # body by 40 ms after its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
