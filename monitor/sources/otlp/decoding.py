"""Decoding of OTLP export requests, in protobuf or JSON, to `Span`s.

The attribute values of a span that is not GenAI are never decoded.
"""

import base64
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Literal

import msgspec
from google.protobuf.message import DecodeError
from msgspec import Struct, field
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from monitor.domain.json import JsonDepthError, is_json_too_deep, sanitize_json
from monitor.sources.otlp import json_encoding
from monitor.sources.otlp.spans import Span, SpanEvent, has_genai_keys

type Signal = Literal["traces", "logs"]

#: Lists and maps in an attribute that are nested deeper than this become None.
MAX_VALUE_DEPTH = 32

_TRACE_ID_BYTES = 16
_SPAN_ID_BYTES = 8
_ERROR_STATUS_CODES = (2, "2", "STATUS_CODE_ERROR")
#: From 2000 to 2200. A time outside this range is unset, or is not in nanoseconds.
_VALID_NANOSECONDS = range(946_684_800 * 10**9, 7_258_118_400 * 10**9)


class ExportBatch(Struct):
    """The GenAI spans and log records of one request."""

    spans: list[Span] = field(default_factory=list)
    #: The number of spans or log records that were skipped because they are malformed.
    invalid_count: int = 0
    #: What is wrong with the first of those. It contains no attribute value.
    error: str = ""


def decode_protobuf_request(
    data: bytes, signal: Signal, extra_keys: Collection[str] = ()
) -> ExportBatch:
    """Decode an `ExportTraceServiceRequest` or an `ExportLogsServiceRequest`.

    A span that has an attribute in `extra_keys` is kept even if it is not GenAI. Raises
    `ValueError` if `data` is not such a request.
    """
    request_class = ExportTraceServiceRequest if signal == "traces" else ExportLogsServiceRequest
    try:
        request = request_class.FromString(data)
    except DecodeError:
        raise ValueError(f"the body is not a protobuf {request_class.__name__}") from None
    reader = _RequestReader(extra_keys)
    if isinstance(request, ExportTraceServiceRequest):
        reader.read_spans(request.resource_spans, lambda span: span)
    else:
        reader.read_log_records(request.resource_logs, lambda record: record)
    return reader.batch


def decode_json_request(
    data: bytes, signal: Signal | None = None, extra_keys: Collection[str] = ()
) -> ExportBatch:
    """Decode OTLP JSON, as `decode_protobuf_request` does. `signal=None` accepts both signals."""
    if is_json_too_deep(data):
        raise JsonDepthError
    try:
        request = json_encoding.decode_request(sanitize_json(data))
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ValueError(f"the body is not OTLP JSON: {error}") from None
    if request.snake_case_spans or request.snake_case_logs:
        raise ValueError("OTLP JSON requires lowerCamelCase keys, such as resourceSpans")
    if signal == "traces" and request.resource_logs:
        raise ValueError("the body has resourceLogs; send those to /v1/logs")
    if signal == "logs" and request.resource_spans:
        raise ValueError("the body has resourceSpans; send those to /v1/traces")
    reader = _RequestReader(extra_keys)
    reader.read_spans(request.resource_spans or (), json_encoding.decode_span)
    reader.read_log_records(request.resource_logs or (), json_encoding.decode_log_record)
    return reader.batch


def decode_json_document(document: dict[str, Any], extra_keys: Collection[str] = ()) -> ExportBatch:
    """Decode parsed OTLP JSON that has `resourceSpans` or `resourceLogs`."""
    return decode_json_request(msgspec.json.encode(document), None, extra_keys)


class _RequestReader:
    """Reads protobuf messages, or the structs in `json_encoding`, which have the same fields."""

    def __init__(self, extra_keys: Collection[str]) -> None:
        self._extra_keys = frozenset(extra_keys)
        self.batch = ExportBatch()

    def read_spans(self, groups: Iterable[Any], parse_item: Callable[[Any], Any]) -> None:
        for group in groups:
            scopes = ((scope.scope, scope.spans) for scope in group.scope_spans or ())
            self._read_resource(
                group.resource, scopes, lambda item: self._build_span(parse_item(item))
            )

    def read_log_records(self, groups: Iterable[Any], parse_item: Callable[[Any], Any]) -> None:
        for group in groups:
            scopes = ((scope.scope, scope.log_records) for scope in group.scope_logs or ())
            self._read_resource(
                group.resource, scopes, lambda item: _build_log_span(parse_item(item))
            )

    def _read_resource(
        self,
        resource: Any,
        scopes: Iterable[tuple[Any, Sequence[Any] | None]],
        build_span: Callable[[Any], Span | None],
    ) -> None:
        resource_attributes = None
        for scope, items in scopes:
            for item in items or ():
                try:
                    span = build_span(item)
                    if span is None:
                        continue
                    if resource_attributes is None:
                        resource_attributes = _decode_attributes(resource and resource.attributes)
                except ValueError as error:
                    self.batch.invalid_count += 1
                    self.batch.error = self.batch.error or str(error)
                    continue
                span.resource_attributes = resource_attributes
                span.scope_name = (scope and scope.name) or ""
                self.batch.spans.append(span)

    def _build_span(self, span: Any) -> Span | None:
        keys = [attribute.key for attribute in span.attributes or ()]
        events = span.events or ()
        if not (
            has_genai_keys(keys)
            or not self._extra_keys.isdisjoint(keys)
            or (events and has_genai_keys([event.name or "" for event in events]))
        ):
            return None
        started_at = _decode_time(span.start_time_unix_nano, "startTimeUnixNano")
        ended_at = _decode_time(
            span.end_time_unix_nano or span.start_time_unix_nano, "endTimeUnixNano"
        )
        status = span.status
        return Span(
            trace_id=_decode_required_id(span.trace_id, _TRACE_ID_BYTES, "traceId"),
            span_id=_decode_required_id(span.span_id, _SPAN_ID_BYTES, "spanId"),
            parent_id=_decode_id(span.parent_span_id, _SPAN_ID_BYTES, "parentSpanId"),
            name=span.name or "",
            started_at=started_at,
            ended_at=max(started_at, ended_at),
            is_error=status is not None and status.code in _ERROR_STATUS_CODES,
            status_message=(status and status.message) or "",
            attributes=_decode_attributes(span.attributes),
            events=[
                SpanEvent(
                    event.name or "",
                    (event.time_unix_nano or 0) / 1e9 or started_at,
                    _decode_attributes(event.attributes),
                )
                for event in events
            ],
            dropped_attribute_count=span.dropped_attributes_count or 0,
            dropped_event_count=span.dropped_events_count or 0,
        )


