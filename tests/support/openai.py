"""A fake of OpenAI's chat completions API, with its documented limits and failure modes.

    provider = FakeOpenAI(answer=lambda request: {"tone": 1 if "rude" in request.text else 5})
    provider.faults += ["throttled", "half_sent"]
    with serve_app(provider.app) as url:  # The base URL is f"{url}/v1".
        ...

If the request has a schema, `answer` returns fields that override a valid default response.
Otherwise the fake acts as an agent's model, and `answer` returns text or a message such as
`build_tool_call_message("lookup", order=7)`.
"""

import asyncio
import base64
import inspect
import math
import re
import zlib
from array import array
from collections import deque
from dataclasses import dataclass
from itertools import count

import msgspec

encode_json = msgspec.json.encode
_call_ids = count(1)


@dataclass
class FakeOpenAIRequest:
    path: str
    query: str
    headers: dict
    body: dict

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def text(self):
        """The text of the last message. In a judge's request, this is the transcript."""
        return _get_message_text(self.messages[-1])

    @property
    def schema(self):
        """The schema of the expected answer, from `response_format` or from its one tool."""
        if self.answer_tool:
            return self.answer_tool["parameters"]
        return self.body.get("response_format", {}).get("json_schema", {}).get("schema")

    @property
    def answer_tool(self):
        """The function that replaces `response_format`, or None. An agent's tools are not one."""
        function = (self.body.get("tools") or [{}])[0].get("function", {})
        return function if function.get("description") == "Records your answer." else None

    @property
    def system_text(self):
        return _get_message_text(self.messages[0])

    @property
    def token_count(self):
        return sum(len(_get_message_text(message)) for message in self.messages) // 4


@dataclass
class FakeOpenAIResponse:
    """An HTTP response, which a test can inject as a fault. `body` is bytes or a JSON value."""

    status: int
    body: object
    headers: dict | None = None


def build_error_response(status, message, code=None, type="invalid_request_error", headers=None):
    return FakeOpenAIResponse(
        status, {"error": {"message": message, "type": type, "code": code}}, headers
    )


def build_tool_call_message(name, /, **arguments):
    function = {"name": name, "arguments": encode_json(arguments).decode()}
    call = {"id": f"call_{next(_call_ids)}", "type": "function", "function": function}
    return {"content": None, "tool_calls": [call]}


#: Faults by name. The other names are "hang", "half_sent" and the keys of INVALID_COMPLETIONS.
ERROR_RESPONSES = {
    "throttled": build_error_response(
        429, "Rate limit reached.", "rate_limit_exceeded", "requests", {"retry-after": "1"}
    ),
    "quota": build_error_response(
        429, "Quota exceeded.", "credit_balance_exhausted", "insufficient_quota"
    ),
    "server_error": build_error_response(500, "The server had an error.", type="server_error"),
    "garbage": FakeOpenAIResponse(200, b"<html>Welcome</html>", {"content-type": "text/html"}),
    "no_choices": FakeOpenAIResponse(200, {"status": "ok"}),
}
#: Completions that are billed but contain no valid answer, as (message, finish_reason).
INVALID_COMPLETIONS = {
    "refusal": ({"content": None, "refusal": "I can't help with that."}, "stop"),
    "content_filter": ({"content": None}, "content_filter"),
    "length": ({"content": '{"reasoning": "The user'}, "length"),
    "not_json": ({"content": "It went well, I think."}, "stop"),
}


