"""Conversion of a run's metadata to short strings, which can be used as segments."""

from collections.abc import Iterator
from typing import Any

from monitor.transcripts.message_formats import to_text
from monitor.transcripts.redaction import Redactor

MAX_METADATA_KEYS = 50
MAX_METADATA_DEPTH = 4
MAX_METADATA_LENGTH = 200

# Frameworks add many keys of their own. Only these are useful as segments.
_RETAINED_KEYS = {"ls_model_name", "ls_provider"}
_IGNORED_KEY_PREFIXES = (
    "ls_",
    "lc_",
    "langgraph_",
    "checkpoint_",
    "__",
    "x-",
    "LANGSMITH_",
    "LANGCHAIN_",
)
_IGNORED_KEYS = {"usage_metadata", "thread_id", "run_id", "run_attempt"}


def flatten_metadata(metadata: dict[str, Any], redactor: Redactor) -> dict[str, str]:
    """Return up to `MAX_METADATA_KEYS` redacted values. Nested keys are joined with dots."""
    flattened: dict[str, str] = {}
    for key, value in metadata.items():
        if key in _IGNORED_KEYS:
            continue
        if key.startswith(_IGNORED_KEY_PREFIXES) and key not in _RETAINED_KEYS:
            continue
        for path, text in _iter_leaves(key, value, depth=1):
            if len(flattened) == MAX_METADATA_KEYS:
                return flattened
            redacted_path = redactor.redact_and_truncate(path, MAX_METADATA_LENGTH)
            flattened[redacted_path] = redactor.redact_field(path, text, MAX_METADATA_LENGTH)
    return flattened


def _iter_leaves(path: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
    if not isinstance(value, dict):
        if value is not None:
            yield path, to_text(value)
    elif depth < MAX_METADATA_DEPTH:
        for key, child in value.items():
            yield from _iter_leaves(f"{path}.{key}", child, depth + 1)
