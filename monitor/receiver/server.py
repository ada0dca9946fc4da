"""The OTLP/HTTP server. It runs on the daemon's event loop, and decodes and commits in threads."""

import asyncio
import io
import logging
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from monitor.config.settings import Settings
from monitor.domain.errors import MonitorError, StoreError
from monitor.receiver.access import (
    STATUS_PATH,
    build_receiver_url,
    get_otlp_token,
    is_authorized,
    validate_receiver_address,
)
from monitor.receiver.compression import CONTENT_ENCODINGS, MAX_BODY_BYTES, BodyTooLargeError
from monitor.receiver.exports import ExportRequest, ExportResult, ExportService
from monitor.receiver.metrics import PROJECT_HEADER

log = structlog.get_logger()

#: The total size of the bodies in memory, above which a request gets 503.
MAX_BUFFERED_BYTES = 2 * MAX_BODY_BYTES
BODY_TIMEOUT = 30
#: Python's exporter discards a batch if the wait exceeds what is left of its 10 seconds.
RETRY_AFTER_SECONDS = 1

_JSON_TYPE = "application/json"
_PROTOBUF_TYPES = ("application/x-protobuf", "application/protobuf")
#: The base paths of OpenTelemetry's exporters, Langfuse's SDK and LangSmith's.
_PATH_PREFIXES = ("", "/api/public/otel", "/otel")
_SIGNALS_BY_PATH = frozendict(
    (f"{prefix}/v1/{signal}", signal)
    for prefix in _PATH_PREFIXES
    for signal in ("traces", "logs", "metrics")
)
#: The `google.rpc.Code` of each HTTP status. The default is INVALID_ARGUMENT.
_RPC_CODES = frozendict({401: 16, 404: 5, 405: 12, 413: 8, 503: 14})
_INVALID_ARGUMENT_CODE = 3
_EXTRA_HEADERS = frozendict(
    {
        401: {"WWW-Authenticate": "Bearer"},
        405: {"Allow": "POST"},
        503: {"Retry-After": str(RETRY_AFTER_SECONDS)},
    }
)
_WARNING_INTERVAL = 60
_SHUTDOWN_TIMEOUT = 2


class _HttpError(Exception):
    """Refuses a request. `log_detail` is logged, and not sent to the client."""

    def __init__(self, status: int, message: str, log_detail: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.log_detail = log_detail


class _RequestHandler:
    def __init__(self, service: ExportService, token: str) -> None:
        self._service = service
        self._token = token
        self._buffered_bytes = 0
        self._last_warning_times: dict[int, float] = {}

    async def handle_request(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            if not is_authorized(request.headers, self._token):
                raise _HttpError(401, "expected MONITOR_OTLP_TOKEN in `Authorization: Bearer`")
            if (request.method, request.path) == ("GET", STATUS_PATH):
                span_counts = self._service.metrics.get_unknown_span_counts()
                return web.json_response({"unknown_services": span_counts})
            status, message = 200, await self._handle_export(request)
        except _HttpError as error:
            status = error.status
            message = Status(
                code=_RPC_CODES.get(status, _INVALID_ARGUMENT_CODE), message=str(error)
            )
            self._log_refusal(status, error.log_detail or str(error))
            if status == 503:
                self._service.availability.failure_count += 1
        self._service.metrics.requests_counter.labels(status).inc()
        if request.content_type in _PROTOBUF_TYPES:
            body, content_type = message.SerializeToString(), request.content_type
        else:
            body, content_type = (
                json_format.MessageToJson(message, indent=None).encode(),
                _JSON_TYPE,
            )
        return web.Response(
            status=status, body=body, content_type=content_type, headers=_EXTRA_HEADERS.get(status)
        )

    async def _handle_export(self, request: web.BaseRequest) -> Message:
        """Return the response to an export request. Raises `_HttpError` to refuse it."""
        signal = _SIGNALS_BY_PATH.get(request.path.rstrip("/"))
        encoding = request.headers.get("Content-Encoding", "").strip().lower() or "identity"
        _validate_request(request, signal, encoding)
        if signal == "metrics":
            # OTEL_EXPORTER_OTLP_ENDPOINT also applies to metrics. They are discarded, and every
            # signal has the same empty response.
            return ExportTraceServiceResponse()
        body = io.BytesIO()
        try:
            await self._read_body(request, body)
            export_request = ExportRequest(
                body=body.getvalue(),
                signal="traces" if signal == "traces" else "logs",
                is_json=request.content_type == _JSON_TYPE,
                encoding=encoding,
                project_name=_get_project_header(request),
            )
            result = await self._export_spans(export_request)
        except BodyTooLargeError as error:
            raise _HttpError(413, str(error)) from None
        finally:
            self._buffered_bytes -= body.tell()
        if result.rejected_count:
            # Python's exporter does not read a partial success.
            self._log_refusal(200, result.error)
        return _build_export_response(export_request, result)

    async def _read_body(self, request: web.BaseRequest, body: io.BytesIO) -> None:
        """Append the request's body to `body`, and add its size to `_buffered_bytes`."""
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise BodyTooLargeError
        try:
            if request.headers.get("Expect", "").lower() == "100-continue":
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                request.writer.output_size = 0
            async with asyncio.timeout(BODY_TIMEOUT):
                async for chunk in request.content.iter_any():
                    body.write(chunk)
                    self._buffered_bytes += len(chunk)
                    if body.tell() > MAX_BODY_BYTES:
                        raise BodyTooLargeError
                    if self._buffered_bytes > MAX_BUFFERED_BYTES:
                        raise _HttpError(503, "too many requests are in progress")
        except TimeoutError:
            raise _HttpError(408, f"the body did not arrive in {BODY_TIMEOUT} seconds") from None
        except ConnectionError, HttpProcessingError, web.RequestPayloadError:
            raise _HttpError(400, "the body is incomplete") from None

    async def _export_spans(self, request: ExportRequest) -> ExportResult:
        try:
            prepared_export = await self._service.prepare_export(request)
        except ValueError as error:
            raise _HttpError(400, str(error)) from None
        # Exporters retry a 503, and discard their batch after a 500.
        try:
            return await self._service.commit_export(prepared_export)
        except StoreError as error:
            raise _HttpError(503, "the database is unavailable", str(error)) from None
        except TimeoutError:
            raise _HttpError(503, "the database did not commit in time") from None
        except Exception:
            log.exception("otlp_commit_crashed")
            raise _HttpError(503, "the spans could not be stored") from None

    def filter_server_log(self, record: logging.LogRecord) -> bool:
        """Log a warning instead of aiohttp's traceback for invalid HTTP, which quotes it."""
        if not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)):
            return True
        self._log_refusal(
            400,
            "a request is not HTTP/1.1. gRPC and TLS are not served: set "
            "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf and an http:// endpoint",
        )
        return False

    def _log_refusal(self, status: int, reason: str) -> None:
        """Log at most one warning for each status in `_WARNING_INTERVAL`."""
        now = time.monotonic()
        if now - self._last_warning_times.get(status, -math.inf) >= _WARNING_INTERVAL:
            self._last_warning_times[status] = now
            log.warning("otlp_refused", status=status, error=reason)


