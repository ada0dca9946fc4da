"""The fake server's HTTP layer: routing, authentication, rate limits, faults and logging."""

import asyncio
import json
import math
import re
import time
from dataclasses import dataclass
from functools import cached_property, partial
from urllib.parse import parse_qs

import msgspec

ROUTES = []


def register_route(method, pattern):
    """Register `handler(fake, request, *groups)`, which returns JSON values or bytes.

    A pattern outside /api/v2 is also served under /api and /api/v1, since the SDK uses all three.
    """

    def register_handler(handler):
        prefix = "" if pattern.startswith("/api/v2") else "(?:/api(?:/v1)?)?"
        ROUTES.append((method, re.compile(f"{prefix}{pattern}/?"), handler))
        return handler

    return register_handler


class FakeHTTPError(Exception):
    """An error response. A handler raises it, or a test injects it as a fault."""

    def __init__(self, status, detail="", headers=None):
        self.status, self.detail, self.headers = status, detail, headers or {}


@dataclass
class FakeLangSmithRequest:
    method: str
    path: str
    params: dict
    headers: dict
    body: bytes
    #: The status code and body length of the response.
    status: int = 0
    response_size: int = 0

    @cached_property
    def json(self):
        return json.loads(self.body or b"{}")

    def get_param(self, name, default=None):
        return self.params.get(name, [default])[0]


def encode_json(value):
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # A lone surrogate, which JSON can only represent as an escape.
        return json.dumps(value, default=lambda raw: json.loads(bytes(raw))).encode()


def build_asgi_app(fake):
    async def handle_request(scope, receive, send):
        await _handle_request(fake, scope, receive, send)

    return handle_request


async def _handle_request(fake, scope, receive, send):
    chunks = [await receive()]
    while chunks[-1].get("more_body"):
        chunks.append(await receive())
    if chunks[-1]["type"] == "http.disconnect":
        return
    request = FakeLangSmithRequest(
        scope["method"],
        scope["path"],
        parse_qs(scope["query_string"].decode()),
        {name.decode(): value.decode() for name, value in scope["headers"]},
        b"".join(chunk.get("body", b"") for chunk in chunks),
    )
    fake.requests.append(request)
    send_response = partial(_send_response, send, request)
    fault = fake.get_next_fault(request)
    if fault == "hang":
        await receive()  # Blocks until the client disconnects.
    elif fault == "garbage":
        await send_response(200, b"<html>Please wait</html>")
    elif fault == "down":
        await send_response(503, b"no healthy upstream", truncate_at=0)
    elif isinstance(fault, bytes):
        await send_response(200, fault)
    elif isinstance(fault, int):
        await send_response(fault, b'{"detail":"injected"}')
    elif isinstance(fault, FakeHTTPError):
        await send_response(*_build_error_response(fault))
    else:
        assert fault in (None, "half_sent"), f"unknown fault {fault!r}"
        status, body, headers = _dispatch_request(fake, request)
        await asyncio.sleep(fake.latency)
        await send_response(status, body, headers, truncate_at=len(body) // 2 if fault else None)


async def _send_response(send, request, status, body, headers=None, truncate_at=None):
    """Send a response. With `truncate_at`, send only that many bytes and close the connection."""
    request.status, request.response_size = status, len(body)
    headers = {"content-type": "application/json", "content-length": len(body), **(headers or {})}
    header_pairs = [(name.encode(), str(value).encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": header_pairs})
    await send(
        {
            "type": "http.response.body",
            "body": body[:truncate_at],
            "more_body": truncate_at is not None,
        }
    )


def _dispatch_request(fake, request):
    try:
        for method, pattern, handler in ROUTES:
            if method == request.method and (match := pattern.fullmatch(request.path)):
                with fake.lock:
                    _check_access(fake, request)
                    result = handler(fake, request, *match.groups())
                return 200, result if isinstance(result, bytes) else encode_json(result), {}
        raise FakeHTTPError(404, "Not Found")
    except FakeHTTPError as error:
        return _build_error_response(error)


def _build_error_response(error):
    return error.status, encode_json({"detail": error.detail}), error.headers


def _check_access(fake, request):
    if request.path.endswith("/info"):
        return
    if request.headers.get("x-api-key") != fake.api_key:
        raise FakeHTTPError(403 if "x-api-key" in request.headers else 401, "Invalid token")
    if request.headers.get("x-tenant-id", fake.workspace_id) != fake.workspace_id:
        raise FakeHTTPError(403, "Forbidden")
    if not fake.rate_limited:
        return
    limit_key = next(substring for substring in fake.limits if substring in request.path)
    max_requests, window_seconds = fake.limits[limit_key]
    now = time.monotonic()
    # Like LangSmith's load balancer, use a fixed window that starts at its first request.
    window_end, request_count = fake.rate_limit_windows.get(limit_key, (0, 0))
    if now >= window_end:
        window_end, request_count = now + window_seconds, 0
    fake.rate_limit_windows[limit_key] = window_end, request_count + 1
    if request_count >= max_requests:
        headers = {"retry-after": math.ceil(window_end - now)} if fake.retry_after else {}
        raise FakeHTTPError(429, "Rate limit exceeded", headers)
