"""What `monitor doctor` reads about the receiver and about staged spans."""

import socket

import aiohttp
import msgspec
from msgspec import Struct

from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.domain.conversation import Trace
from monitor.domain.errors import MonitorError
from monitor.receiver.access import (
    STATUS_PATH,
    build_receiver_url,
    get_otlp_token,
    validate_receiver_address,
)
from monitor.receiver.stager import decode_summaries
from monitor.sources.otlp.diagnosis import SpanDiagnosis, SpanProblem
from monitor.sources.otlp.traces import build_traces
from monitor.storage import projects, staging

MAX_INSPECTED_TRACES = 200
_MAX_INSPECTED_BYTES = 32 * 2**20
_STATUS_TIMEOUT = 5


class ReceiverStatus(Struct, frozen=True):
    """The response of a running receiver at `STATUS_PATH`."""

    #: The number of discarded spans by service name.
    unknown_services: dict[str, int]


class StagedSample(Struct, frozen=True):
    """The latest staged traces of a project, and what is wrong with their spans."""

    staged_count: int = 0
    traces: list[Trace] = []
    problems: list[SpanProblem] = []
    #: The number of seconds for which a trace stays staged.
    staging_seconds: float = 0


async def fetch_receiver_status(settings: Settings) -> ReceiverStatus | None:
    """Return the status of the receiver on this machine, or None if its port is free.

    Raises `MonitorError` if the address is not allowed, or another program uses it.
    """
    validate_receiver_address(settings)
    host, port = settings.otlp_host.strip("[]"), settings.otlp_port
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        bind_error = error.strerror
    else:
        return None
    try:
        async with aiohttp.request(
            "GET",
            build_receiver_url(host, port) + STATUS_PATH,
            headers={"Authorization": f"Bearer {get_otlp_token(settings)}"},
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(_STATUS_TIMEOUT),
        ) as response:
            if response.status == 401:
                raise MonitorError(
                    f"The receiver on {host}:{port} refuses this MONITOR_OTLP_TOKEN. Restart "
                    "`monitor run` with the same settings."
                )
            return msgspec.json.decode(await response.read(), type=ReceiverStatus)
    except aiohttp.ClientError, TimeoutError, ValueError:
        raise MonitorError(
            f"Cannot receive OTLP on {host}:{port}: {bind_error}. "
            "Change MONITOR_OTLP_PORT or MONITOR_OTLP_HOST."
        ) from None


def load_staged_sample(context: AppContext, project_name: str) -> StagedSample:
    """Build and diagnose the project's latest staged traces. Nothing is written."""
    config = context.settings.get_project_config(project_name)
    diagnosis = SpanDiagnosis()
    traces: list[Trace] = []
    staged_count = total_bytes = 0
    with context.db.begin_read() as tx:
        project_ids = [item.id for item in projects.list_projects(tx) if item.name == project_name]
        for project_id in project_ids:
            for staged in staging.list_latest_traces(tx, project_id, MAX_INSPECTED_TRACES):
                if staged.is_erased or total_bytes > _MAX_INSPECTED_BYTES:
                    continue
                spans = staging.load_spans(tx, project_id, [staged.id])[staged.id]
                summaries = decode_summaries(spans)
                built_traces = [
                    trace
                    for trace in build_traces(summaries)
                    if not config.should_ignore_run(trace.name)
                ]
                diagnosis.add_trace(summaries, built_traces)
                traces += built_traces
                staged_count += 1
                total_bytes += staged.size_bytes
    problems = [
        problem
        for problem in diagnosis.list_problems()
        if not (problem.kind == "no_thread_id" and config.unthreaded == "one_turn")
    ]
    return StagedSample(staged_count, traces, problems, staging.get_staging_seconds(config))
