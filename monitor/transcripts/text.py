"""Conversion of payload values to the text that a transcript shows."""

import ast
import re
import warnings
from typing import Any

import msgspec

from monitor.domain.json import decode_json, is_json_too_deep

#: `ast.literal_eval` is far slower than a JSON decoder, so longer text is not passed to it.
MAX_PYTHON_LITERAL_LENGTH = 200_000

_UNENCODABLE_TEXT = "[data that is nested too deeply or is not text]"
_INLINE_FILE = re.compile(r"data:[\w/+.-]{1,80};base64,[A-Za-z0-9+/=]{100,}")

# Group 1 is the backslashes before an escape. Group 3 is the low half of a surrogate pair.
_UNICODE_ESCAPE = re.compile(
    r"(?<!\\)(\\++)u([0-9a-f]{4})(?:(?<=d[89ab]..)\1u(d[c-f][0-9a-f]{2}))?", re.IGNORECASE
)

_REASONING_TAG = "think|thinking|thought|reasoning"
# A tag in the middle of a sentence is more likely to be a mention of that tag.
_REASONING_BLOCK = re.compile(
    rf"(?:^[ \t]*+|(?<=[.!?。] )|(?<=[.!?。]))(?:<({_REASONING_TAG})>.*?(?:</\1>|\Z)\s*+)++",
    re.DOTALL | re.MULTILINE,
)
# A chat template may supply the opening tag, or use channels in place of tags.
_REASONING_END = re.compile(
    r"^</think>\s*+|</think>[ \t]*+(?:\r?\n\s*+|\Z)|(?<=[.!?。])</think>"
    r"|<\|channel\|>final<\|message\|>",
    re.MULTILINE,
)


def to_text(value: Any) -> str:
    """Convert any value to text: JSON unless it is a string or None, and without inline files."""
    if isinstance(value, str):
        return _INLINE_FILE.sub("[inline file]", value) if "base64," in value else value
    if value is None:
        return ""
    try:
        encoded = msgspec.json.encode(value, enc_hook=str)
    except RecursionError, ValueError, TypeError:
        return _UNENCODABLE_TEXT
    return _UNENCODABLE_TEXT if is_json_too_deep(encoded) else to_text(encoded.decode())


def format_tool_data(value: Any) -> str:
    """Convert a tool's arguments or result to text, with its Unicode escapes decoded."""
    return decode_unicode_escapes(to_text(value))


def decode_unicode_escapes(text: str) -> str:
    """Replace JSON escapes of printable characters with those characters. JSON stays valid."""
    if "\\u" not in text:
        return text
    # JSON inside a JSON string has escaped quotes, and two backslashes in each escape.
    max_backslash_count = 2 if '\\"' in text else 1

    def decode_escape(match: re.Match[str]) -> str:
        code_units = bytes.fromhex(match[2] + (match[3] or ""))
        character = code_units.decode("utf-16-be", "surrogatepass")
        # Wide and no-break spaces separate the digit groups that redaction must see.
        is_printable = character.isprintable() or character in "\u00a0\u3000"
        if len(match[1]) > max_backslash_count or not is_printable or character in '"\\':
            return match[0]
        return character

    return _UNICODE_ESCAPE.sub(decode_escape, text)


def remove_reasoning(text: str) -> str:
    """Return a model's reply without the reasoning that it wrote inline, as in `<think>` tags."""
    if "<" not in text:
        return text
    reply = _REASONING_BLOCK.sub("", text)
    if "<think>" not in reply and (match := _REASONING_END.search(reply)):
        reply = reply[match.end() :].removesuffix("<|return|>")
    return text if len(reply) == len(text) else reply.strip()


def decode_structured_text(text: str) -> Any:
    """Return the list or dict of which `text` is the JSON or the Python `repr`, or None."""
    text = text.strip()
    if not text.startswith(("[", "{")):
        return None
    try:
        return decode_json(text.encode(errors="replace"))
    except ValueError:
        if len(text) > MAX_PYTHON_LITERAL_LENGTH or not text.startswith(("[{'", "{'", "[('")):
            return None
    try:
        with warnings.catch_warnings(action="ignore"):  # A SyntaxWarning would quote `text`.
            return ast.literal_eval(text)
    except ValueError, TypeError, SyntaxError, MemoryError, RecursionError:
        return None


def get_first_value(fields: dict[str, Any], *keys: str) -> Any:
    """Return the first value under `keys` that is not None, or None."""
    for key in keys:
        if (value := fields.get(key)) is not None:
            return value
    return None
