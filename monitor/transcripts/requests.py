"""Extraction of what the user came for from a transcript."""

import re
from collections.abc import Iterable

from monitor.domain.conversation import Message
from monitor.transcripts.words import count_content_words, remove_opaque_tokens

MAX_REQUEST_LENGTH = 600
#: Later messages are added only until the request has this many content words.
_MIN_CONTENT_WORD_COUNT = 3
_MAX_MESSAGE_COUNT = 3
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.!?])\s+|\n+")
_LEADING_GREETING = re.compile(
    r"^(?:hi|hello|hey|good (?:morning|afternoon|evening))(?: there| team)?\b[\s,:-]*",
    re.IGNORECASE,
)
#: "My name is Ann Lee" or "I'm Ann,". Redaction may have removed the name already.
_INTRODUCTION = re.compile(
    r"(?:(?i:\bmy (?:first |last |full )?name(?: is|['\u2019]s))(?: [A-Z][a-z]+){0,3}"
    r"|(?:^|(?<=[,.!?] )|(?<=\b[Hh]i )|(?<=\b[Hh]ello ))(?i:i am|i['\u2019]?m|this is)"
    r"(?: [A-Z][a-z]+){1,2}(?= *(?:[,.!]|and\b|$)))"
    r" *(?:,|and\b|(?=[.!]|$))"
)
#: Matches wherever `_INTRODUCTION` can, in lower-case text, and is much faster.
_INTRODUCTION_HINT = re.compile(r"name|i am|i['\u2019]?m |this is")


def extract_request(messages: Iterable[Message]) -> str:
    """Return the user's opening request, or an empty string if the user only made small talk.

    Self-introductions and sentences without a content word, such as greetings, are omitted.
    """
    parts = []
    word_count = 0
    for message in messages:
        if message.role != "user":
            continue
        text = remove_opaque_tokens(message.text[: 4 * MAX_REQUEST_LENGTH])
        if _INTRODUCTION_HINT.search(text.lower()):
            text = _INTRODUCTION.sub("", text)
        sentences = [
            item for item in _SENTENCE_BOUNDARY.split(text) if count_content_words(item, 1)
        ]
        if part := " ".join(_LEADING_GREETING.sub("", " ".join(sentences).strip()).split()):
            parts.append(part)
            word_count += count_content_words(part, _MIN_CONTENT_WORD_COUNT)
            if word_count >= _MIN_CONTENT_WORD_COUNT or len(parts) == _MAX_MESSAGE_COUNT:
                break
    return " ".join(parts)[:MAX_REQUEST_LENGTH]
