"""Parsing of a model's reply into a verdict. No value is inferred, rescaled or defaulted."""

import json
import re
from collections.abc import Collection
from typing import Any

from monitor.domain.json import decode_json
from monitor.domain.judge import Judge
from monitor.domain.signals import Signal, SignalValue
from monitor.domain.verdict import InvalidResponseError, Usage, Verdict
from monitor.judges.core.prompt import get_note_key

MAX_REASONING_LENGTH = 2000

#: Each search for an object may read the rest of the reply, so their number is limited.
MAX_OBJECT_SEARCHES = 50

# Servers that do not enforce the schema may add reasoning, prose and a code fence. An object counts
# only at the start of a line or sentence, or after a colon: elsewhere it is a quotation.
_TOKEN_PATTERN = re.compile(
    r"(?P<open><think(?:ing)?>)|(?P<close></think(?:ing)?>)"
    r"|(?:^|(?<=[:.>]))[ \t]*+(?:`{1,3}(?:json)?[ \t]*+)?(?=\{)",
    re.MULTILINE | re.IGNORECASE,
)
_JSON_DECODER = json.JSONDecoder()


def parse_reply(
    judge: Judge, content: str, message_count: int, usage: Usage, truncation_note: str = ""
) -> Verdict:
    """Parse `content` into a verdict on a transcript of `message_count` messages.

    Raises InvalidResponseError. Its message never includes `content`, which may quote the user.
    """
    reply = _decode_reply(content, ["reasoning"], usage)
    if not isinstance(reply, dict) or not isinstance(reply.get("reasoning"), str):
        raise _build_reply_error("has no `reasoning` string", usage)

    values = {}
    for name, signal in judge.signals.items():
        value = _find_allowed_value(signal, reply.get(name))
        if value is None:
            raise _build_reply_error(f"has no allowed value for `{name}`", usage)
        values[name] = value
    notes = {}
    for name in judge.notes:
        note = reply.get(get_note_key(name))
        if isinstance(note, str):
            notes[name] = note.strip()[:MAX_REASONING_LENGTH]
    return Verdict(
        judge_version=judge.version,
        signals=values,
        reasoning=reply["reasoning"].strip()[:MAX_REASONING_LENGTH],
        evidence=_parse_evidence(reply.get("evidence"), message_count),
        shortened=truncation_note,
        usage=usage,
        notes=notes,
    )


def parse_json_object(content: str, required_keys: Collection[str], usage: Usage) -> dict[str, Any]:
    """Return the object with `required_keys` in `content`. Raises InvalidResponseError."""
    reply = _decode_reply(content, required_keys, usage)
    if not isinstance(reply, dict) or not reply.keys() >= set(required_keys):
        raise _build_reply_error(f"is not an object with {', '.join(required_keys)}", usage)
    return reply


def _decode_reply(content: str, required_keys: Collection[str], usage: Usage) -> object:
    """Decode `content` as JSON, or else return the only object with `required_keys` in it."""
    try:
        return decode_json(content.encode())
    except ValueError:
        candidates = _find_objects(content, required_keys)
    if not candidates:
        raise _build_reply_error("is not valid JSON", usage)
    if any(candidate != candidates[0] for candidate in candidates):
        # One of them may be a quotation of the conversation.
        raise _build_reply_error("contains more than one verdict", usage)
    return candidates[0]


def _find_objects(content: str, required_keys: Collection[str]) -> list[dict[str, Any]]:
    """Return the JSON objects with `required_keys` that follow the model's inline reasoning."""
    objects: list[dict[str, Any]] = []
    position = search_count = 0
    is_in_reasoning = False
    while match := _TOKEN_PATTERN.search(content, position):
        position = match.end()
        if match["open"]:
            is_in_reasoning = True
        elif match["close"]:
            # The chat template may have supplied the opening tag.
            objects, is_in_reasoning = [], False
        elif is_in_reasoning:
            position += 1
        elif (search_count := search_count + 1) > MAX_OBJECT_SEARCHES:
            return []
        else:
            try:
                _, position = _JSON_DECODER.raw_decode(content, match.end())
                value = decode_json(content[match.end() : position].encode())
            except ValueError, RecursionError:
                position = match.end() + 1
                continue
            if all(key in value for key in required_keys):
                objects.append(value)
    return objects


def _build_reply_error(cause: str, usage: Usage) -> InvalidResponseError:
    fix = "If this is frequent, use a model and server that enforce JSON schemas."
    return InvalidResponseError("invalid_reply", f"The judge's reply {cause}. {fix}", usage)


def _find_allowed_value(signal: Signal, actual: object) -> SignalValue | None:
    # In JSON Schema, 4.0 is the integer 4. In Python True also equals 1, which must not match.
    for value in signal.values:
        if value == actual and isinstance(value, bool) == isinstance(actual, bool):
            return value
    return None


def _parse_evidence(evidence: object, message_count: int) -> tuple[int, ...]:
    """Return the distinct valid message numbers in `evidence`, sorted."""
    if not isinstance(evidence, list):
        return ()
    numbers = {item for item in evidence if type(item) is int and 1 <= item <= message_count}
    return tuple(sorted(numbers))
