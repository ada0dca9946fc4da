"""The receiver's side of OTLP/HTTP."""

import asyncio
import base64
import gzip
import json
import sqlite3
import zlib
from compression import zstd
from contextlib import closing

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from structlog.testing import capture_logs

from monitor.domain.durations import HOUR
from monitor.domain.errors import MonitorError, StoreError
from monitor.receiver import compression, exports, server, stager
from monitor.receiver.metrics import MAX_UNKNOWN_SERVICES
from tests.receiver.helpers import (
    PROTOBUF_TYPE,
    build_attributes,
    build_messages,
    build_request,
    build_span,
    build_turn_spans,
    encode_protobuf,
)
from tests.support.pipeline import PROJECT, START_TIME

OLD_TIME = START_TIME - HOUR
TEXTS = ["It is broken.", "Try again now."]
TOKEN = "9f2c41d07be35a68c1d4"
JSON_HEADERS = {"Content-Type": "application/json"}


def build_turn_request(thread_id="t", **options):
    return build_request(build_turn_spans(thread_id, OLD_TIME), **options)


async def test_every_encoding_and_path_gives_the_same_transcript(receiver):
    def compress_in_two_members(data):
        return gzip.compress(data[:50]) + gzip.compress(data[50:])

    cases = [
        ("/v1/traces", "identity", bytes),
        ("/api/public/otel/v1/traces", "gzip", gzip.compress),
        ("/otel/v1/traces", "deflate", zlib.compress),
        ("/v1/traces/", "zstd", zstd.compress),
        ("/v1/traces", "GZIP", compress_in_two_members),
    ]
    encoders = {
        PROTOBUF_TYPE: encode_protobuf,
        "application/json; charset=utf-8": lambda request: json.dumps(request).encode(),
    }
    expected = {}
    for path, encoding, compress in cases:
        for content_type, encode in encoders.items():
            thread_id = f"{encoding} {content_type}"
            headers = {"Content-Type": content_type, "Content-Encoding": encoding}
            body = compress(encode(build_turn_request(thread_id)))
            response = await receiver.post(body, path, headers)
            assert response.status == 200 and response.body in (b"", b"{}")
            assert content_type.startswith(response.headers["Content-Type"])
            expected[thread_id] = TEXTS
    await receiver.run_once()
    assert receiver.get_transcripts() == expected


async def test_json_variants_of_one_span_are_duplicates(receiver):
    spans = build_turn_spans("t", OLD_TIME)
    await receiver.send_spans(spans)
    await receiver.send_spans(
        [
            span
            | {
                "traceId": span["traceId"].upper(),
                "spanId": base64.b64encode(bytes.fromhex(span["spanId"])).decode(),
                "startTimeUnixNano": int(span["startTimeUnixNano"]),
                "status": None,
                "futureField": [1],
            }
            for span in spans
        ]
    )
    assert receiver.get_metric("spans", project=PROJECT) == len(spans)


@pytest.mark.parametrize("encode", [dict, encode_protobuf])
async def test_log_events_join_their_span_even_if_they_arrive_first(receiver, encode):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.conversation.id": "t"}
    span = build_span("trace", "chat", OLD_TIME, attributes)
    messages = {
        "gen_ai.input.messages": build_messages("user", TEXTS[0]),
        "gen_ai.output.messages": build_messages("assistant", TEXTS[1]),
    }
    event = {
        "traceId": span["traceId"],
        "spanId": span["spanId"],
        "observedTimeUnixNano": span["endTimeUnixNano"],
        "eventName": "gen_ai.client.inference.operation.details",
        "attributes": build_attributes(messages),
    }
    plain_record = {"body": {"stringValue": "Connected to the cache."}}
    for _ in range(2):
        logs = encode(build_request([event, plain_record], signal="logs"))
        assert (await receiver.post(logs, "/v1/logs")).status == 200
    await receiver.send_spans([span])
    await receiver.run_once()
    assert receiver.get_transcripts() == {"t": TEXTS}
    assert receiver.get_metric("spans", project=PROJECT) == 2


