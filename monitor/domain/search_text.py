"""Tokenization of transcripts and of search queries.

Both databases index the tokens that this module produces, so they return the same results. The
tokens are stored: a change to them requires a migration that rebuilds the text index.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from msgspec import Struct

from monitor.domain.conversation import Message
from monitor.domain.errors import MonitorError

MAX_QUERY_LENGTH = 1000
MAX_QUERY_TOKEN_COUNT = 64
#: Longer tokens are truncated, because PostgreSQL limits the size of a lexeme.
MAX_TOKEN_LENGTH = 100
#: A shorter token matches only a whole word.
MIN_PREFIX_LENGTH = 3

#: The Unicode names of scripts in which spaces do not delimit words, or not their particles.
_UNSPACED_SCRIPTS = (
    *("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "BOPOMOFO", "HANGUL", "YI "),
    *("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"),
)
#: The Unicode names of marks that writers often omit.
_OPTIONAL_MARKS = ("COMBINING", "ARABIC", "HEBREW", "VARIATION")
#: Letters with a diacritic that have no Unicode decomposition.
_BASE_LETTERS = str.maketrans("øłđħ\N{LATIN SMALL LETTER DOTLESS I}", "oldhi")
_QUERY_PART = re.compile(r'["“”„](?P<quoted>[^"“”„]*)["“”]|[^\s"“”„]+')
_JSON_ESCAPE = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\[\\nrt]")


class _FoldingTable(dict[int, str]):
    """A table for `str.translate` that computes each entry on first use."""

    def __missing__(self, code_point: int) -> str:
        self[code_point] = folded = _fold_character(chr(code_point))
        return folded


def _fold_character(character: str) -> str:
    """Return `character` without case and accents, a space for a separator, or a padded token."""
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    if category[0] == "M" and name.startswith(_OPTIONAL_MARKS):
        return ""
    if category == "Cf" and character != "\N{ZERO WIDTH SPACE}":
        return ""
    if category == "So" or (category[0] in "LMN" and name.startswith(_UNSPACED_SCRIPTS)):
        return f" {character} "
    if category[0] not in "LMN":
        return " "
    decomposed = unicodedata.normalize("NFD", character.casefold())
    if decomposed == character:
        return character.translate(_BASE_LETTERS)
    return "".join(map(_fold_character, decomposed))


_FOLDING_TABLE = _FoldingTable()
_ASCII_FOLDING_TABLE = "".join(_fold_character(chr(code)) for code in range(128)).encode() * 2


class Phrase(Struct, frozen=True):
    """Tokens that must be adjacent, in this order, in one message."""

    tokens: tuple[str, ...]
    #: True if the last token also matches the longer tokens that begin with it.
    is_prefix: bool = False


def fold_text(text: str) -> str:
    """Return the tokens of `text`, separated by one or more spaces and not yet truncated."""
    if text.isascii():
        return text.encode().translate(_ASCII_FOLDING_TABLE).decode()
    return unicodedata.normalize("NFKC", text).translate(_FOLDING_TABLE)


def tokenize_text(text: str) -> list[str]:
    return [token[:MAX_TOKEN_LENGTH] for token in fold_text(text).split()]


def iter_searchable_text(messages: Sequence[Message]) -> Iterator[str]:
    """Yield the non-empty fields of `messages` that a search examines."""
    for message in messages:
        if message.text:
            yield message.text
        if message.note:
            yield message.note
        for call in message.tool_calls:
            yield call.name
            yield _JSON_ESCAPE.sub(_decode_json_escape, call.arguments)


def _decode_json_escape(match: re.Match[str]) -> str:
    if match[0][1] != "u":
        return " "
    return bytes.fromhex(match[0].replace("\\u", "")).decode("utf-16-be", errors="replace")


def parse_query(query: str) -> list[Phrase]:
    """Return the phrases that a session must all contain. Only double quotes are syntax.

    Text between quotes is one phrase of whole words. Any other run of non-space characters, such
    as `ORD-123`, is a phrase whose last word may be incomplete. Raises MonitorError if `query`
    exceeds MAX_QUERY_LENGTH or MAX_QUERY_TOKEN_COUNT.
    """
    phrases = []
    for match in _QUERY_PART.finditer(query[:MAX_QUERY_LENGTH]):
        if tokens := tokenize_text(match[0]):
            is_prefix = match["quoted"] is None and len(tokens[-1]) >= MIN_PREFIX_LENGTH
            phrases.append(Phrase(tuple(tokens), is_prefix))
    phrases = list(dict.fromkeys(phrases))
    token_count = sum(len(phrase.tokens) for phrase in phrases)
    if len(query) > MAX_QUERY_LENGTH or token_count > MAX_QUERY_TOKEN_COUNT:
        raise MonitorError(
            f"The search text exceeds {MAX_QUERY_LENGTH:,} characters or "
            f"{MAX_QUERY_TOKEN_COUNT} words. Shorten it."
        )
    return phrases


def find_phrase_spans(text: str, phrases: Sequence[Phrase]) -> list[tuple[int, int, Phrase]]:
    """Return `(start, end, phrase)` for each occurrence in `text`, which must be in form NFKC."""
    folded_text = f" {text.translate(_FOLDING_TABLE)} "
    matches = [
        (match, phrase)
        for phrase in phrases
        for match in re.finditer(_build_phrase_pattern(phrase), folded_text)
    ]
    if not matches:
        return []
    # The index in `text` of each character of `folded_text`, after its leading space.
    indexes = [index for index, source in enumerate(text) for _ in _FOLDING_TABLE[ord(source)]]
    spans = [
        (indexes[match.start() - 1], indexes[match.end() - 2] + 1, phrase)
        for match, phrase in matches
    ]
    return sorted(spans, key=lambda span: span[:2])


def _build_phrase_pattern(phrase: Phrase) -> str:
    patterns = [
        re.escape(token) + ("[^ ]*" if len(token) == MAX_TOKEN_LENGTH else "")
        for token in phrase.tokens
    ]
    return f"(?<= ){' +'.join(patterns)}{'[^ ]*' if phrase.is_prefix else '(?= )'}"
