"""Conversion of a caller's messages to the redacted transcript that the judge is sent."""

import dataclasses
import json
import secrets
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

from monitor.api.errors import InvalidConversationError
from monitor.config.settings import Settings
from monitor.domain.conversation import Message
from monitor.domain.json import decode_json
from monitor.sessions.core.lifecycle import get_unreadable_reason
from monitor.sources.files.conversations import ConversationParser
from monitor.sources.files.fields import FieldMap
from monitor.transcripts.assembly import assemble_transcript
from monitor.transcripts.redaction import Redactor, redact_thread
from monitor.transcripts.turns import parse_turn

#: Messages, as dicts, (role, text) pairs or an SDK's objects, or a mapping with `messages`.
type Conversation = Iterable[Any] | Mapping[str, Any]

_REDACTION_KEY_BYTES = 32
#: The advice about command-line options in the errors of the file reader.
_CLI_HINT_PREFIXES = ("; map it with --", "; name its field with --")


def create_redactor(settings: Settings, project: str) -> Redactor:
    """Return a redactor with the settings of `project`, and a random key for its placeholders.

    A project that the settings do not name, such as a misspelt one, gets every project's patterns.
    """
    config = settings.get_project_config(project)
    patterns = list(config.redact_patterns)
    if project not in (*settings.project, *settings.monitored_projects):
        patterns += [item for table in settings.project.values() for item in table.redact_patterns]
    key = secrets.token_bytes(_REDACTION_KEY_BYTES)
    return Redactor(key, tuple(dict.fromkeys(patterns)), config.redact_exempt)


def build_transcript(conversation: Conversation, redactor: Redactor) -> list[Message]:
    """Parse and redact `conversation` as `monitor score` does. Raises InvalidConversationError."""
    if isinstance(conversation, str | bytes) or not isinstance(conversation, Iterable):
        raise InvalidConversationError(
            'Expected a list of messages such as {"role": "user", "content": "Hello"}, '
            f"got {type(conversation).__name__}."
        )
    record = conversation if isinstance(conversation, Mapping) else {"messages": list(conversation)}
    try:
        decoded_record = decode_json(json.dumps(record, default=_convert_object).encode())
        parsed = ConversationParser(FieldMap(), now=0.0).parse_record(decoded_record)
    except (ValueError, TypeError, RecursionError) as error:
        cause = str(error)
        for prefix in _CLI_HINT_PREFIXES:
            cause = cause.partition(prefix)[0]
        raise InvalidConversationError(f"Invalid conversation: {cause}.") from None
    turns = redact_thread([parse_turn(trace, redactor) for trace in parsed.traces], redactor)
    messages = assemble_transcript(turns)
    if reason := get_unreadable_reason(turns, messages):
        raise InvalidConversationError(f"The conversation cannot be judged: {reason}.")
    return messages


def _convert_object(value: Any) -> object:
    """Convert `value`, which the `json` module cannot encode, to built-in types."""
    if hasattr(value, "model_dump"):  # The messages of LangChain, OpenAI and Anthropic.
        return value.model_dump(exclude_none=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bytes):
        return f"[{len(value)} bytes]"
    if hasattr(value, "tolist"):  # NumPy arrays and scalars, as in a cell of a data frame.
        return value.tolist()
    return str(value)
