"""Builders of OTLP requests, and a receiver with a clock that the test controls."""

import base64
import hashlib
import json
import math
from contextlib import AsyncExitStack, asynccontextmanager, closing
from types import SimpleNamespace

import aiohttp
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from sqlalchemy import select

from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.daemon.main import start_otlp_receiver
from monitor.daemon.projects import ProjectRuntime, connect_monitored_projects
from monitor.daemon.scheduler import Daemon
from monitor.judges.startup import open_judges
from monitor.receiver.stager import decode_summaries
from monitor.scoring.closing import close_idle_sessions
from monitor.sessions import records
from monitor.storage import schema
from monitor.storage.database import Database
from monitor.telemetry import Telemetry
from tests.support.pipeline import PROJECT, START_TIME

PROTOBUF_TYPE = "application/x-protobuf"


def build_id(name, byte_count):
    return hashlib.sha256(name.encode()).hexdigest()[: 2 * byte_count]


def build_attributes(values):
    return [
        {
            "key": key,
            "value": {"stringValue": value if isinstance(value, str) else json.dumps(value)},
        }
        for key, value in values.items()
        if value is not None
    ]


def build_span(trace_name, name, started_at, attributes, *, parent="", duration=1):
    """Return a span in OTLP JSON. Its ids derive from `trace_name` and `name`."""
    return {
        "traceId": build_id(trace_name, 16),
        "spanId": build_id(trace_name + name, 8),
        "parentSpanId": parent and build_id(trace_name + parent, 8),
        "name": name,
        "startTimeUnixNano": str(round(started_at * 1e9)),
        "endTimeUnixNano": str(round((started_at + duration) * 1e9)),
        "attributes": build_attributes(attributes),
    }


def build_messages(role, text):
    return [{"role": role, "parts": [{"type": "text", "content": text}]}]


def build_turn_spans(
    thread_id, started_at, user="It is broken.", agent="Try again now.", *, tools=None
):
    """Return the spans of a turn in export order. Only the last, the root, has `thread_id`.

    `tools` maps the name of each tool that ran to its arguments.
    """
    trace_name = f"{thread_id} {started_at}"
    tool_spans = [
        build_span(
            trace_name,
            f"execute_tool {name}",
            started_at + 0.5,
            {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": name,
                "gen_ai.tool.call.arguments": arguments,
                "gen_ai.tool.call.result": "Done.",
            },
            parent="invoke_agent",
        )
        for name, arguments in (tools or {}).items()
    ]
    chat_attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": build_messages("user", user),
        "gen_ai.output.messages": build_messages("assistant", agent),
    }
    root_attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": thread_id}
    return [
        *tool_spans,
        build_span(trace_name, "chat", started_at + 2, chat_attributes, parent="invoke_agent"),
        build_span(trace_name, "invoke_agent", started_at, root_attributes, duration=4),
    ]


def build_request(items, service=PROJECT, signal="traces", **resource_attributes):
    """Return an OTLP JSON request of spans, or of log records if `signal` is "logs"."""
    resource = {"attributes": build_attributes({"service.name": service, **resource_attributes})}
    if signal == "logs":
        return {"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": items}]}]}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": items}]}]}


def encode_protobuf(request):
    """Convert an OTLP JSON `request` to protobuf, whose own JSON form has base64 ids."""

    def convert_ids(fields):
        for key in fields.keys() & {"traceId", "spanId", "parentSpanId"}:
            fields[key] = base64.urlsafe_b64encode(bytes.fromhex(fields[key])).decode()
        return fields

    message = (
        ExportLogsServiceRequest() if "resourceLogs" in request else ExportTraceServiceRequest()
    )
    document = json.loads(json.dumps(request), object_hook=convert_ids)
    return ParseDict(document, message).SerializeToString()


class ReceiverHarness:
    """The real server and assembler of one process. Sessions are closed but not judged."""

    def __init__(self, database_url):
        self.now = START_TIME
        self.db = Database(database_url, clock=lambda: self.now)
        self._stack = AsyncExitStack()
        self._setting_values = {
            "database_url": database_url,
            "projects": PROJECT,
            "source": "otlp",
            "otlp_port": 0,
            "sample_rate": 0,
        }

    async def restart(self, **setting_values):
        await self.stop()
        self._setting_values |= setting_values
        self.settings = Settings(**self._setting_values)
        self.context = AppContext(self.settings, self.db)
        self.telemetry = Telemetry()
        names = self.settings.monitored_projects
        enter_context = self._stack.enter_async_context
        self._judges = await enter_context(open_judges(self.settings, names))
        self._projects = await connect_monitored_projects(self.context, self._judges, names, {})
        urls = await enter_context(
            start_otlp_receiver(self.context, self._projects, self.telemetry)
        )
        self.url = urls["otlp"]
        self._client = await enter_context(aiohttp.ClientSession(self.url))
        self._runtime = ProjectRuntime(self.context, self._projects[0], self.telemetry)

    async def stop(self):
        await self._stack.aclose()

    async def post(self, body, path="/v1/traces", headers=None):
        """Send `body`, which is a JSON document or bytes of protobuf, and return the response."""
        is_json = isinstance(body, dict)
        headers = {"Content-Type": "application/json" if is_json else PROTOBUF_TYPE} | (
            headers or {}
        )
        data = json.dumps(body).encode() if is_json else body
        async with self._client.post(path, data=data, headers=headers) as response:
            content = await response.read()
        return SimpleNamespace(status=response.status, headers=response.headers, body=content)

    async def send_spans(self, spans):
        response = await self.post(build_request(spans))
        assert (response.status, response.body) == (200, b"{}")

    async def run_polls(self, duration_seconds=0):
        """Run the poll job now, and after each poll interval within `duration_seconds`."""
        for index in range(int(duration_seconds // self.settings.poll_interval) + 1):
            self.now += self.settings.poll_interval if index else 0
            await self._runtime.poller.poll_source()
            project = self.project
            close_idle_sessions(self.context, project, "live", project.read_until)

    async def run_once(self):
        """Do as `monitor run --once` does."""
        assert await Daemon(self.context, self._judges, self._projects, Telemetry()).run_once()

    @property
    def project(self):
        return self.context.list_projects(PROJECT)[0]

    def list_records(self, project=PROJECT):
        (stored_project,) = self.context.list_projects(project)
        return list(records.iter_project_records(self.context, stored_project, -math.inf))

    def get_transcripts(self, project=PROJECT):
        """Return the texts of each closed session, by thread id."""
        return {
            record.session.thread_id: [message.text for message in record.messages if message.text]
            for record in self.list_records(project)
            if record.session.state != "open"
        }

    def list_staged_summaries(self):
        """Return every staged span, oldest first."""
        with self.db.begin_read() as tx:
            summaries = decode_summaries(tx.execute(select(schema.staged_spans)))
        return sorted(summaries, key=lambda summary: summary.started_at)

    def get_metric(self, name, **labels):
        return self.telemetry.registry.get_sample_value(f"monitor_otlp_{name}_total", labels)

    def dump_tables(self, *names):
        """Return the rows of the tables `names`, or of every table, as text."""
        tables = [schema.metadata.tables[name] for name in names or schema.metadata.tables]
        with self.db.begin_read() as tx:
            return "".join(
                repr(tuple(row)) for table in tables for row in tx.execute(select(table))
            )


@asynccontextmanager
async def open_receiver_harness(database_url):
    harness = ReceiverHarness(database_url)
    with closing(harness.db):
        try:
            await harness.restart()
            yield harness
        finally:
            await harness.stop()
