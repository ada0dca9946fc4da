"""Decoding of untrusted JSON into values that are safe to process and store."""

import re
from array import array
from itertools import accumulate
from typing import Any

import msgspec

#: The maximum nesting of arrays and objects. The interpreter's own limit depends on its version
#: and on the stack size, so it cannot decide which input is accepted.
MAX_JSON_DEPTH = 1_000

_NUL_OR_SURROGATE_ESCAPE = re.compile(rb"\\u(?:0000|[dD][89a-fA-F])")
# Group 1 is an unstorable escape. Escaped backslashes and complete surrogate pairs are matched
# only so that the search skips them.
_UNSTORABLE_ESCAPE = re.compile(
    rb"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(\\u0000|\\u[dD][89a-fA-F]\w\w)"
)

# Maps each opening bracket to the signed byte 1, and each closing bracket to -1.
_BRACKETS_TO_DEPTH_CHANGES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NON_STRUCTURAL_BYTES = bytes(byte for byte in range(256) if byte not in b'[]{}"')


class JsonDepthError(ValueError):
    """The nesting of a JSON document exceeds `MAX_JSON_DEPTH`."""

    def __init__(self) -> None:
        super().__init__(f"JSON is nested too deeply (over {MAX_JSON_DEPTH:,} levels)")


def sanitize_json(data: bytes) -> bytes:
    """Replace escaped NULs (invalid in PostgreSQL) and lone surrogates (invalid in UTF-8)."""
    if not _NUL_OR_SURROGATE_ESCAPE.search(data):
        return data
    return _UNSTORABLE_ESCAPE.sub(lambda match: rb"\ufffd" if match[1] else match[0], data)


def is_json_too_deep(data: bytes) -> bool:
    """Return whether the nesting of the JSON text `data` exceeds `MAX_JSON_DEPTH`.

    This runs on every payload, so it does not parse `data`, and has no loop in Python.
    """
    if len(data) <= MAX_JSON_DEPTH or data.count(b"{") + data.count(b"[") <= MAX_JSON_DEPTH:
        return False
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = unescaped.translate(_BRACKETS_TO_DEPTH_CHANGES, _NON_STRUCTURAL_BYTES)
    # Most strings contain no bracket. Deleting those first leaves few parts to split.
    parts_outside_strings = structure.replace(b'""', b"").split(b'"')[::2]
    depth_changes = array("b", b"".join(parts_outside_strings))
    return max(accumulate(depth_changes), default=0) > MAX_JSON_DEPTH


def decode_json(data: bytes) -> Any:
    """Decode and sanitize `data`.

    Raises `ValueError` if it is not JSON, and its subclass `JsonDepthError` if its nesting
    exceeds `MAX_JSON_DEPTH`.
    """
    if is_json_too_deep(data):
        raise JsonDepthError
    return msgspec.json.decode(sanitize_json(data))


def encode_json(value: object) -> str:
    """Encode `value` as compact JSON text."""
    return msgspec.json.encode(value).decode()
