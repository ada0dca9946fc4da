"""Test data and a server for the tests of the OpenAI backend."""

import re

import pytest
from starlette.responses import JSONResponse, Response

from monitor.domain.conversation import Message
from monitor.domain.verdict import JudgeError

# The key and the first message contain "private", so that a leak into an error is detectable.
API_KEY = "sk-private"
SHORT_MESSAGES = [Message("user", "My private matter"), Message("assistant", "Done.")]
LONG_MESSAGES = [
    SHORT_MESSAGES[0],
    Message("tool", "row " * 10_000, name="search"),
    SHORT_MESSAGES[1],
]


class DelegatingServer:
    """An ASGI app that delegates to `app`, so that tests can share one listening socket."""

    def __init__(self):
        self.app = None
        self.url = ""

    async def __call__(self, scope, receive, send):
        await self.app(scope, receive, send)

    def serve_responses(self, *responses):
        """Serve each FakeOpenAIResponse once. Return a list that records the request paths."""
        paths = []

        async def handle_request(scope, receive, send):
            response = responses[len(paths)]
            paths.append(scope["path"])
            response_class = Response if isinstance(response.body, bytes) else JSONResponse
            await response_class(response.body, response.status)(scope, receive, send)

        self.app = handle_request
        return paths


async def capture_judge_error(call):
    """Return the JudgeError that `call` raises, after checking its message."""
    with pytest.raises(JudgeError) as exc_info:
        await call
    message = str(exc_info.value)
    assert "private" not in message
    assert re.search(r"\. [A-Z]", message), "a fix must follow the cause"
    return exc_info.value