def _build_log_span(record: Any) -> Span | None:
    """Return the span that holds the log `record`, or None if that is not a GenAI event."""
    name = record.event_name
    if not name:
        for attribute in record.attributes or ():
            if attribute.key == "event.name":
                name = _decode_value(attribute.value)
    if not (isinstance(name, str) and has_genai_keys([name])):
        return None
    timestamp = _decode_time(
        record.time_unix_nano or record.observed_time_unix_nano, "timeUnixNano"
    )
    attributes = _decode_attributes(record.attributes)
    return Span(
        trace_id=_decode_required_id(record.trace_id, _TRACE_ID_BYTES, "traceId"),
        span_id=_decode_required_id(record.span_id, _SPAN_ID_BYTES, "spanId"),
        started_at=timestamp,
        ended_at=timestamp,
        events=[SpanEvent(name, timestamp, attributes, _decode_value(record.body))],
        dropped_attribute_count=record.dropped_attributes_count or 0,
        is_log_record=True,
    )


def _decode_time(nanoseconds: int | None, field_name: str) -> float:
    if not nanoseconds or nanoseconds not in _VALID_NANOSECONDS:
        raise ValueError(f"{field_name} is {nanoseconds}; expected Unix time in nanoseconds")
    return nanoseconds / 1e9


def _decode_required_id(value: bytes | str | None, byte_count: int, field_name: str) -> str:
    if hex_id := _decode_id(value, byte_count, field_name):
        return hex_id
    raise ValueError(f"{field_name} is empty or zero")


def _decode_id(value: bytes | str | None, byte_count: int, field_name: str) -> str:
    """Return an id as lowercase hex, or "" if it is empty or zero.

    OTLP JSON has hex ids. Generic protobuf-to-JSON converters write base64, of another length.
    """
    if not value:
        return ""
    if isinstance(value, str):
        try:
            is_hex = len(value) == 2 * byte_count
            value = bytes.fromhex(value) if is_hex else _decode_base64(value)
        except ValueError:
            value = b""
    if len(value) != byte_count:
        raise ValueError(f"{field_name} is not {byte_count} bytes ({2 * byte_count} hex digits)")
    return value.hex() if any(value) else ""


def _decode_attributes(attributes: Iterable[Any] | None, depth: int = 0) -> dict[str, Any]:
    return {item.key: _decode_value(item.value, depth) for item in attributes or ()}


def _decode_value(value: Any, depth: int = 0) -> Any:
    """Convert an `AnyValue` to a string, number, boolean, None, list or dict."""
    if value is None or depth > MAX_VALUE_DEPTH:
        return None
    if text := value.string_value:
        return text.replace("\0", "\ufffd")
    is_json = isinstance(value, json_encoding.AnyValue)
    match value.get_field_name() if is_json else value.WhichOneof("value"):
        case "array_value":
            return [_decode_value(item, depth + 1) for item in value.array_value.values or ()]
        case "kvlist_value":
            return _decode_attributes(value.kvlist_value.values, depth + 1)
        case "bytes_value":
            return _decode_bytes(value.bytes_value)
        case "string_value" | "bool_value" | "int_value" | "double_value" as field_name:
            return getattr(value, field_name)
    return None


def _decode_bytes(value: bytes | str) -> str:
    """Return a `bytes_value` as text. Some exporters send JSON in one."""
    try:
        data = _decode_base64(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("a bytesValue is not base64") from None
    return data.decode(errors="replace").replace("\0", "\ufffd")


def _decode_base64(text: str) -> bytes:
    """Decode either alphabet, with or without padding, as protobuf's JSON mapping requires."""
    return base64.b64decode(text.replace("-", "+").replace("_", "/") + "==")
