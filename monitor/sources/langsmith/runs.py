"""The LangSmith run model, and its decoding from a query response."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from monitor.domain.json import is_json_too_deep
from monitor.domain.timestamps import parse_iso_timestamp
from monitor.sources.langsmith.errors import ResponseDepthError

#: The `unreadable_reason` of a run that LangSmith lists, but whose payload requests always fail.
PAYLOAD_UNAVAILABLE_REASON = "one that LangSmith fails to send"


class _FeedbackStats(Struct, gc=False):
    avg: float | None = None


class LangSmithRun(Struct, gc=False):
    """The fields of a run that a query selected, under LangSmith's names."""

    id: str
    trace_id: str | None = None
    thread_id: Any = None
    name: str | None = None
    status: str | None = None
    start_time: Any = None
    end_time: Any = None
    feedback_stats: dict[str, _FeedbackStats | None] | None = None
    inputs: Any = None
    outputs: Any = None
    error: Any = None
    metadata: Any = None
    tags: Any = None
    parent_run_ids: list[str] | None = None
    prompt_tokens: Any = None
    completion_tokens: Any = None
    total_cost: Any = None
    #: Set locally: why the payload is missing. It becomes part of a stored transcript.
    unreadable_reason: str = ""
    #: Set locally: the length of the run's JSON.
    size_bytes: int = 0

    @property
    def time_range(self) -> tuple[float | None, float | None]:
        """The start and end times. The end is None while the run is pending.

        A cancelled or interrupted run may have no `end_time`, and then ends at its start.
        """
        start = parse_run_timestamp(self.start_time)
        end = parse_run_timestamp(self.end_time)
        if start is None or (end is None and self.status in (None, "PENDING")):
            return start, end
        return start, max(start, end or start)


_RUN_DECODER = msgspec.json.Decoder(LangSmithRun)


def decode_run(item: Raw) -> LangSmithRun | None:
    """Decode one run, omitting its invalid fields. Return None if it has no valid id.

    Raises `ResponseDepthError` if its nesting exceeds `MAX_JSON_DEPTH`.
    """
    data = bytes(item)
    if is_json_too_deep(data):
        raise ResponseDepthError
    try:
        run = _RUN_DECODER.decode(data)
    except ValueError:
        return _decode_valid_fields(data)
    run.size_bytes = len(data)
    return run


def parse_feedback_stats(value: Any) -> dict[str, _FeedbackStats | None] | None:
    """Convert the decoded `feedback_stats` of a run. Return None if they are invalid."""
    try:
        return msgspec.convert(value, dict[str, _FeedbackStats | None])
    except msgspec.ValidationError:
        return None


def _decode_valid_fields(data: bytes) -> LangSmithRun | None:
    try:
        raw_fields = msgspec.json.decode(data, type=dict[str, Raw])
        run = LangSmithRun(id=msgspec.json.decode(raw_fields.pop("id"), type=str))
    except ValueError, KeyError:
        return None
    for field in msgspec.structs.fields(LangSmithRun):
        if field.name not in raw_fields:
            continue
        try:
            setattr(run, field.name, msgspec.json.decode(raw_fields[field.name], type=field.type))
        except ValueError:
            if field.name in ("inputs", "outputs"):
                run.unreadable_reason = f"not valid JSON in its {field.name}"
    return run


def parse_run_timestamp(value: Any) -> float | None:
    """Return None for an invalid or unset time. LangSmith stores times in UTC."""
    try:
        timestamp = parse_iso_timestamp(value)
    except TypeError, ValueError:
        return None
    # Servers write an unset time as the year 1 or 1970.
    return timestamp if timestamp > 0 else None