async def test_malformed_requests_get_a_status_message_and_store_nothing(receiver):
    valid_body = encode_protobuf(build_turn_request())
    span = build_turn_spans("t", OLD_TIME)[0]
    cases = [
        (400, "not a protobuf", valid_body[:-5], {}),
        (400, "not OTLP JSON", b"{", JSON_HEADERS),
        (400, "not OTLP JSON", b"[]", JSON_HEADERS),
        (400, "not OTLP JSON", {"resourceSpans": 7}, {}),
        (400, "nested too deeply", b"[" * 5000, JSON_HEADERS),
        (400, "lowerCamelCase", {"resource_spans": []}, {}),
        (400, "/v1/logs", build_request([], signal="logs"), {}),
        (400, "traceId", build_request([span | {"traceId": "xyz"}]), {}),
        (400, "nanoseconds", build_request([span | {"startTimeUnixNano": 1772431200000}]), {}),
        (400, "gzip", valid_body, {"Content-Encoding": "gzip"}),
        (400, "gzip", gzip.compress(valid_body)[:-9], {"Content-Encoding": "gzip"}),
        (400, "deflate", zlib.compress(valid_body)[:-9], {"Content-Encoding": "deflate"}),
        (415, "Content-Encoding", valid_body, {"Content-Encoding": "snappy"}),
        (415, "Content-Type", valid_body, {"Content-Type": "text/plain"}),
    ]
    for expected_status, expected_message, body, headers in cases:
        response = await receiver.post(body, headers=headers)
        is_protobuf = response.headers["Content-Type"] == PROTOBUF_TYPE
        status = (
            Status.FromString(response.body) if is_protobuf else Status(**json.loads(response.body))
        )
        assert response.status == expected_status and expected_message in status.message
    assert (await receiver.post(valid_body, "/")).status == 404
    assert not receiver.dump_tables("staged_spans", "staged_traces")


async def test_empty_requests_metrics_and_other_spans_succeed_without_the_database(
    receiver, monkeypatch
):
    monkeypatch.setattr(receiver.db, "_open_connection", None)
    http_span = build_span("trace", "GET /", OLD_TIME, {"http.route": "/"})
    for body in (b"", {}, build_request([http_span]), build_request([http_span], "web")):
        response = await receiver.post(body)
        assert response.status == 200 and response.body in (b"", b"{}")
    assert (await receiver.post(b"anything", "/v1/metrics")).status == 200


async def test_invalid_span_is_rejected_separately(receiver):
    spans = build_turn_spans("t", OLD_TIME)
    request = build_request([spans[0] | {"spanId": "00" * 8}, *spans])
    response = ExportTraceServiceResponse.FromString(
        (await receiver.post(encode_protobuf(request))).body
    )
    assert response.partial_success.rejected_spans == 1
    assert "spanId" in response.partial_success.error_message
    await receiver.run_once()
    assert receiver.get_transcripts() == {"t": TEXTS}


async def test_oversized_body_gets_413_before_and_after_decompression(receiver, monkeypatch):
    for module in (compression, server):
        monkeypatch.setattr(module, "MAX_BODY_BYTES", 10_000)
    monkeypatch.setattr(server, "MAX_BUFFERED_BYTES", 25_000)

    async def stream_chunks():
        for _ in range(11):
            yield bytes(1000)

    data = bytes(10_001)
    for body, encoding in (
        (data, "identity"),
        *((stream_chunks(), "identity") for _ in range(3)),
        (gzip.compress(data), "gzip"),
        (zlib.compress(data), "deflate"),
        (zstd.compress(data), "zstd"),
    ):
        assert (await receiver.post(body, headers={"Content-Encoding": encoding})).status == 413
    await receiver.send_spans(build_turn_spans("t", OLD_TIME))


async def test_spans_beyond_the_trace_limit_are_rejected(receiver, monkeypatch):
    monkeypatch.setattr(stager, "MAX_TRACE_SPANS", 2)
    spans = build_turn_spans("t", OLD_TIME, tools={"a": {}, "b": {}})
    response = await receiver.post(build_request(spans + build_turn_spans("other", OLD_TIME)))
    assert json.loads(response.body)["partialSuccess"]["rejectedSpans"] == "2"
    assert receiver.get_metric("spans", project=PROJECT) == 4


