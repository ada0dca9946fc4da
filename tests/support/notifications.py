"""Fakes of a Slack incoming webhook and of a Standard Webhooks receiver.

Both validate each request with the provider's own library, and record what they accept.
"""

import asyncio
import base64
import json
from collections import deque
from contextlib import contextmanager

from slack_sdk.models.blocks import Block
from standardwebhooks import Webhook, WebhookVerificationError
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tests.support.servers import serve_app

WEBHOOK_SECRET = "whsec_" + base64.b64encode(b"test key of the fake receiver 01").decode()
#: The secret part of each address. No output may contain it.
ADDRESS_TOKEN = "T0-B0-addresstoken"


def validate_slack_payload(payload):
    """Raise an exception unless Slack's block models accept `payload`."""
    assert payload["text"]
    assert 0 < len(payload["blocks"]) <= 50
    for block in payload["blocks"]:
        Block.parse(block).validate_json()
        assert block["text"]["text"]


class FakeReceiver:
    """`faults` has one entry per upcoming request: a status code or a `Response`."""

    def __init__(self):
        self.url = ""
        self.app = Starlette(routes=[Route("/{path:path}", self._handle_request, methods=["POST"])])
        self.reset_state()

    def reset_state(self):
        self.faults = deque()
        #: The response to every request once `faults` is empty, or None to accept it.
        self.fault = None
        self.latency_seconds = 0.0
        #: The headers of every request, and the payload of every accepted one.
        self.request_headers = []
        self.last_query = ""
        self.messages = []

    async def _handle_request(self, request):
        body = await request.body()
        self.request_headers.append(dict(request.headers))
        self.last_query = request.url.query
        fault = self.faults.popleft() if self.faults else self.fault
        if isinstance(fault, int):
            # Error pages often quote the address.
            return Response(f"Cannot POST {request.url}", fault)
        response = fault or self.accept_message(body, dict(request.headers))
        await asyncio.sleep(self.latency_seconds)
        return response

    def accept_message(self, body, headers):
        raise NotImplementedError


class FakeSlack(FakeReceiver):
    def accept_message(self, body, headers):
        try:
            payload = json.loads(body)
            validate_slack_payload(payload)
        except Exception:
            return Response("invalid_payload", 400)
        self.messages.append(payload)
        return Response("ok")

    def list_titles(self):
        return [message["text"] for message in self.messages]


class FakeWebhookReceiver(FakeReceiver):
    def accept_message(self, body, headers):
        try:
            self.messages.append(Webhook(WEBHOOK_SECRET).verify(body, headers))
        except WebhookVerificationError:
            return Response(status_code=401)
        return Response(status_code=204)

    def list_types(self):
        return [message["type"] for message in self.messages]


@contextmanager
def serve_receiver(receiver):
    with serve_app(receiver.app) as base_url:
        receiver.url = f"{base_url}/services/{ADDRESS_TOKEN}"
        yield receiver
