"""Detection of an agent's failure in the outputs of a run that raised no exception."""

from typing import Any

from msgspec import Struct

from monitor.transcripts.message_formats import has_content, is_message, parse_message_item
from monitor.transcripts.payloads import MAX_PAYLOAD_DEPTH, iter_messages_reversed
from monitor.transcripts.text import decode_structured_text, format_tool_data, get_first_value

_ERROR_KEYS = (
    "error", "errors", "exception", "error_message", "errorMessage", "error_msg", "errorText",
    "error_code", "errorCode", "error_type", "errorType", "err", "traceback", "Error",
)  # fmt: skip
# Next to an error, these describe it and are not a reply.
_DETAIL_KEYS = ("message", "detail", "details", "reason", "msg", "body")
_STATUS_KEYS = ("status", "state", "type", "event")
_ERROR_STATUSES = frozenset({"error", "failed", "failure", "fail", "timeout", "response.failed"})
_STATUS_CODE_KEYS = ("status_code", "statusCode", "http_status", "status", "code")
_SUCCESS_KEYS = ("success", "ok")
_ERROR_FLAG_KEYS = ("is_error", "isError")
_WRAPPER_KEYS = ("output", "outputs", "result", "response", "answer", "reply", "data", "body")
_MARKER_KEYS = frozenset(
    (*_ERROR_KEYS, *_STATUS_KEYS, *_STATUS_CODE_KEYS, *_SUCCESS_KEYS, *_ERROR_FLAG_KEYS, "detail")
)
_SEARCHED_KEYS = _MARKER_KEYS.union(_WRAPPER_KEYS)


class ErrorPayload(Struct):
    """An error that a run's outputs report."""

    description: str
    #: The outputs without the error and its details. They may still contain a reply.
    remaining_outputs: Any
    #: A status says that the run failed, so it did even if it has a reply.
    has_error_status: bool


def find_error_payload(outputs: Any, depth: int = 0) -> ErrorPayload | None:
    """Return the error in `outputs`, in a wrapper inside them or at the end of their stream."""
    if depth > MAX_PAYLOAD_DEPTH:
        return None
    if isinstance(outputs, str):
        return find_error_payload(decode_structured_text(outputs), depth + 1)
    if isinstance(outputs, list) and outputs and isinstance(outputs[-1], dict):
        if error := find_error_payload(outputs[-1], depth + 1):
            # An event with only an error ends a stream. A state with one may have recovered.
            error.has_error_status |= not error.remaining_outputs
            last_items = [error.remaining_outputs] if error.remaining_outputs else []
            error.remaining_outputs = outputs[:-1] + last_items
        return error
    if not isinstance(outputs, dict) or _SEARCHED_KEYS.isdisjoint(outputs):
        return None
    if is_message(outputs) and not _is_blank_reply(outputs):
        return None
    if not _MARKER_KEYS.isdisjoint(outputs) and (error := _parse_error_fields(outputs)):
        return error
    for key in _WRAPPER_KEYS:
        if key in outputs and (error := find_error_payload(outputs[key], depth + 1)):
            error.remaining_outputs = {**outputs, key: error.remaining_outputs}
            # Next to a reply, a nested status may be that of a record, such as a failed payment.
            error.has_error_status &= len(outputs) == 1
            return error
    return None


def is_empty_output(outputs: Any, raw_messages: list[Any] | None) -> bool:
    """Return whether `outputs`, in which `raw_messages` were found, end with no content.

    A state that ends with the user's message is not empty, because a paused graph returns that.
    """
    if not raw_messages:
        return raw_messages == [] or _has_no_values(outputs)
    last_message = next(iter_messages_reversed(raw_messages[-1:]), None)
    return last_message is not None and not has_content(last_message)


def _parse_error_fields(fields: dict[str, Any]) -> ErrorPayload | None:
    error = next(filter(_is_error_value, map(fields.get, _ERROR_KEYS)), None)
    status = _find_error_status(fields)
    is_unsuccessful = any(fields.get(key) is False for key in _SUCCESS_KEYS)
    # FastAPI's error response has only this key.
    if not (error or status or is_unsuccessful or fields.keys() == {"detail"}):
        return None
    if isinstance(error, dict) and isinstance(error.get("message"), str):
        error = error["message"]
    details = [None if error is True else error, get_first_value(fields, *_DETAIL_KEYS)]
    description = ": ".join(map(format_tool_data, filter(None, details)))
    remaining_outputs = {
        key: value
        for key, value in fields.items()
        if key not in _ERROR_KEYS and key not in _DETAIL_KEYS
    }
    return ErrorPayload(
        description.strip() or status or "no reason given", remaining_outputs, bool(status)
    )


def _is_blank_reply(item: dict[str, Any]) -> bool:
    messages = parse_message_item(item)
    return bool(messages) and not any(map(has_content, messages))


def _is_error_value(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() not in ("", "none", "null", "false", "0", "ok")
    return bool(value)


def _find_error_status(fields: dict[str, Any]) -> str:
    for key in _STATUS_KEYS:
        if isinstance(status := fields.get(key), str) and status.lower() in _ERROR_STATUSES:
            return f"status {status}"
    for key in _STATUS_CODE_KEYS:
        if type(code := fields.get(key)) is int and 400 <= code < 600:
            return f"status {code}"
    return "status error" if any(fields.get(key) is True for key in _ERROR_FLAG_KEYS) else ""


def _has_no_values(value: Any, depth: int = 0) -> bool:
    """Return whether `value` consists only of None, blank strings and empty containers."""
    if isinstance(value, dict | list):
        children = value.values() if isinstance(value, dict) else value
        return depth <= MAX_PAYLOAD_DEPTH and all(
            _has_no_values(child, depth + 1) for child in children
        )
    return value is None or (isinstance(value, str) and not value.strip())
