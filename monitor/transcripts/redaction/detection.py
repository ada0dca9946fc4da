"""Selection of the detectors that can match in a text."""

import re
import string
from collections.abc import Callable, Iterator

from monitor.transcripts.redaction import addresses, credentials, emails, fields, numbers
from monitor.transcripts.redaction.cues import (
    can_have_cue,
    can_have_introduction,
    has_cjk,
    split_words,
)
from monitor.transcripts.redaction.statements import find_stated_values
from monitor.transcripts.redaction.view import SensitiveMatch, TextView

type Detector = Callable[[TextView], Iterator[SensitiveMatch]]

# A regular expression takes microseconds to find nothing. With these tables, `bytes.translate` and
# a substring search rule out most patterns in a fraction of that time.
_DIGIT_SEPARATORS = b" ()./-"
_TOKEN_CHARACTERS = (string.ascii_letters + string.digits + "_-.").encode()
_TOKEN_CHARACTERS_AS_X = bytes.maketrans(_TOKEN_CHARACTERS, b"x" * len(_TOKEN_CHARACTERS))
_CHARACTER_CLASSES = bytes.maketrans(
    (string.ascii_letters + string.digits).encode(), b"a" * 26 + b"A" * 26 + b"0" * 10
)
# In terms of character classes: a part of each national id without a run of eight digits.
_NATIONAL_ID_WITH_LETTER = re.compile(r"00(?:00-?A| 00 00 A|A00A000A|\.000-A)")
_HEADER_WORDS = frozenset({b"bearer", b"authorization", b"cookie"})
# The kinds of cue whose values have at least seven digits.
_LONG_NUMBER_KINDS = frozenset({"phone", "card", "account"})


def select_detectors(view: TextView) -> list[Detector]:
    """Return the detectors that could match in `view`. An earlier one wins for an equal span."""
    text, folded = view.text, view.folded
    data = text.encode("ascii", "replace")
    class_bytes = data.translate(_CHARACTER_CLASSES)
    classes = class_bytes.decode()  # `in` is four times as fast on str as on bytes.
    words = frozenset(split_words(folded))
    detectors: list[Detector] = []
    if "PRIVATE KEY" in text:
        detectors.append(credentials.find_private_keys)
    if "x" * 20 in data.translate(_TOKEN_CHARACTERS_AS_X).decode():
        detectors.append(credentials.find_tokens)
    if "/" in text:
        detectors.append(credentials.find_url_secrets)
    if (
        "@" in text
        or "%40" in text
        or b"dot" in words
        or (b"at" in words and ("at]" in folded or "at)" in folded))
    ):
        detectors.append(emails.find_emails)
    has_option = " -" in text and (" -a" in classes or " -A" in classes or " --" in text)
    if has_option or "/user:" in text or b"identified" in words or b"securestring" in words:
        detectors.append(credentials.find_command_secrets)
    if not words.isdisjoint(_HEADER_WORDS):
        detectors.append(credentials.find_header_secrets)
    has_colon = ":" in text
    if (has_colon or "=>" in text) and ('"' in text or "'" in text):
        detectors.append(fields.find_json_values)
    if (
        "=" in text
        or "</" in text
        or (has_colon and ("a:" in classes or "A:" in classes or "0: " in classes))
    ):
        detectors.append(fields.find_assigned_values)
    has_digit = "0" in classes
    digits = class_bytes.translate(None, _DIGIT_SEPARATORS).decode()
    has_long_number = "0" * 8 in digits
    if has_digit:
        if has_long_number and ("AA00" in classes or "aa00" in classes):
            detectors.append(numbers.find_ibans)
        if "0" * 14 in digits:
            detectors.append(numbers.find_card_numbers)
    ignored_kinds = () if "0000000" in digits else _LONG_NUMBER_KINDS
    if can_have_cue(view, words, ignored_kinds) or can_have_introduction(view, words):
        detectors.append(find_stated_values)
    if has_digit:
        if has_long_number or _NATIONAL_ID_WITH_LETTER.search(classes):
            detectors.append(numbers.find_national_ids)
        if has_long_number:
            detectors.append(numbers.find_phone_numbers)
        # A house number has at most five digits.
        if "0" in classes.replace("000000", "") and addresses.can_have_street(view, words):
            detectors.append(addresses.find_streets)
    if has_cjk(text):
        detectors.append(addresses.find_cjk_streets)
    return detectors
