"""A loopback server that acts as a scripted model, and records the runs that SDKs upload."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import langsmith

from monitor.sources.langsmith.exports import build_traces_from_runs


class TraceRecordingServer(ThreadingHTTPServer):
    """Each of `scripted_replies` is a text, or a pair of a text and the name of a tool to call."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.scripted_replies = []
        self.runs = {}
        self.id_counter = count()
        self.client = langsmith.Client(
            api_url=self.url, api_key="test", auto_batch_tracing=False, info={}
        )
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @contextmanager
    def enable_tracing(self):
        self.scripted_replies.clear()
        self.runs.clear()
        with langsmith.tracing_context(enabled=True, client=self.client):
            yield self

    def collect_traces(self):
        self.client.flush()
        return build_traces_from_runs(self.runs.values())


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.startswith("/runs"):
            run = self.server.runs.setdefault(body["id"], {})
            run.update({key: value for key, value in body.items() if value is not None})
            return self._send_response("application/json", "{}")
        reply = self.server.scripted_replies.pop(0)
        text, tool = (reply, None) if isinstance(reply, str) else reply
        response_builders = {
            "completions": _build_chat_response,
            "responses": _build_responses_api_response,
            "messages": _build_anthropic_response,
        }
        response, events = response_builders[self.path.rpartition("/")[2]](
            text, tool, next(self.server.id_counter)
        )
        if not body.get("stream"):
            return self._send_response("application/json", json.dumps(response))
        stream = [
            (f"event: {event['type']}\n" if "type" in event else "")
            + f"data: {json.dumps(event)}\n\n"
            for event in events
        ]
        return self._send_response("text/event-stream", "".join(stream))

    do_PATCH = do_POST

    def _send_response(self, content_type, text):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


TOOL_ARGUMENTS_JSON = '{"query": "vpn"}'


def _split_in_half(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def _build_chat_response(text, tool, response_id):
    common_fields = {"id": f"chatcmpl-{response_id}", "created": 1, "model": "m"}
    message = {"role": "assistant", "content": text or None}
    deltas = [{"role": "assistant"}, *({"content": half} for half in _split_in_half(text))]
    if tool:
        call = {"id": f"call_{response_id}", "type": "function", "function": {"name": tool}}
        message["tool_calls"] = [
            {**call, "function": {"name": tool, "arguments": TOOL_ARGUMENTS_JSON}}
        ]
        call_fragments = [
            call,
            *({"function": {"arguments": half}} for half in _split_in_half(TOOL_ARGUMENTS_JSON)),
        ]
        deltas += [{"tool_calls": [{"index": 0, **fragment}]} for fragment in call_fragments]
    final_choice = {"index": 0, "finish_reason": "tool_calls" if tool else "stop"}
    choices = [*({"index": 0, "delta": delta} for delta in deltas), {**final_choice, "delta": {}}]
    return (
        {
            **common_fields,
            "object": "chat.completion",
            "choices": [{**final_choice, "message": message}],
        },
        [
            {**common_fields, "object": "chat.completion.chunk", "choices": [choice]}
            for choice in choices
        ],
    )


def _build_responses_api_response(text, tool, response_id):
    output = [{"type": "reasoning", "id": f"rs_{response_id}", "summary": []}]
    if text:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        output.append(
            {"type": "message", "id": f"m_{response_id}", "role": "assistant", "content": content}
        )
    if tool:
        output.append(
            {
                "type": "function_call",
                "call_id": f"call_{response_id}",
                "name": tool,
                "arguments": TOOL_ARGUMENTS_JSON,
            }
        )
    response = {"id": f"resp_{response_id}", "object": "response", "created_at": 1, "model": "m"}
    response |= {"status": "completed", "output": output}
    return response, [
        {"type": "response.created", "response": {**response, "output": []}},
        *({"type": "response.output_text.delta", "delta": half} for half in _split_in_half(text)),
        *({"type": "response.output_item.done", "item": item} for item in output),
        {"type": "response.completed", "response": response},
    ]


def _build_anthropic_response(text, tool, response_id):
    usage = {"input_tokens": 1, "output_tokens": 1}
    response = {
        "id": f"msg_{response_id}",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "usage": usage,
    }
    blocks, events = [], [{"type": "message_start", "message": {**response, "content": []}}]

    def add_block(block, initial_fields, deltas):
        index_field = {"index": len(blocks)}
        blocks.append(block)
        events.append(
            {"type": "content_block_start", **index_field, "content_block": block | initial_fields}
        )
        events.extend(
            {"type": "content_block_delta", **index_field, "delta": delta} for delta in deltas
        )
        events.append({"type": "content_block_stop", **index_field})

    if text:
        deltas = [{"type": "text_delta", "text": half} for half in _split_in_half(text)]
        add_block({"type": "text", "text": text}, {"text": ""}, deltas)
    if tool:
        deltas = [
            {"type": "input_json_delta", "partial_json": half}
            for half in _split_in_half(TOOL_ARGUMENTS_JSON)
        ]
        tool_use = {
            "type": "tool_use",
            "id": f"toolu_{response_id}",
            "name": tool,
            "input": {"query": "vpn"},
        }
        add_block(tool_use, {"input": {}}, deltas)
    events.append({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage})
    return {**response, "content": blocks}, [*events, {"type": "message_stop"}]