class FakeOpenAI:
    """The server's state and its ASGI `app`. Attributes can be changed while it is served."""

    def __init__(
        self,
        *,
        answer=None,
        fault=None,
        latency_seconds=0.0,
        api_key=None,
        models=None,
        context_limit=None,
        should_record_requests=True,
    ):
        #: Maps a request to overrides of the default response, or to its text. May be async.
        self.answer = answer
        #: One entry per upcoming call: a fault's name, a FakeOpenAIResponse, or None to succeed.
        self.faults = deque()
        #: Maps a request to such an entry. It is called when `faults` is empty.
        self.fault = fault
        self.latency_seconds = latency_seconds
        #: For each of these three, None accepts any value.
        self.api_key = api_key
        self.models = models
        self.context_limit = context_limit
        #: Maps a request to the usage to report, or to None to omit it.
        self.usage = lambda request: {"prompt_tokens": request.token_count, "completion_tokens": 60}
        self.should_record_requests = should_record_requests
        self.requests = []
        self.embedding_requests = []
        self.call_count = 0
        self.in_flight_count = 0
        self.peak_in_flight_count = 0

        # Not a bound method, which uvicorn would detect as an ASGI 2 app.
        async def handle_request(scope, receive, send):
            await self._handle_request(scope, receive, send)

        self.app = handle_request

    async def _handle_request(self, scope, receive, send):
        data, has_more_body = b"", True
        while has_more_body:
            event = await receive()
            if event["type"] == "http.disconnect":
                return
            data, has_more_body = data + event["body"], event.get("more_body")
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        body = msgspec.json.decode(data) if data else {}
        request = FakeOpenAIRequest(scope["path"], scope["query_string"].decode(), headers, body)
        if request.path.endswith("/embeddings"):
            self.embedding_requests.append(request)
            await _send_response(send, self._check_key(request) or _build_embeddings(request.body))
            return
        if not request.path.endswith("/chat/completions"):
            await _send_response(send, self._check_key(request) or self._list_models(request))
            return
        self.call_count += 1
        if self.should_record_requests:
            self.requests.append(request)
        self.in_flight_count += 1
        self.peak_in_flight_count = max(self.peak_in_flight_count, self.in_flight_count)
        try:
            await self._handle_chat_completion(request, receive, send)
        finally:
            self.in_flight_count -= 1

    async def _handle_chat_completion(self, request, receive, send):
        if error_response := self._check_key(request) or self._check_request(request):
            await _send_response(send, error_response)
            return
        fault = self.faults.popleft() if self.faults else self.fault and self.fault(request)
        if self.latency_seconds:
            await asyncio.sleep(self.latency_seconds)
        if isinstance(fault, FakeOpenAIResponse):
            await _send_response(send, fault)
        elif fault == "hang":
            await receive()  # Blocks until the client disconnects.
        elif fault in ERROR_RESPONSES:
            await _send_response(send, ERROR_RESPONSES[fault])
        elif fault in (None, False, "half_sent"):
            response = self._build_completion(request, *await self._build_message(request))
            await _send_response(send, response, should_truncate=bool(fault))
        else:
            await _send_response(send, self._build_completion(request, *INVALID_COMPLETIONS[fault]))

    def _check_key(self, request):
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        key = request.headers.get("api-key", bearer)
        if self.api_key not in (None, key):
            return build_error_response(
                401, f"Incorrect API key provided: {key}.", "invalid_api_key"
            )
        return None

    def _list_models(self, request):
        if name := request.path.partition("/models/")[2]:
            return self._check_model(name) or FakeOpenAIResponse(
                200, {"id": name, "object": "model"}
            )
        if not request.path.endswith("/models"):
            return build_error_response(404, "Unknown request URL.", "unknown_url")
        models = [{"id": name, "object": "model"} for name in self.models or ()]
        return FakeOpenAIResponse(200, {"object": "list", "data": models})

    def _check_model(self, name):
        if self.models is not None and name not in self.models:
            return build_error_response(404, "The model does not exist.", "model_not_found")
        return None

    def _check_request(self, request):
        if error_response := self._check_model(request.body["model"]):
            return error_response
        if request.body.get("stream"):
            return build_error_response(400, "The fake server does not support streaming.")
        strict = request.body.get("response_format", {}).get("json_schema", {}).get("strict")
        if strict and (error := find_strict_schema_error(request.schema)):
            return build_error_response(400, f"Invalid schema for response_format: {error}.")
        if self.context_limit and request.token_count > self.context_limit:
            message = f"This model's maximum context length is {self.context_limit} tokens."
            return build_error_response(400, message, "context_length_exceeded")
        return None

    async def _build_message(self, request):
        answer = self.answer(request) if self.answer else None
        if inspect.isawaitable(answer):
            answer = await answer
        if isinstance(answer, str):
            return {"content": answer}, "stop"
        if request.schema:
            fields = build_example_value(request.schema) | (answer or {})
            if request.answer_tool:
                return build_tool_call_message(request.answer_tool["name"], **fields), "tool_calls"
            return {"content": encode_json(fields).decode()}, "stop"
        message = {"content": "OK.", **(answer or {})}
        return message, "tool_calls" if message.get("tool_calls") else "stop"

    def _build_completion(self, request, message, finish_reason):
        message = {"role": "assistant", "refusal": None, **message}
        if usage := self.usage(request):
            usage = {"total_tokens": usage["prompt_tokens"] + usage["completion_tokens"], **usage}
        completion = {
            "id": f"chatcmpl-{next(_call_ids)}",
            "object": "chat.completion",
            "created": 0,
            "model": request.body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
            "usage": usage,
        }
        return FakeOpenAIResponse(200, completion)


