"""The search for cue phrases, such as "date of birth", that say what a nearby value is."""

import re
import string
from collections.abc import Container, Iterable
from functools import cache
from itertools import product
from typing import NamedTuple

from monitor.transcripts.redaction.lexicon import CUE_PHRASES
from monitor.transcripts.redaction.view import CJK, TextView

#: The kinds of cue that label a value which must be kept.
NEEDED_KINDS = frozenset({"needed", "error"})
#: The kinds of cue that are frequent in any text, and matter only before a capitalized word.
FREQUENT_KINDS = frozenset({"introduction", "greeting"})

_LETTERS_ONLY = bytes(code if chr(code) in string.ascii_lowercase else 0x20 for code in range(256))
_CJK_CHARACTER = re.compile(f"[{CJK}]")
# What may separate a label from its value: punctuation, and a few words without digits.
_LABEL_GAP = re.compile(
    r"(?:[^\w.!?\n\x01\x02\u3002]|\.(?= ?\Z)|\n(?=\W*\Z)"
    r"|[\u53f7\u7801\u756a\u662f\u4e3a\u306f\u304c]"
    r"|(?:numbers?|num|no\.?|nr\.?|n[o\u00b0\u00ba]?|id|code|is|was|are|were|s|numero|nummer|es|e"
    r"|est|ist|lautet|le|el|o|il|the|of|de|reads|says)(?![a-z])"
    r"|(?<![a-z0-9])[a-z]{0,4}[0-9][\w-]{3,30}+(?:,| and| or| y| e| et| und) )*+"
)
_MAX_LABEL_GAP_LENGTH = 120


class Cue(NamedTuple):
    """A phrase of `CUE_PHRASES[kind]` at `start:end` of a view."""

    start: int
    end: int
    kind: str


def _expand_phrases(phrases: str) -> Iterable[str]:
    for phrase in phrases.split(","):
        yield from map(" ".join, product(*(word.split("/") for word in phrase.split())))


def _build_trie_pattern(phrases: Iterable[str]) -> str:
    """Return a pattern for the longest of `phrases`, which tests each shared prefix once."""
    suffixes_by_initial: dict[str, list[str]] = {}
    for phrase in phrases:
        suffixes_by_initial.setdefault(phrase[:1], []).append(phrase[1:])
    is_optional = suffixes_by_initial.pop("", None) is not None
    branches = [
        re.escape(initial) + _build_trie_pattern(suffixes)
        for initial, suffixes in suffixes_by_initial.items()
    ]
    if not branches or (len(branches) == 1 and not is_optional):
        return "".join(branches)
    return f"(?:{'|'.join(branches)}){'?' if is_optional else ''}"


def replace_non_letters(folded: str) -> bytes:
    """Return `folded` with a space for each character that is not an ASCII letter."""
    return folded.encode("ascii", "replace").translate(_LETTERS_ONLY)


def split_words(folded: str) -> list[bytes]:
    """Return the runs of ASCII letters in `folded`. This is far cheaper than any pattern."""
    return replace_non_letters(folded).split()


def _index_phrases(kinds: Container[str]) -> dict[bytes, list[str]]:
    """Return the Latin phrases of `kinds` by their longest word."""
    index: dict[bytes, list[str]] = {}
    for phrase, kind in _KIND_BY_PHRASE.items():
        if kind in kinds and phrase not in _CJK_PHRASES:
            index.setdefault(max(split_words(phrase), key=len), []).append(phrase)
    return index


_KIND_BY_PHRASE = {
    phrase: kind for kind, phrases in CUE_PHRASES.items() for phrase in _expand_phrases(phrases)
} | {"a/c": "bank_account"}
_CJK_PHRASES = {phrase for phrase in _KIND_BY_PHRASE if _CJK_CHARACTER.search(phrase)}
_SENSITIVE_PHRASES = _index_phrases(CUE_PHRASES.keys() - NEEDED_KINDS - FREQUENT_KINDS)
_SENSITIVE_WORDS = frozenset(_SENSITIVE_PHRASES)
_FREQUENT_PHRASES = _index_phrases(FREQUENT_KINDS)
_FREQUENT_WORDS = frozenset(_FREQUENT_PHRASES)
_CAPITAL_AFTER_CUE = re.compile(r"(?: [a-z]{1,3})??[,:]? ?[^\Wa-z0-9](?<! I)")
_JSON_KEY_END = re.compile(r"[\w -]{0,30}+\\*+[\"'] ?:")


@cache
def _compile_cue_pattern(*, include_cjk: bool) -> re.Pattern[str]:
    """Return a pattern whose group 1 is a cue. It never matches a cue at offset 0."""
    latin = rf"{_build_trie_pattern(sorted(_KIND_BY_PHRASE.keys() - _CJK_PHRASES))}(?![a-z0-9_])"
    if include_cjk:
        cjk = _build_trie_pattern(sorted(_CJK_PHRASES))
        return re.compile(rf"(?!\A)({cjk}|(?<![a-z0-9_]){latin})")
    # `re` skips quickly to a leading character class, but tests a lookbehind at every offset.
    return re.compile(rf"[^a-z0-9_]({latin})")


def can_have_cue(
    view: TextView, words: Iterable[bytes], ignored_kinds: Container[str] = ()
) -> bool:
    """Return whether `view`, which consists of `words`, may have a cue for a sensitive value."""
    folded = view.folded
    for word in _SENSITIVE_WORDS.intersection(words):
        for phrase in _SENSITIVE_PHRASES[word]:
            if phrase in folded and _KIND_BY_PHRASE[phrase] not in ignored_kinds:
                return True
    return has_cjk(folded)


def can_have_introduction(view: TextView, words: Iterable[bytes]) -> bool:
    """Return whether `view` has a greeting or an introduction before a capitalized word."""
    for word in _FREQUENT_WORDS.intersection(words):
        for phrase in _FREQUENT_PHRASES[word]:
            offset = view.folded.find(phrase)
            while offset >= 0:
                if _CAPITAL_AFTER_CUE.match(view.text, offset + len(phrase)):
                    return True
                offset = view.folded.find(phrase, offset + 1)
    return False


def has_cjk(text: str) -> bool:
    """Return whether `text` has a Chinese or Japanese character."""
    return not text.isascii() and bool(_CJK_CHARACTER.search(text))


def find_cues(view: TextView, start: int = 0, end: int | None = None) -> list[Cue]:
    """Return the cues in `start:end` of `view`, in order, except those in the keys of JSON."""
    folded = view.folded
    offset = start - 1
    text = folded[offset:end] if start else f" {folded[:end]}"
    return [
        Cue(offset + match.start(1), offset + match.end(), _KIND_BY_PHRASE[match[1]])
        for match in _compile_cue_pattern(include_cjk=has_cjk(text)).finditer(text)
        if not _JSON_KEY_END.match(folded, offset + match.end())
    ]


def has_needed_label(view: TextView, start: int) -> bool:
    """Return whether a label such as "order number" precedes the value at `start`."""
    cues = find_cues(view, max(0, start - _MAX_LABEL_GAP_LENGTH), start)
    if not cues or cues[-1].kind not in NEEDED_KINDS:
        return False
    return bool(_LABEL_GAP.fullmatch(view.folded, cues[-1].end, start))