async def test_unknown_service_is_counted_and_named_and_creates_nothing(receiver):
    tables = receiver.dump_tables()
    with capture_logs() as logs:
        for index in range(MAX_UNKNOWN_SERVICES + 5):
            response = await receiver.post(build_turn_request(service=f"shop-{index}"))
            assert response.status == 200 and b"MONITOR_PROJECTS" in response.body
    assert receiver.get_metric("unknown_service_spans", service="shop-0") == 2
    assert receiver.get_metric("unknown_service_spans", service="other") == 10
    assert logs[0]["service"] == "shop-0"
    assert receiver.dump_tables() == tables


async def test_project_is_the_service_name_unless_a_header_names_another(receiver):
    await receiver.restart(projects=f"{PROJECT},sales")
    await receiver.post(build_turn_request("a", service="sales"))
    await receiver.post(
        build_turn_request("b", service="sales"), headers={"X-Monitor-Project": PROJECT}
    )
    await receiver.run_once()
    assert receiver.get_transcripts("sales") == {"a": TEXTS}
    assert receiver.get_transcripts() == {"b": TEXTS}


async def test_token_is_accepted_as_bearer_basic_or_api_key(receiver):
    def build_basic_header(credentials):
        return {"Authorization": f"Basic {base64.b64encode(credentials.encode()).decode()}"}

    assert (await receiver.post({}, headers={"Origin": "http://example.com"})).status == 401
    await receiver.restart(otlp_token=TOKEN)
    for expected_status, headers in (
        (200, {"Authorization": f"bearer {TOKEN}"}),
        (200, build_basic_header(f"pk-lf-1:{TOKEN}")),
        (200, {"x-api-key": TOKEN}),
        (401, {}),
        (401, {"Authorization": f"Bearer {TOKEN}é"}),
        (401, build_basic_header("pk-lf-1:wrong")),
        (401, {"Authorization": "Basic é"}),
    ):
        assert (await receiver.post({}, headers=headers)).status == expected_status


@pytest.mark.parametrize(("token", "message"), [(None, "Set MONITOR_OTLP_TOKEN"), ("a", "guess")])
async def test_strong_token_is_required_off_loopback(receiver, token, message):
    with pytest.raises(MonitorError, match=message):
        await receiver.restart(otlp_host="0.0.0.0", otlp_token=token)


@pytest.mark.parametrize("error", [StoreError("postgresql://db.internal failed"), KeyError()])
async def test_failed_commit_gets_503_with_a_short_retry_after(receiver, monkeypatch, error):
    def fail_to_save(*_arguments):
        raise error

    with monkeypatch.context() as patch, capture_logs():
        patch.setattr(stager.staging, "save_spans", fail_to_save)
        response = await receiver.post(build_turn_request())
    assert (response.status, response.headers["Retry-After"]) == (503, "1")
    assert b"db.internal" not in response.body
    assert not receiver.dump_tables("staged_traces")


async def test_locked_database_gets_503_and_the_retry_succeeds(receiver, monkeypatch, tmp_path):
    with (
        closing(sqlite3.connect(tmp_path / "monitor.db")) as connection,
        monkeypatch.context() as patch,
    ):
        patch.setattr(exports, "COMMIT_TIMEOUT", 0.05)
        connection.execute("BEGIN IMMEDIATE")
        assert (await receiver.post(build_turn_request())).status == 503
    await receiver.send_spans(build_turn_spans("t", OLD_TIME))
    await receiver.run_once()
    assert receiver.get_transcripts() == {"t": TEXTS}


async def test_grpc_client_causes_one_warning_with_the_fix(receiver, caplog):
    with capture_logs() as logs:
        reader, writer = await asyncio.open_connection("127.0.0.1", receiver.url.rpartition(":")[2])
        writer.write(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        await reader.read()
        writer.close()
    assert ["http/protobuf" in entry["error"] for entry in logs] == [True]
    assert not caplog.records
