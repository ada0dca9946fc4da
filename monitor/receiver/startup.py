"""Wiring of the receiver."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing

from monitor.context import AppContext
from monitor.domain.project import Project
from monitor.receiver.assembler import ReceiverAvailability
from monitor.receiver.exports import ExportService
from monitor.receiver.metrics import ReceiverMetrics
from monitor.receiver.server import serve_receiver
from monitor.telemetry import Telemetry


@asynccontextmanager
async def start_receiver(
    context: AppContext,
    projects: Iterable[Project],
    telemetry: Telemetry,
    availability: ReceiverAvailability,
) -> AsyncIterator[str]:
    """Receive the spans of `projects`, and yield the endpoint's URL."""
    metrics = ReceiverMetrics(telemetry.registry)
    with closing(ExportService(context, projects, metrics, availability)) as service:
        async with serve_receiver(context.settings, service) as url:
            yield url
