"""Loading of captures, and construction of spans."""

import gzip
import json
from collections import defaultdict
from functools import cache
from pathlib import Path

import msgspec

from monitor.domain.project_config import ProjectConfig
from monitor.sources.otlp.decoding import decode_json_request
from monitor.sources.otlp.spans import Span
from monitor.sources.otlp.summaries import SpanSummary, summarize_span
from monitor.sources.otlp.traces import build_traces
from monitor.transcripts.redaction import Redactor

CAPTURE_DIRECTORY = Path(__file__).parents[2] / "fixtures" / "otlp"
CAPTURE_NAMES = sorted(path.name.split(".")[0] for path in CAPTURE_DIRECTORY.glob("*.gz"))
REDACTOR = Redactor(b"key")
START = 1_800_000_000.0


def read_capture(name):
    return gzip.decompress((CAPTURE_DIRECTORY / f"{name}.otlp.jsonl.gz").read_bytes())


@cache
def load_capture_summaries(name):
    lines = read_capture(name).splitlines()
    return summarize_spans([span for line in lines for span in decode_json_request(line).spans])


def load_expected_messages(name):
    messages = json.loads((CAPTURE_DIRECTORY / f"{name}.expected.json").read_text())
    return [(item["role"], item["text"], item.get("tool_calls", [])) for item in messages]


def describe_messages(messages):
    return [(item.role, item.text, [call.name for call in item.tool_calls]) for item in messages]


def summarize_spans(spans, **settings):
    """Return the summaries of `spans` as they are after staging."""
    config = ProjectConfig(**settings)
    data = msgspec.json.encode([summarize_span(span, config, REDACTOR) for span in spans])
    return msgspec.json.decode(data, type=list[SpanSummary])


def build_all_traces(summaries):
    summaries_by_trace = defaultdict(list)
    for summary in summaries:
        summaries_by_trace[summary.trace_id].append(summary)
    traces = [trace for group in summaries_by_trace.values() for trace in build_traces(group)]
    return sorted(traces, key=lambda trace: trace.started_at)


def build_span(span_id, parent_id, start, end, attributes, **fields):
    """Build a span whose times are offsets from `START`."""
    return Span(
        trace_id="trace",
        span_id=span_id,
        parent_id=parent_id,
        started_at=START + start,
        ended_at=START + end,
        attributes=attributes,
        **{"name": span_id} | fields,
    )


def build_chat_attributes(texts, reply, **attributes):
    """Return a model call's attributes. `texts` alternate between the user and the assistant."""
    roles = ["user", "assistant"] * len(texts)
    parts = [reply if isinstance(reply, dict) else {"type": "text", "content": reply}]
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": [
            {"role": role, "parts": [{"type": "text", "content": text}]}
            for role, text in zip(roles, texts, strict=False)
        ],
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": parts}]),
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 10,
        **attributes,
    }
