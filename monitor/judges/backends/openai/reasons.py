"""Redaction of a provider's error message, which may quote the API key or the transcript."""

import re
import secrets
from functools import cache

from monitor.transcripts.redaction.redactor import Redactor

MAX_REASON_LENGTH = 400
_MAX_INPUT_LENGTH = 2000
#: A sequence of this many words that is also in the request counts as a quotation.
_MIN_QUOTED_WORD_COUNT = 3

# Chinese, Japanese and Thai have no spaces, so each of their characters counts as a word. An
# escape sequence is not a word, because a quotation may be escaped differently from its source.
_WORD_PATTERN = re.compile(
    r"\\+(?:u[0-9a-fA-F]{4}|[nrt])|([\u0e00-\u0e7f\u3040-\u9fff]|[^\W\u0e00-\u0e7f\u3040-\u9fff]+)"
)
_MASKED_KEY_PATTERN = re.compile(r"[\w-]*\*{3,}[\w-]*")
_ESCAPE_PATTERN = re.compile(r"\\+u([0-9a-fA-F]{4})")


def redact_provider_reason(reason: str, api_key: str, sent_text: str) -> str:
    """Return `reason` as one line, without `api_key`, personal data or quotes of `sent_text`."""
    if api_key:
        # A short placeholder key, such as "x", must not match inside words.
        boundary = r"\b" if len(api_key) < 8 else ""
        reason = re.sub(f"{boundary}{re.escape(api_key)}{boundary}", "[key]", reason)
    reason = _ESCAPE_PATTERN.sub(lambda match: chr(int(match[1], 16)), reason[:_MAX_INPUT_LENGTH])
    reason = "".join(character if character.isprintable() else " " for character in reason)
    reason = _remove_quotations(_MASKED_KEY_PATTERN.sub("[key]", reason), sent_text)
    reason = " ".join(_get_redactor()(reason).split())
    return reason if len(reason) <= MAX_REASON_LENGTH else f"{reason[: MAX_REASON_LENGTH - 3]}..."


@cache
def _get_redactor() -> Redactor:
    return Redactor(secrets.token_bytes(16))


def _remove_quotations(reason: str, sent_text: str) -> str:
    sent_words = f" {' '.join(filter(None, _WORD_PATTERN.findall(sent_text)))} "
    words = [match for match in _WORD_PATTERN.finditer(reason) if match[1]]
    pieces = []
    position = 0
    for index in range(len(words) - _MIN_QUOTED_WORD_COUNT + 1):
        window = words[index : index + _MIN_QUOTED_WORD_COUNT]
        if f" {' '.join(word[1] for word in window)} " in sent_words:
            if window[0].start() >= position:
                pieces += [reason[position : window[0].start()], "[transcript]"]
            position = window[-1].end()
    return "".join([*pieces, reason[position:]])