def _build_embeddings(body):
    """Return unit vectors of hashed word counts, in reverse order, so that `index` matters."""
    texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
    if not all(texts) or len(texts) > 2048:
        return build_error_response(400, "'$.input' is invalid.")
    items = []
    for index, text in enumerate(texts):
        counts = [0.0] * body.get("dimensions", 256)
        for word in re.findall(r"\w+", text.lower()) or [""]:
            counts[zlib.crc32(word.encode()) % len(counts)] += 1
        norm = math.hypot(*counts)
        vector = [value / norm for value in counts]
        if body.get("encoding_format") == "base64":
            vector = base64.b64encode(array("f", vector)).decode()
        items.append({"object": "embedding", "index": index, "embedding": vector})
    token_count = sum(len(text) // 4 + 1 for text in texts)
    usage = {"prompt_tokens": token_count, "total_tokens": token_count}
    return FakeOpenAIResponse(
        200, {"object": "list", "model": body["model"], "data": items[::-1], "usage": usage}
    )


def build_example_value(schema):
    """Return a value that satisfies `schema`: the first choice, a scale's maximum, or false."""
    schema_type = schema["type"]
    if schema_type == "object":
        return {
            name: build_example_value(subschema) for name, subschema in schema["properties"].items()
        }
    if schema_type == "array":
        return [build_example_value(schema["items"])]
    if "enum" in schema:
        return schema["enum"][-1 if schema_type == "integer" else 0]
    return {"string": "Scripted.", "boolean": False}.get(schema_type, schema.get("minimum", 1))


_UNSUPPORTED_KEYWORDS = re.compile("allOf|oneOf|not|if|then|else|dependent(Required|Schemas)")


def find_strict_schema_error(root):
    """Return why OpenAI's strict mode would reject the schema `root`, or None."""
    if root.get("type") != "object" or "anyOf" in root:
        return "the root must be an object"
    pending, property_count, enum_value_count = [(root, 1)], 0, 0
    while pending:
        schema, depth = pending.pop()
        if unsupported := [key for key in schema if _UNSUPPORTED_KEYWORDS.fullmatch(key)]:
            return f"'{unsupported[0]}' is not permitted"
        if not schema.keys() & {"type", "anyOf", "$ref"}:
            return "a schema must have a 'type' key"
        properties = schema.get("properties", {})
        if schema.get("type") == "object":
            if schema.get("additionalProperties") is not False:
                return "'additionalProperties' must be false"
            if set(schema.get("required", ())) != set(properties):
                return "'required' must list every property"
        property_count += len(properties)
        enum_value_count += len(schema.get("enum", ()))
        if depth > 10 or property_count > 5000 or enum_value_count > 1000:
            return "over 10 levels, 5,000 properties or 1,000 enum values"
        same_level_schemas = [*schema.get("anyOf", ()), *schema.get("$defs", {}).values()]
        child_schemas = [*properties.values(), *([schema["items"]] if "items" in schema else ())]
        pending += [(subschema, depth) for subschema in same_level_schemas]
        pending += [(subschema, depth + 1) for subschema in child_schemas]
    return None


def _get_message_text(message):
    content = message.get("content") or ""
    return (
        content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
    )


async def _send_response(send, response, should_truncate=False):
    body = response.body if isinstance(response.body, bytes) else encode_json(response.body)
    headers = {"content-type": "application/json", "content-length": str(len(body))}
    headers |= response.headers or {}
    header_pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": response.status, "headers": header_pairs})
    # Returning while `more_body` is true makes the server close the connection.
    if should_truncate:
        body = body[: len(body) // 2]
    await send({"type": "http.response.body", "body": body, "more_body": should_truncate})
