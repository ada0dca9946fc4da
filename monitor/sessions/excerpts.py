"""The text that represents a session in a list: its title, and what a search matched."""

import unicodedata
from collections.abc import Sequence
from itertools import islice

from monitor.domain.conversation import Message
from monitor.domain.search_text import Phrase, find_phrase_spans, fold_text, iter_searchable_text
from monitor.transcripts.requests import extract_request

MAX_TITLE_LENGTH = 160
MAX_EXCERPT_COUNT = 3
#: The number of characters of an excerpt before and after its first match.
_PREFIX_LENGTH, _SUFFIX_LENGTH = 30, 80
#: The number of user messages in which a request is searched for.
_MAX_SMALL_TALK_COUNT = 10

#: Consecutive `(text, is_match)` parts.
type Excerpt = list[tuple[str, bool]]


def build_session_title(messages: Sequence[Message]) -> str:
    """Return the first user message that is more than small talk, or else the first one, or ""."""
    user_messages = (message for message in messages if message.role == "user" and message.text)
    candidates = list(islice(user_messages, _MAX_SMALL_TALK_COUNT))
    if not candidates:
        return ""
    message = next((message for message in candidates if extract_request([message])), candidates[0])
    title = " ".join(message.text[: 4 * MAX_TITLE_LENGTH].split())
    return title if len(title) <= MAX_TITLE_LENGTH else f"{title[: MAX_TITLE_LENGTH - 1]}…"


def build_excerpts(messages: Sequence[Message], phrases: Sequence[Phrase]) -> list[Excerpt]:
    """Return up to MAX_EXCERPT_COUNT excerpts, each of which shows one more of `phrases`."""
    excerpts: list[Excerpt] = []
    remaining_phrases = set(phrases)
    for field in iter_searchable_text(messages):
        if not remaining_phrases:
            break
        folded_field = fold_text(field)
        if not any(phrase.tokens[0] in folded_field for phrase in remaining_phrases):
            continue
        text = unicodedata.normalize("NFKC", field)
        spans = find_phrase_spans(text, phrases)
        for start, end, phrase in spans:
            if phrase not in remaining_phrases:
                continue
            first, last = max(start - _PREFIX_LENGTH, 0), end + _SUFFIX_LENGTH
            if first and (space_index := text.find(" ", first - 1, start)) >= 0:
                first = space_index + 1
            visible_spans = [span for span in spans if first <= span[0] and span[1] <= last]
            remaining_phrases -= {visible_phrase for _, _, visible_phrase in visible_spans}
            excerpts.append(_split_excerpt(text, first, last, visible_spans))
            if len(excerpts) == MAX_EXCERPT_COUNT:
                return excerpts
    return excerpts


def _split_excerpt(
    text: str, first: int, last: int, spans: Sequence[tuple[int, int, Phrase]]
) -> Excerpt:
    parts, position = [("…" if first else "", False)], first
    for start, end, _ in spans:
        if end > position:
            parts += [(text[position:start], False), (text[max(start, position) : end], True)]
            position = end
    parts.append((text[position:last] + ("…" if last < len(text) else ""), False))
    return [part for part in parts if part[0]]
