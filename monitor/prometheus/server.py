"""The metrics and health server. It has its own threads, so it responds if the event loop hangs."""

import gzip
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import override
from wsgiref.simple_server import WSGIRequestHandler, make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import disable_created_metrics, generate_latest
from prometheus_client.exposition import (
    CONTENT_TYPE_PLAIN_0_0_4,
    ThreadingWSGIServer,
    gzip_accepted,
)

from monitor.context import AppContext
from monitor.domain.errors import MonitorError, StoreError
from monitor.prometheus.exporter import StoreExporter
from monitor.prometheus.snapshot import list_lagging_projects
from monitor.telemetry import Telemetry

_SHUTDOWN_POLL_INTERVAL = 0.1
_REFRESH_JOIN_TIMEOUT = 1


def create_metrics_app(
    app_context: AppContext, telemetry: Telemetry, exporter: StoreExporter
) -> WSGIApplication:
    """Create the WSGI application that serves /metrics, /healthz and /readyz."""
    disable_created_metrics()  # type: ignore[no-untyped-call]

    def handle_scrape(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        body = generate_latest(telemetry.registry) + exporter.render_exposition().encode()
        headers = [("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)]
        if gzip_accepted(environ.get("HTTP_ACCEPT_ENCODING", "")):
            body = gzip.compress(body, compresslevel=1)
            headers.append(("Content-Encoding", "gzip"))
        start_response("200 OK", headers)
        return [body]

    def list_liveness_failures() -> list[str]:
        """Return only the failures that a restart can fix."""
        return [f"{loop_name} has stalled" for loop_name in telemetry.list_stalled_loops()]

    def list_readiness_failures() -> list[str]:
        try:
            lagging_names = list_lagging_projects(app_context)
        except StoreError:
            return ["the database cannot be read"]
        lag_failures = [f"{name} has not been polled recently" for name in lagging_names]
        return list_liveness_failures() + lag_failures

    probes: dict[str, Callable[[], list[str]]] = {
        "/healthz": list_liveness_failures,
        "/readyz": list_readiness_failures,
    }

    def handle_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        path = environ["PATH_INFO"].rstrip("/")
        if path in ("", "/metrics"):
            return handle_scrape(environ, start_response)
        if path not in probes:
            status, lines = "404 Not Found", ["This port serves /metrics, /healthz and /readyz."]
        elif failures := probes[path]():
            status, lines = "503 Service Unavailable", failures
        else:
            status, lines = "200 OK", ["ok"]
        start_response(status, [("Content-Type", "text/plain; charset=utf-8")])
        return [f"{line}\n".encode() for line in lines]

    return handle_request


class _SilentRequestHandler(WSGIRequestHandler):
    timeout = 30

    @override
    def log_message(self, format: str, *args: object) -> None:
        """Discard the access log, which would have a line for every scrape."""


@contextmanager
def serve_metrics(app_context: AppContext, telemetry: Telemetry) -> Iterator[str]:
    """Serve the metrics application from a background thread, and yield the URL of /metrics.

    Raises `MonitorError` if the configured address cannot be bound.
    """
    host = app_context.settings.metrics_host
    port = app_context.settings.metrics_port
    is_ipv6 = ":" in host

    class MetricsServer(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if is_ipv6 else socket.AF_INET

    exporter = StoreExporter(app_context)
    app = create_metrics_app(app_context, telemetry, exporter)
    try:
        server = make_server(host, port, app, MetricsServer, _SilentRequestHandler)
    except OSError as error:
        raise MonitorError(
            f"Cannot serve metrics on {host}:{port}: {error.strerror}. "
            "Change MONITOR_METRICS_PORT or MONITOR_METRICS_HOST."
        ) from None
    with server:
        threading.Thread(
            target=server.serve_forever, args=(_SHUTDOWN_POLL_INTERVAL,), daemon=True
        ).start()
        stop_requested = threading.Event()
        refresh_thread = threading.Thread(
            target=exporter.refresh_until_stopped, args=(stop_requested,), daemon=True
        )
        refresh_thread.start()
        url_host = f"[{host}]" if is_ipv6 else host
        try:
            yield f"http://{url_host}:{server.server_port}/metrics"
        finally:
            stop_requested.set()
            server.shutdown()
            refresh_thread.join(_REFRESH_JOIN_TIMEOUT)
