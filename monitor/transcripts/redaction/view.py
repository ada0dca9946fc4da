"""The normalized form of a text, in which values are searched."""

import re
import unicodedata
from bisect import bisect_right
from typing import NamedTuple

PLACEHOLDER_PATTERN = re.compile(
    r"\[(?:secret|email|phone|card|bank_account|national_id|passport|birth_date|address|name|custom)"
    r":[0-9a-f]{4}\]"
)
#: In a view, each character of a placeholder is `MASK`, or `NAME_MASK` if it stands for a name.
MASK = "\x01"
NAME_MASK = "\x02"
#: Character class contents: Chinese and Japanese characters, and letters of scripts with spaces.
CJK = "\u3005\u3041-\u30fa\u30fc\u3400-\u9fff\uff66-\uff9f"
LETTER = "A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f\u0370-\u052f\u1e00-\u1eff"
UPPERCASE = "".join(filter(str.isupper, map(chr, range(0x41, 0x430))))

# JSON escapes at any depth of nesting, and invisible characters.
_ESCAPE = re.compile(
    r"\\(?<!\\\\)\\*+(?:([nrt])|u([0-9a-fA-F]{4}))|[\u00ad\u200b-\u200f\u2060\ufeff]"
)
_ESCAPED_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t"}
_PROLONGED_SOUND_MARK = re.compile("(?<=[0-9])[\u30fc\uff70](?=[0-9])")
_ASCII_EQUIVALENTS = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},
    **{zero + digit: 0x30 + digit for zero in (0x660, 0x6F0, 0x966) for digit in range(10)},
    **dict.fromkeys((0xA0, 0x2007, 0x2009, 0x202F, 0x3000), 0x20),
    **dict.fromkeys((0x2010, 0x2011, 0x2012, 0x2013, 0x2212), 0x2D),
    0x2019: 0x27,
}
_UNACCENTED_LETTERS = {
    code: ord(base)
    for code in range(0xC0, 0x250)
    if (base := unicodedata.normalize("NFD", chr(code))[0]).isascii()
}
_NON_ALPHANUMERIC = re.compile(r"[\W_]+")
_NON_DIGIT = re.compile(r"[^0-9]+")


class SensitiveMatch(NamedTuple):
    """A value at `start:end` of a view. All its notations have the same `canonical` form."""

    start: int
    end: int
    category: str
    canonical: str


def fold_case(text: str) -> str:
    """Return `text` in lower case and without accents. The length does not change."""
    return (text if text.isascii() else text.translate(_UNACCENTED_LETTERS)).lower()


def extract_digits(text: str) -> str:
    """Return the ASCII digits of `text`."""
    return _NON_DIGIT.sub("", text)


def extract_alphanumerics(text: str) -> str:
    """Return the case-folded letters and digits of `text`."""
    return _NON_ALPHANUMERIC.sub("", fold_case(text))


def _mask_placeholder(match: re.Match[str]) -> str:
    return (NAME_MASK if match[0].startswith("[name") else MASK) * len(match[0])


class TextView:
    """A text with escapes decoded, full-width characters narrowed and placeholders masked."""

    __slots__ = ("_offsets", "_shifts", "folded", "text")

    def __init__(self, source: str) -> None:
        self._offsets: list[int] = []
        self._shifts: list[int] = []
        text = source
        if "[" in text:
            text = PLACEHOLDER_PATTERN.sub(_mask_placeholder, text)
        if "\\" in text or not text.isascii():
            text = _ESCAPE.sub(self._decode_escape, text)
            if not text.isascii():
                text = _PROLONGED_SOUND_MARK.sub("-", text.translate(_ASCII_EQUIVALENTS))
        self.text = text
        #: `text` after `fold_case`, with the same offsets.
        self.folded = fold_case(text)

    def _decode_escape(self, match: re.Match[str]) -> str:
        decoded = ""
        if match[1]:
            decoded = _ESCAPED_CHARACTERS[match[1]]
        elif match[2]:
            code = int(match[2], 16)
            is_structural = code in (0x22, 0x27, 0x5C)
            decoded = "\ufffd" if is_structural or 0xD800 <= code <= 0xDFFF else chr(code)
        shift = (self._shifts[-1] if self._shifts else 0) + len(match[0]) - len(decoded)
        self._offsets.append(match.end() - shift)
        self._shifts.append(shift)
        return decoded

    def get_source_offset(self, offset: int) -> int:
        """Convert an offset in `text` to the offset in the source text."""
        index = bisect_right(self._offsets, offset)
        return offset + self._shifts[index - 1] if index else offset

    def build_match(self, start: int, end: int, category: str) -> SensitiveMatch:
        """Return the match for `start:end`, with the canonical form that `category` uses."""
        value = self.text[start:end]
        if category == "phone":
            # The last nine digits are the same with and without a country code or a trunk zero.
            value = extract_digits(value)[-9:]
        elif category == "secret":
            value = digits if (digits := re.sub("[ -]", "", value)).isdigit() else value
        elif category != "custom":
            value = extract_alphanumerics(value)
        return SensitiveMatch(start, end, category, value)
