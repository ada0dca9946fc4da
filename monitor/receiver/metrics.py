"""The receiver's counters, and its record of the services that are no project."""

import threading

import structlog
from prometheus_client import CollectorRegistry, Counter

log = structlog.get_logger()

#: Senders choose these names, so their number and length are limited. The rest count as "other".
MAX_UNKNOWN_SERVICES = 20
MAX_SERVICE_NAME_LENGTH = 100

PROJECT_HEADER = "X-Monitor-Project"
UNKNOWN_SERVICE_HINT = (
    "Add the name to MONITOR_PROJECTS with source otlp, or set the sender's OTEL_SERVICE_NAME or "
    f"its {PROJECT_HEADER} header to the name of a project."
)


class ReceiverMetrics:
    """The counters of one process. Callable from any thread."""

    def __init__(self, registry: CollectorRegistry) -> None:
        def create_counter(name: str, help_text: str, label_name: str) -> Counter:
            return Counter(f"monitor_otlp_{name}", help_text, [label_name], registry=registry)

        self.requests_counter = create_counter("requests", "OTLP requests, by status.", "code")
        self.spans_counter = create_counter(
            "spans", "New GenAI spans and log events staged.", "project"
        )
        self.rejected_spans_counter = create_counter(
            "rejected_spans", "Spans refused as invalid, or as part of too large a trace.", "reason"
        )
        self._unknown_spans_counter = create_counter(
            "unknown_service_spans", "GenAI spans of a service that is no project.", "service"
        )
        # Initialize these series to zero, so that rate() includes their first increment.
        for status in (200, 400, 401, 413, 415, 503):
            self.requests_counter.labels(status)
        for reason in ("invalid", "too_large"):
            self.rejected_spans_counter.labels(reason)
        self._unknown_span_counts: dict[str, int] = {}
        self._lock = threading.Lock()

    def record_unknown_service(self, name: str, span_count: int) -> str:
        """Count the spans of the service `name`, and return the name under which they count."""
        name = name[:MAX_SERVICE_NAME_LENGTH]
        with self._lock:
            counts = self._unknown_span_counts
            if name not in counts and len(counts) >= MAX_UNKNOWN_SERVICES:
                name = "other"
            if name not in counts:
                log.warning("unknown_service", service=name, fix=UNKNOWN_SERVICE_HINT)
            counts[name] = counts.get(name, 0) + span_count
        self._unknown_spans_counter.labels(name).inc(span_count)
        return name

    def get_unknown_span_counts(self) -> dict[str, int]:
        """Return the number of discarded spans by service name."""
        with self._lock:
            return dict(self._unknown_span_counts)
