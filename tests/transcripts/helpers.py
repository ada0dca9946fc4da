import msgspec

from monitor.domain.conversation import Trace, Turn
from monitor.transcripts.assembly import assemble_transcript
from monitor.transcripts.redaction import Redactor
from monitor.transcripts.turns import parse_turn

redactor = Redactor(b"test")


def build_trace(inputs=None, outputs=None, **fields):
    fields = {"id": "r", "thread_id": "t", "started_at": 0.0, "ended_at": 1.0, **fields}
    return Trace(inputs=inputs, outputs=outputs, **fields)


def round_trip_turn(trace):
    """Parse `trace`, then encode and decode the turn as the database does."""
    return msgspec.json.decode(msgspec.json.encode(parse_turn(trace, redactor)), type=Turn)


def build_transcript(traces, previous_traces=()):
    return assemble_transcript(
        [round_trip_turn(trace) for trace in traces],
        [round_trip_turn(trace) for trace in previous_traces],
    )


def format_message_lines(messages):
    """Format each message as `role: text<tool>`."""
    return [
        f"{message.role}: {message.text}" + "".join(f"<{call.name}>" for call in message.tool_calls)
        for message in messages
    ]
