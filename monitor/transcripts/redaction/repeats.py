"""The search for a value that was redacted earlier, of which only a keyed digest is stored.

A digest is `category:tag:mode:check`, and for words also `:head:length:before:after`:

- `tag` is the hash in the value's placeholder, and `check` a 32-bit hash of the value.
- `mode` says how to compare: as a `number`, a `date`, `words`, or a capitalized `name`.
- `head` is the length and an 8-bit hash of the first word, which selects the candidates.
- `length` counts the letters and digits, and `before` and `after` the symbols around them.

A date has one more field, an 8-bit hash of its year, which selects the candidates.
"""

import hashlib
import re
import string
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from monitor.transcripts.redaction.answers import MAX_SHORT_TEXT_LENGTH
from monitor.transcripts.redaction.cues import has_cjk
from monitor.transcripts.redaction.dates import DATE_PATTERN, normalize_date
from monitor.transcripts.redaction.numbers import is_needed_number
from monitor.transcripts.redaction.view import (
    CJK,
    SensitiveMatch,
    TextView,
    extract_digits,
)
from monitor.transcripts.redaction.vocabulary import AMBIGUOUS_NAMES, COMMON_WORDS, THING_WORDS

_WORD = re.compile(rf"[{CJK}]|[^\W_{CJK}]++")
_WORD_AT_BOUNDARY = re.compile(rf"[{CJK}]|(?<![^\W_{CJK}])[^\W_{CJK}]++")
_NEXT_WORD = re.compile(rf"[^\w\x01\x02]{{0,3}}+_?([{CJK}]|[^\W_{CJK}]++)")
_ALPHANUMERICS_ONLY = bytes(
    code if chr(code) in string.ascii_lowercase + string.digits else 0x20 for code in range(256)
)
_NUMBER = re.compile(r"[0-9](?<![0-9A-Za-z_][0-9])[0-9]*+(?:[ ()./,:-]{1,2}[0-9]++)*+")
_NUMBER_GROUP = re.compile(r"[^ ,]+(?:,[0-9]+)*")
_MAX_GROUP_COUNT = 7
_YEAR = re.compile(r"[0-9][0-9](?![0-9:])")
_MAX_DATE_LENGTH = 32
_MAX_VALUE_LENGTH = 500
_SYMBOL = re.compile(r"[^\w\s\"'\\\x01\x02]")
_PRONOUN_OR_NUMBER = re.compile(r" (?:[0-9]|(?:i|you|we|it|the|this|that|be)\b)")


class _WordDigest(NamedTuple):
    placeholder: str
    mode: str
    check: str
    length: int
    symbols_before: int
    symbols_after: int


#: (start, end, placeholder)
type Replacement = tuple[int, int, str]


