"""Processing of an export request: decoding, routing to projects, redaction and commit."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct

from monitor.context import AppContext
from monitor.domain.project import Project
from monitor.receiver.assembler import ReceiverAvailability
from monitor.receiver.compression import decompress_body
from monitor.receiver.metrics import UNKNOWN_SERVICE_HINT, ReceiverMetrics
from monitor.receiver.stager import TRACE_LIMIT_ERROR, SpanStager
from monitor.sources.otlp.decoding import Signal, decode_json_request, decode_protobuf_request
from monitor.sources.otlp.spans import Span, is_genai_span
from monitor.sources.otlp.summaries import SpanSummary

#: A commit gets 503 after this time, which leaves Python's exporter time for a retry.
COMMIT_TIMEOUT = 4.0
_COMMIT_TIMEOUT_PER_SPAN = 0.002
#: What OpenTelemetry's SDKs send if the service has no name.
_DEFAULT_SERVICE_NAME = "unknown_service"


class ExportRequest(Struct, frozen=True, kw_only=True):
    """An export request as it was received."""

    body: bytes
    signal: Signal
    is_json: bool
    #: One of `CONTENT_ENCODINGS`.
    encoding: str = "identity"
    #: Overrides each span's `service.name`, unless it is empty.
    project_name: str = ""


class ExportResult(Struct):
    """The part of a request that was refused. Exporters do not retry it."""

    rejected_count: int = 0
    #: The reason for the first rejection.
    error: str = ""

    def add_rejection(self, span_count: int, error: str) -> None:
        if span_count:
            self.rejected_count += span_count
            self.error = self.error or error


class PreparedExport(Struct, frozen=True):
    """A request whose spans are decoded and redacted, but not committed."""

    summaries_by_project: dict[str, list[SpanSummary]]
    result: ExportResult


class ExportService:
    """Stages the spans of `projects`. It has its own threads, so it never starves the jobs."""

    def __init__(
        self,
        context: AppContext,
        projects: Iterable[Project],
        metrics: ReceiverMetrics,
        availability: ReceiverAvailability,
    ) -> None:
        self.metrics = metrics
        self.availability = availability
        self._stagers = {project.name: SpanStager(context, project) for project in projects}
        configs = map(context.settings.get_project_config, self._stagers)
        self._thread_keys = {config.thread_key for config in configs if config.thread_key}
        # Decoding holds the interpreter lock, so more threads would only use more memory.
        self._decode_executor = ThreadPoolExecutor(1, "otlp-decode")
        self._commit_executor = ThreadPoolExecutor(2, "otlp-commit")
        for name in self._stagers:
            metrics.spans_counter.labels(name)

    def close(self) -> None:
        for executor in (self._decode_executor, self._commit_executor):
            executor.shutdown(wait=False, cancel_futures=True)

    async def prepare_export(self, request: ExportRequest) -> PreparedExport:
        """Decode and redact `request`, without the database.

        Raises `BodyTooLargeError`, or `ValueError` if it is malformed.
        """
        return await _run_in_executor(self._decode_executor, self._summarize_request, request)

    async def commit_export(self, export: PreparedExport) -> ExportResult:
        """Commit the spans. Raises `StoreError` or `TimeoutError`, after which a retry is safe."""
        span_count = sum(map(len, export.summaries_by_project.values()))
        if span_count:
            async with asyncio.timeout(COMMIT_TIMEOUT + span_count * _COMMIT_TIMEOUT_PER_SPAN):
                await _run_in_executor(self._commit_executor, self._stage_summaries, export)
        return export.result

    def _summarize_request(self, request: ExportRequest) -> PreparedExport:
        decode_request = decode_json_request if request.is_json else decode_protobuf_request
        batch = decode_request(
            decompress_body(request.body, request.encoding), request.signal, self._thread_keys
        )
        self.metrics.rejected_spans_counter.labels("invalid").inc(batch.invalid_count)
        if batch.invalid_count and not batch.spans:
            raise ValueError(batch.error)
        result = ExportResult(batch.invalid_count, batch.error)

        spans_by_project: dict[str, list[Span]] = defaultdict(list)
        for span in batch.spans:
            service_name = span.resource_attributes.get("service.name") or _DEFAULT_SERVICE_NAME
            spans_by_project[request.project_name or str(service_name)].append(span)
        summaries_by_project = {}
        for name, spans in spans_by_project.items():
            if name in self._stagers:
                summaries_by_project[name] = self._stagers[name].summarize_spans(spans)
            elif span_count := sum(map(is_genai_span, spans)):
                label = self.metrics.record_unknown_service(name, span_count)
                error = f"the service {label!r} is no configured project. {UNKNOWN_SERVICE_HINT}"
                result.add_rejection(span_count, error)
        return PreparedExport(summaries_by_project, result)

    def _stage_summaries(self, export: PreparedExport) -> None:
        for name, summaries in export.summaries_by_project.items():
            staged_count, rejected_count = self._stagers[name].stage_summaries(summaries)
            self.metrics.spans_counter.labels(name).inc(staged_count)
            self.metrics.rejected_spans_counter.labels("too_large").inc(rejected_count)
            export.result.add_rejection(rejected_count, TRACE_LIMIT_ERROR)


async def _run_in_executor[A, R](
    executor: ThreadPoolExecutor, function: Callable[[A], R], argument: A
) -> R:
    return await asyncio.get_running_loop().run_in_executor(executor, function, argument)
