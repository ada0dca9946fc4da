"""Replacement of credentials and personal values with placeholders."""

from monitor.transcripts.redaction.redactor import (
    MAX_TEXT_LENGTH,
    Redactor,
    is_truncated,
    redact_message,
)
from monitor.transcripts.redaction.threads import (
    needs_thread_redaction,
    redact_messages,
    redact_stored_turn,
    redact_thread,
)
from monitor.transcripts.redaction.view import PLACEHOLDER_PATTERN

__all__ = [
    "MAX_TEXT_LENGTH",
    "PLACEHOLDER_PATTERN",
    "Redactor",
    "is_truncated",
    "needs_thread_redaction",
    "redact_message",
    "redact_messages",
    "redact_stored_turn",
    "redact_thread",
]
