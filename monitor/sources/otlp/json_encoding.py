"""The JSON encoding of OTLP, as structs with the field names of its protobuf messages.

protobuf's own JSON parser is not used: it reads a hex id as base64, and is written in Python.
Any field may be null, 64-bit integers may be strings, and unknown fields are ignored.
"""

from msgspec import Raw, Struct, field
from msgspec.json import Decoder


class _Message(Struct, rename="camel", gc=False):
    pass


class _ArrayValue(_Message):
    values: list[AnyValue | None] | None = None


class _KeyValueList(_Message):
    values: list[_KeyValue] | None = None


class AnyValue(_Message):
    """The value of an attribute, or the body of a log record."""

    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | None = None
    double_value: float | None = None
    array_value: _ArrayValue | None = None
    kvlist_value: _KeyValueList | None = None
    bytes_value: str | None = None

    def get_field_name(self) -> str | None:
        """Return the name of the field that is set, as protobuf's `WhichOneof` does."""
        names = (name for name in self.__struct_fields__ if getattr(self, name) is not None)
        return next(names, None)


class _KeyValue(_Message):
    key: str = ""
    value: AnyValue | None = None


class _Event(_Message):
    name: str | None = None
    time_unix_nano: int | None = None
    attributes: list[_KeyValue] | None = None


class _Status(_Message):
    code: int | str | None = None
    message: str | None = None


class _Record(_Message):
    trace_id: str | None = None
    span_id: str | None = None
    attributes: list[_KeyValue] | None = None
    dropped_attributes_count: int | None = None


class _Span(_Record):
    parent_span_id: str | None = None
    name: str | None = None
    start_time_unix_nano: int | None = None
    end_time_unix_nano: int | None = None
    events: list[_Event] | None = None
    dropped_events_count: int | None = None
    status: _Status | None = None


class _LogRecord(_Record):
    event_name: str | None = None
    time_unix_nano: int | None = None
    observed_time_unix_nano: int | None = None
    body: AnyValue | None = None


class _Scope(_Message):
    name: str | None = None


class _ScopeItems(_Message):
    scope: _Scope | None = None
    # Each item is decoded separately, so that a malformed one does not fail the request.
    spans: list[Raw] | None = None
    log_records: list[Raw] | None = None


class _Resource(_Message):
    attributes: list[_KeyValue] | None = None


class _ResourceItems(_Message):
    resource: _Resource | None = None
    scope_spans: list[_ScopeItems] | None = None
    scope_logs: list[_ScopeItems] | None = None


class _Request(_Message):
    resource_spans: list[_ResourceItems] | None = None
    resource_logs: list[_ResourceItems] | None = None
    # Not valid OTLP. They are detected, because ignoring them would silently discard the request.
    snake_case_spans: Raw = field(default=Raw(), name="resource_spans")
    snake_case_logs: Raw = field(default=Raw(), name="resource_logs")


decode_request = Decoder(_Request, strict=False).decode
decode_span = Decoder(_Span, strict=False).decode
decode_log_record = Decoder(_LogRecord, strict=False).decode
