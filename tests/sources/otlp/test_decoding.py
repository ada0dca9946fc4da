"""OTLP's two encodings, against what the OpenTelemetry SDK's own encoder writes."""

import json
from contextlib import suppress

from google.protobuf.json_format import MessageToJson
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import SpanContext, Status, StatusCode

from monitor.sources.otlp.decoding import (
    MAX_VALUE_DEPTH,
    decode_json_document,
    decode_json_request,
    decode_protobuf_request,
)
from monitor.sources.otlp.spans import Span, SpanEvent
from tests.receiver.helpers import build_request, build_span

START_TIME = 1_772_431_200
TEXTS = st.text('a"\\é😀 ', max_size=8)
VALUES = st.recursive(
    TEXTS | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(TEXTS, children, max_size=3),
    max_leaves=6,
)


def encode_sdk_span(attributes):
    span = ReadableSpan(
        "chat",
        SpanContext(0xABC, 0xDEF, is_remote=False),
        resource=Resource({"service.name": "support"}),
        attributes=attributes,
        events=[Event("exception", {"exception.type": "Timeout"}, (START_TIME + 1) * 10**9)],
        status=Status(StatusCode.ERROR, "timed out"),
        start_time=START_TIME * 10**9,
        end_time=(START_TIME + 2) * 10**9,
    )
    return encode_spans([span])


@given(VALUES)
def test_both_encodings_produce_the_values_that_the_sdk_recorded(value):
    request = encode_sdk_span({"gen_ai.value": value})
    expected = Span(
        trace_id=f"{0xABC:032x}",
        span_id=f"{0xDEF:016x}",
        name="chat",
        started_at=START_TIME,
        ended_at=START_TIME + 2,
        is_error=True,
        status_message="timed out",
        attributes={"gen_ai.value": value},
        events=[SpanEvent("exception", START_TIME + 1, {"exception.type": "Timeout"})],
        resource_attributes={"service.name": "support"},
    )
    assert decode_protobuf_request(request.SerializeToString(), "traces").spans == [expected]
    assert decode_json_request(MessageToJson(request).encode()).spans == [expected]


@given(st.integers(0, 150), st.binary(min_size=1, max_size=4))
def test_corrupt_body_raises_only_value_error(index, replacement):
    request = encode_sdk_span({"gen_ai.value": ["text", 1]})
    for decode, data, start in (
        (decode_protobuf_request, request.SerializeToString(), index),
        (decode_json_request, MessageToJson(request, indent=None).encode(), 4 * index),
    ):
        with suppress(ValueError):
            decode(data[:start] + replacement + data[start + len(replacement) :], "traces")


def test_span_that_is_not_genai_is_retained_only_for_an_extra_key():
    request = build_request([build_span("trace", "GET /", START_TIME, {"ticket": "7"})])
    assert not decode_json_document(request).spans
    assert decode_json_document(request, ["ticket"]).spans[0].attributes == {"ticket": "7"}


def test_unstorable_characters_bytes_and_deep_values_are_converted():
    deep_value = {"stringValue": "too deep"}
    for _ in range(MAX_VALUE_DEPTH + 1):
        deep_value = {"arrayValue": {"values": [deep_value]}}
    span = build_span("trace", "chat", START_TIME, {"gen_ai.text": "a\0b"}) | {"name": "chat\ud800"}
    span["attributes"] += [
        {"key": "bytes", "value": {"bytesValue": "e30"}},
        {"key": "deep", "value": deep_value},
    ]
    (decoded,) = decode_json_request(json.dumps(build_request([span])).encode()).spans
    assert (decoded.name, decoded.attributes["gen_ai.text"]) == ("chat\ufffd", "a\ufffdb")
    assert decoded.attributes["bytes"] == "{}" and "too deep" not in repr(decoded)