class ValueHasher:
    """Computes the keyed hashes in placeholders and digests."""

    def __init__(self, key: bytes) -> None:
        self._state = hashlib.blake2s(key=key, digest_size=2)
        self._check_state = hashlib.blake2s(key=key, digest_size=4)
        self.compute_check: Callable[[str], str] = lru_cache(maxsize=8192)(self._compute_check)

    def _compute_check(self, value: str) -> str:
        state = self._check_state.copy()
        state.update(value.encode())
        return state.hexdigest()

    def compute_tag(self, canonical: str) -> str:
        """Return the hash in the placeholder of the value `canonical`."""
        state = self._state.copy()
        state.update(canonical.encode())
        return state.hexdigest()

    def build_digests(self, view: TextView, match: SensitiveMatch, tag: str) -> Iterator[str]:
        """Yield the digests by which `KnownValues` finds other occurrences of `match`."""
        category, canonical = match.category, match.canonical
        value = view.folded[match.start : match.end]
        prefix = f"{category}:{tag}"
        if category == "email" or not canonical or len(value) > _MAX_VALUE_LENGTH:
            return
        if category == "birth_date" and normalize_date(value):
            year_hash = self.compute_check(canonical.partition("-")[0].zfill(2))[:2]
            yield f"{prefix}:date:{self.compute_check(canonical)}:{year_hash}"
            if not value.isdigit():
                return
            canonical = value
        if canonical.isascii() and canonical.isdigit():
            if len(canonical) >= (3 if category == "secret" else 4):
                yield f"{prefix}:number:{self.compute_check(canonical)}"
            return
        words = _WORD.findall(value)
        joined = "".join(words)
        mode = "words"
        if category == "name":
            if joined != canonical:  # The match starts with a particle, as in "van der Berg".
                words, joined = _WORD.findall(value.rpartition(" ")[2]), canonical
            is_lowercase = view.text[match.start : match.end].islower()
            if not (is_lowercase or has_cjk(value)) or joined in AMBIGUOUS_NAMES:
                mode = "name"
        is_ambiguous = mode == "name" and joined in AMBIGUOUS_NAMES
        is_ordinary = value in COMMON_WORDS or value in THING_WORDS
        if len(joined) < (2 if category == "name" else 3) or (is_ordinary and not is_ambiguous):
            return
        before = after = 0
        if category in ("secret", "custom"):
            before = value.index(words[0])
            after = len(value) - value.rindex(words[-1]) - len(words[-1])
        variants = [words]
        if has_cjk(value):
            if category == "name" and len(words) in (3, 4):
                variants += [words[:2], words[-2:]]
        elif len(words) > 1 and category in ("bank_account", "national_id", "passport"):
            variants.append([joined])
        elif category == "address" and "," in value:
            street = _WORD.findall(value.partition(",")[0])
            variants += [street] if len(street) >= 3 else []
        for variant in variants:
            text = "".join(variant)
            head = f"{len(variant[0])}.{self.compute_check(variant[0])[:2]}"
            yield f"{prefix}:{mode}:{self.compute_check(text)}:{head}:{len(text)}:{before}:{after}"