def _validate_request(request: web.BaseRequest, signal: str | None, encoding: str) -> None:
    if signal is None:
        raise _HttpError(404, "unknown path; send OTLP to /v1/traces or /v1/logs")
    if request.method != "POST":
        raise _HttpError(405, "expected POST")
    if request.content_type not in (_JSON_TYPE, *_PROTOBUF_TYPES):
        raise _HttpError(415, f"expected the Content-Type {_PROTOBUF_TYPES[0]} or {_JSON_TYPE}")
    if encoding not in CONTENT_ENCODINGS:
        raise _HttpError(415, f"expected a Content-Encoding in {', '.join(CONTENT_ENCODINGS)}")


def _get_project_header(request: web.BaseRequest) -> str:
    """Return the project that the request names, or "". Invalid UTF-8 is replaced."""
    return request.headers.get(PROJECT_HEADER, "").strip().encode(errors="replace").decode()


def _build_export_response(request: ExportRequest, result: ExportResult) -> Message:
    if request.signal == "traces":
        trace_response = ExportTraceServiceResponse()
        if result.rejected_count:
            trace_response.partial_success.rejected_spans = result.rejected_count
            trace_response.partial_success.error_message = result.error
        return trace_response
    logs_response = ExportLogsServiceResponse()
    if result.rejected_count:
        logs_response.partial_success.rejected_log_records = result.rejected_count
        logs_response.partial_success.error_message = result.error
    return logs_response


@asynccontextmanager
async def serve_receiver(settings: Settings, service: ExportService) -> AsyncIterator[str]:
    """Serve OTLP/HTTP on the running event loop, and yield the endpoint's URL.

    Raises `MonitorError` if the configured address is not allowed or cannot be bound.
    """
    validate_receiver_address(settings)
    handler = _RequestHandler(service, get_otlp_token(settings))
    logger = logging.Logger(__name__)
    logger.parent = logging.getLogger("aiohttp.server")
    logger.addFilter(handler.filter_server_log)
    server = web.Server(
        handler.handle_request, auto_decompress=False, access_log=None, logger=logger
    )
    runner = web.ServerRunner(server, shutdown_timeout=_SHUTDOWN_TIMEOUT)
    await runner.setup()
    host = settings.otlp_host.strip("[]")
    try:
        try:
            await web.TCPSite(runner, host, settings.otlp_port).start()
        except OSError as error:
            raise MonitorError(
                f"Cannot receive OTLP on {host}:{settings.otlp_port}: {error.strerror}. "
                "Change MONITOR_OTLP_PORT or MONITOR_OTLP_HOST."
            ) from None
        yield build_receiver_url(host, runner.addresses[0][1])
    finally:
        await runner.cleanup()
