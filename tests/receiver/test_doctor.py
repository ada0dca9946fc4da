"""`monitor doctor` for a project that receives OTLP."""

import socket

from monitor.daemon.doctor import DiagnosticRunner
from tests.receiver.helpers import build_messages, build_request, build_span, build_turn_spans
from tests.support.pipeline import START_TIME
from tests.support.servers import find_free_port


async def run_doctor(receiver, port=None):
    """Return the output as one string for each status."""
    port = port or int(receiver.url.rpartition(":")[2])
    settings = receiver.settings.model_copy(update={"otlp_port": port})
    output = {"ok": "", "note": "", "failed": ""}
    async for result in DiagnosticRunner(settings).run_diagnostics():
        output[result.status] += f"{result.detail}\n"
    return output


async def test_new_project_gets_the_variables_to_set_and_needs_no_langsmith_key(receiver):
    port = find_free_port()
    output = await run_doctor(receiver, port)
    assert f"OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:{port}" in output["note"]
    assert "will listen" in output["ok"] and not output["failed"]


async def test_received_thread_is_read_and_unknown_services_are_named(receiver):
    await receiver.send_spans(build_turn_spans("t", START_TIME))
    await receiver.post(build_request(build_turn_spans("t", START_TIME), "suport"))
    output = await run_doctor(receiver)
    assert "thread 't' reads as 2 messages" in output["ok"] and not output["failed"]
    assert "2 spans of the service 'suport'" in output["note"]


async def test_spans_without_content_or_thread_id_fail_with_the_fix(receiver):
    await receiver.send_spans(
        [build_span("a", "chat", START_TIME, {"gen_ai.operation.name": "chat"})]
    )
    output = await run_doctor(receiver)
    assert "CAPTURE_MESSAGE_CONTENT=SPAN_ONLY" in output["failed"]
    assert "gen_ai.conversation.id" in output["failed"]


async def test_port_of_another_program_fails(receiver):
    with socket.socket() as other_program:
        other_program.bind(("127.0.0.1", 0))
        output = await run_doctor(receiver, other_program.getsockname()[1])
    assert "MONITOR_OTLP_PORT" in output["failed"]


async def test_unknown_content_blocks_are_reported(receiver):
    messages = build_messages("user", "Look at this.")
    messages[0]["parts"].append({"type": "hologram", "frames": 3})
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.conversation.id": "t",
        "gen_ai.input.messages": messages,
        "gen_ai.output.messages": build_messages("assistant", "I see."),
    }
    await receiver.send_spans([build_span("a", "chat", START_TIME, attributes)])
    assert "1 of its content blocks have an unknown type" in (await run_doctor(receiver))["note"]