class KnownValues:
    """An index of digests."""

    def __init__(self, hasher: ValueHasher, digests: Iterable[str], exempt: frozenset[str]) -> None:
        self._compute_check = hasher.compute_check
        self._numbers: dict[str, str] = {}
        self._dates: dict[str, str] = {}
        self._year_hashes: set[str] = set()
        #: By the length of the first word, then by its hash, then by the length of the value.
        self._words: dict[int, dict[str, dict[int, dict[str, _WordDigest]]]] = {}
        #: The words of the texts so far, and those of them that may start a value.
        self._seen_words: set[str] = set()
        self._candidates: dict[str, dict[int, dict[str, _WordDigest]]] = {}
        # Sorted, so that the result does not depend on the order in which turns arrive.
        for digest in sorted(digests):
            category, tag, mode, check, *word_fields = digest.split(":")
            if category in exempt:
                continue
            placeholder = f"[{category}:{tag}]"
            if mode == "number":
                self._numbers[check] = placeholder
                continue
            if mode == "date":
                self._dates[check] = placeholder
                self._year_hashes.update(word_fields)
                continue
            head_length, head_hash = word_fields[0].split(".")
            word = _WordDigest(placeholder, mode, check, *map(int, word_fields[1:]))
            by_length = self._words.setdefault(int(head_length), {}).setdefault(head_hash, {})
            by_length.setdefault(word.length, {})[check] = word

    def find_repeats(self, view: TextView) -> Iterator[Replacement]:
        """Find the occurrences of the indexed values in `view`."""
        if self._words:
            yield from self._find_words(view)
        if self._numbers:
            yield from self._find_numbers(view)
        if self._dates:
            yield from self._find_dates(view)

    def _find_dates(self, view: TextView) -> Iterator[Replacement]:
        for year in _YEAR.finditer(view.folded):
            if self._compute_check(year[0])[:2] not in self._year_hashes:
                continue
            start, end = max(0, year.start() - _MAX_DATE_LENGTH), year.end() + _MAX_DATE_LENGTH
            for date in DATE_PATTERN.finditer(view.folded, start, end):
                placeholder = self._dates.get(self._compute_check(normalize_date(date[0])))
                if placeholder and date.start() <= year.start() < date.end():
                    yield *date.span(), placeholder

    def _find_numbers(self, view: TextView) -> Iterator[Replacement]:
        for number in _NUMBER.finditer(view.text):
            if len(number[0]) < 3 or re.match("[A-Za-z_]", view.text[number.end() :][:1]):
                continue
            groups = [group.span() for group in _NUMBER_GROUP.finditer(view.text, *number.span())]
            for index, (start, _) in enumerate(groups):
                for _, end in groups[index : index + _MAX_GROUP_COUNT]:
                    if placeholder := self._look_up_number(view, start, end):
                        is_enclosed = ")" in view.text[start:end] and view.text[start - 1] == "("
                        yield start - is_enclosed, end, placeholder

    def _look_up_number(self, view: TextView, start: int, end: int) -> str | None:
        value = view.text[start:end]
        digits = extract_digits(value)
        if len(digits) > 40 or (len(digits) < 8 and re.search("[.,:/]", value)):
            return None
        placeholder = self._numbers.get(self._compute_check(digits))
        if not placeholder and 9 < len(digits) <= 15:
            placeholder = self._numbers.get(self._compute_check(digits[-9:]))
            return placeholder if placeholder and placeholder.startswith("[phone") else None
        if placeholder and len(digits) < 6:
            # A short number can be equal to the value by chance.
            is_too_short = len(digits) <= 3 and len(view.text) > MAX_SHORT_TEXT_LENGTH
            if is_too_short or is_needed_number(view, start, end):
                return None
        return placeholder

    def _find_words(self, view: TextView) -> Iterator[Replacement]:
        folded = view.folded
        if folded.isascii():
            words = set(folded.encode().translate(_ALPHANUMERICS_ONLY).decode().split())
        else:
            words = set(_WORD.findall(folded))
        self._candidates |= {
            word: by_length
            for word in words - self._seen_words
            if (by_hash := self._words.get(len(word)))
            and (by_length := by_hash.get(self._compute_check(word)[:2]))
        }
        self._seen_words |= words
        for word in self._candidates.keys() & words:
            start = folded.find(word)
            while start >= 0:
                head = _WORD_AT_BOUNDARY.match(folded, start)
                if head and head[0] == word:
                    yield from self._match_words(view, head, self._candidates[word])
                start = folded.find(word, start + len(word))

    def _match_words(
        self, view: TextView, head: re.Match[str], by_length: dict[int, dict[str, _WordDigest]]
    ) -> Iterator[Replacement]:
        start, end = head.span()
        joined, max_length = head[0], max(by_length)
        while True:
            digests = by_length.get(len(joined))
            digest = digests.get(self._compute_check(joined)) if digests else None
            if digest and _is_same_use(view, start, end, digest):
                yield *_include_symbols(view.text, start, end, digest), digest.placeholder
            if len(joined) >= max_length or not (word := _NEXT_WORD.match(view.folded, end)):
                return
            joined, end = joined + word[1], word.end()


def _is_same_use(view: TextView, start: int, end: int, digest: _WordDigest) -> bool:
    """Return False for a name inside an identifier, or one that is used as an ordinary word."""
    if not digest.placeholder.startswith("[name"):
        return True
    text = view.text
    if "_" in (text[start - 1 : start], text[end : end + 1]):
        return False
    if view.folded[start:end] in AMBIGUOUS_NAMES:
        if text[start].islower():
            return len(text) <= MAX_SHORT_TEXT_LENGTH and start == 0 and len(text.split()) <= 2
        is_after_number = text[max(0, start - 2) : start - 1].isdigit()
        is_date_or_verb = is_after_number or _PRONOUN_OR_NUMBER.match(view.folded, end)
        return not is_date_or_verb
    # In lower case, a short name is too often an ordinary word, unless it is a value of JSON.
    is_quoted = text[start - 1 : start] == '"'
    return digest.mode == "words" or not text[start].islower() or is_quoted or end - start > 5


def _include_symbols(text: str, start: int, end: int, digest: _WordDigest) -> tuple[int, int]:
    for _ in range(digest.symbols_before):
        start -= bool(start and _SYMBOL.match(text, start - 1))
    for _ in range(digest.symbols_after):
        end += bool(_SYMBOL.match(text, end))
    return start, end
