"""Detection of numbers by their format and checksum: cards, phones, IBANs and national ids."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from importlib import import_module

lazy import phonenumbers
lazy from stdnum import iban, luhn

from monitor.transcripts.redaction.cues import has_needed_label
from monitor.transcripts.redaction.keys import classify_key
from monitor.transcripts.redaction.view import SensitiveMatch, TextView, extract_digits

_DIGIT_RUN = re.compile(r"[+(0-9][+0-9()./ -]{5,}[0-9]")
_NEXT_GROUP = re.compile(r"[ -][0-9]{4}")
_NUMBER_START = r"(?<![A-Za-z0-9])(?<![0-9][.,])"
_NUMBER_END = r"(?![0-9A-Za-wyz]|[.,][0-9]{1,2}(?![0-9/]))"
_CARD = re.compile(
    r"""(?<![A-Za-z0-9])(?<![0-9]\.)(?P<number>
      [2-6][0-9]{13,18}
    | [2-6][0-9]{3}(?:[. -]{1,3}[0-9]{4}){3}
    | 3[0-9]{3}[ -][0-9]{6}[ -][0-9]{4,5}
    | 3[0-9]{3}(?:[ -][0-9]{4}){2}[ -][0-9]{2,3}
    | (?P<mistyped>(?<![0-9][ -])[45][0-9]{3}(?:[ -][0-9]{3,5}){3}(?![ -]?[0-9]))
    )(?![0-9A-Za-z])(?:[ -][0-9]{3}(?![0-9]))?""",
    re.VERBOSE,
)
_ISSUER_RANGES = re.compile(
    r"""4\d{15}(?:\d{3})?                                               # Visa
    | (?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}  # Mastercard
    | 3[47]\d{13}                                                       # American Express
    | 3(?:0[0-5]|[689]\d)\d{11}(?:\d\d)?                                # Diners Club
    | (?:6011|64[4-9]\d|6[257]\d\d|35[2-8]\d|220[0-4]|50[123]8|6304)\d{12,15}  # Discover and others
    """,
    re.VERBOSE,
)
# The group `certain` is always a phone number. Any other match is one unless it is labelled as
# another kind of number. A group that is named after regions must be valid in one of them.
_PHONE = re.compile(
    rf"""{_NUMBER_START}(?:
      (?P<certain>
        \+1[. -]?\(?[0-9]{{3}}\)?[. -]?[0-9]{{3}}[. -]?[0-9]{{4}}
      | (?!\+[0-9]+\.[0-9]+(?![.0-9]))\(?\+[ ]?[1-9](?:[()./ -]{{0,3}}[0-9]){{7,14}}
      | (?:1[ -]?)?\([0-9]{{3}}\)[ -]?[0-9]{{3}}[. -]?[0-9]{{4}} )
    | (?<![0-9A-Za-z][/_-])(?<!\#)(?!\d\d?[./-]\d\d?[./-](?:\d{{4}}|\d\d(?![./-]?\d)))(?:
        (?:1[. -])?[0-9]{{3}}[. -][0-9]{{3}}[. -][0-9]{{4}}
      | (?<![ ][0-9]{{4}}[ ])(?![0-9]{{9}})\(?0[1-9](?:[()./ -]{{0,3}}[0-9]){{8,10}}
      | (?<![ ][0-9]{{4}}[ ])00[1-9][0-9]{{0,2}}[ ](?:[() -]{{0,2}}[0-9]){{7,12}}
      | \([0-9]{{2}}\)[ ]?(?:9[ ])?[0-9]{{4,5}}[ -]?[0-9]{{4}}
      | 07[0-9]{{9}}
      | (?<![0-9][ ])(?:
          (?P<ES_PT>[26-9][0-9]{{2}}(?:(?:[ -][0-9]{{3}}){{2}}|(?:[ .-][0-9]{{2}}){{3}})
            | 9[0-9][ ][0-9]{{3}}(?:[ ][0-9]{{2}}){{2}})
        | (?P<IT>3[0-9]{{2}}[ /-](?:[0-9]{{6,7}}|[0-9]{{2,4}}[ ][0-9]{{2,4}}(?:[ ][0-9]{{2,3}})?))
        | (?P<CN>1[3-9][0-9][ -]?[0-9]{{4}}[ -]?[0-9]{{4}})
        | (?P<BR_MX>[1-9]{{2}}[ ](?:9[ ]?)?[0-9]{{4}}[ -][0-9]{{4}}|[1-9]{{2}}[ ]?9[0-9]{{8}})
        | (?P<IN>[6-9][0-9]{{4}}[ -][0-9]{{5}})
        | (?P<DE_FR_JP>01[5-7][0-9]{{8,9}}|0[67][0-9]{{8}}|0[89]0[0-9]{{8}})
        )(?![ ][0-9]{{3}})
      )(?![_-][0-9A-Za-z])
    ){_NUMBER_END}""",
    re.VERBOSE,
)
NON_PHONE_NUMBER = re.compile(
    r"\d{4}([./-])\d\d?\1\d\d?(?: .*)?|\d\d?([./-])\d\d?\2(?:19|20)\d\d(?: .*)?"
    r"|\d{1,3}(?:\.\d{1,3}){3}|\d+\.\d{1,2}"
)
_IBAN = re.compile(
    r"(?<![a-z0-9])[a-z]{2}[0-9]{2}(?:[ -]?[a-z0-9]{4}){2,7}(?:[ -]?[a-z0-9]{1,3})?(?![a-z0-9])"
)
# Formats that are distinctive without a cue. Each group is named after its python-stdnum module.
# An id that is only digits needs a cue, because many order numbers would pass its checksum.
_NATIONAL_ID = re.compile(
    r"""(?<![A-Za-z0-9_/\#-])(?<![0-9][ .])(?=[A-Z]{0,6}[ ]?[0-9])(?:
      (?P<us_ssn>[0-9]{3}[ ][0-9]{2}[ ][0-9]{4})
    | [0-9]{3}-[0-9]{2}-[0-9]{4} | [0-9]{3}\.[0-9]{3}\.[0-9]{3}-[0-9]{2}
    | [A-CEGHJ-PR-TW-Z]{2}(?:[ ][0-9]{2}){3}[ ][A-D] | [A-CEGHJ-PR-TW-Z]{2}[0-9]{6}[A-D]
    | (?P<in__aadhaar>[2-9][0-9]{3}[ -][0-9]{4}[ -][0-9]{4})
    | (?P<in__pan>[A-Z]{5}[0-9]{4}[A-Z])
    | (?P<es_dni>[0-9]{8}-?[A-Z]) | (?P<es_nie>[XYZ]-?[0-9]{7}-?[A-Z])
    | (?P<cl_rut>[0-9]{1,2}\.[0-9]{3}\.[0-9]{3}-[0-9Kk])
    | [A-Z]{6}[0-9]{2}[A-EHLMPRST][0-9]{2}[A-Z][0-9]{3}[A-Z]
    | [A-Z]{4}[0-9]{6}[HM][A-Z]{5}[0-9A-Z][0-9]
    | (?P<cn_ric>[1-8][0-9]{5}(?:19|20)[0-9]{2}[01][0-9][0-3][0-9]{4}[0-9Xx])
    | (?P<fr_nir>[12][ ]?[0-9]{2}[ ]?[01][0-9][ ]?[0-9][0-9AB](?:[ ]?[0-9]{3}){2}[ ]?[0-9]{2})
    )(?![A-Za-z0-9_]|[ .-][0-9]{3}|-[A-Za-z0-9])""",
    re.VERBOSE,
)
_PRECEDING_KEY = re.compile(
    r"""([\w.-]{1,40})(?:["']: ?\{["']number)?["']?[ ]?[:=][ \[]{0,2}["']?\#?\Z"""
)
_KEY_CONTEXT_LENGTH = 60
_BACKSLASHES = re.compile(r"\\+")
_CURRENCY_BEFORE = re.compile(r"(?:[$€£¥₹]|\b(?:usd|eur|gbp|brl|inr|rs\.?)) ?\Z")
_UNIT_AFTER = re.compile(
    r" ?(?:[€£%円元]|\$(?![0-9])|(?:usd|eur|gbp|euros?|dollars?|pounds|yen|reais|pesos|rupees"
    r"|points|miles|seconds|minutes|times|characters|digits)\b)"
)


def is_quantity(view: TextView, start: int, end: int) -> bool:
    """Return whether the number at `start:end` has a currency or a unit."""
    return bool(
        _CURRENCY_BEFORE.search(view.folded, max(0, start - 5), start)
        or _UNIT_AFTER.match(view.folded, end)
    )


def is_needed_number(view: TextView, start: int, end: int) -> bool:
    """Return whether a label, a key or a unit marks `start:end` as a value that the judge needs."""
    if is_quantity(view, start, end):
        return True
    context = view.text[max(0, start - _KEY_CONTEXT_LENGTH) : start]
    if "\\" in context:
        # Deep escaping must not push the key out of the context.
        context = _BACKSLASHES.sub("", view.text[max(0, start - 4_000) : start])
    key = _PRECEDING_KEY.search(context[-_KEY_CONTEXT_LENGTH:])
    return bool(key and classify_key(key[1]) == "needed") or has_needed_label(view, start)


def find_card_numbers(view: TextView) -> Iterator[SensitiveMatch]:
    """Find payment card numbers, including those with one wrong, missing or extra digit."""
    return _search_digit_runs(view, _CARD, _confirm_card_number)


def find_phone_numbers(view: TextView) -> Iterator[SensitiveMatch]:
    """Find phone numbers whose format needs no cue."""
    return _search_digit_runs(view, _PHONE, _confirm_phone_number)


def find_ibans(view: TextView) -> Iterator[SensitiveMatch]:
    """Find IBANs that have a valid checksum, or else the length and format of their country."""
    position = 0
    while match := _IBAN.search(view.folded, position):
        start = match.start()
        position = start + 4
        # The pattern may include short words after the IBAN.
        ends = [start + index for index, char in enumerate(f"{match[0]} ") if char == " "]
        for end in reversed(ends):
            if _is_iban(view.folded[start:end]):
                yield view.build_match(start, end, "bank_account")
                position = end
                break


def _is_iban(value: str) -> bool:
    if len(extract_digits(value)) < 10:
        return False
    number = iban.compact(value)
    corrected = number[:2] + iban.calc_check_digits(number) + number[4:]
    return bool(iban.is_valid(corrected, check_country=False))


def find_national_ids(view: TextView) -> Iterator[SensitiveMatch]:
    """Find national ids whose format needs no cue."""
    for match in _NATIONAL_ID.finditer(view.text):
        if match.lastgroup:
            country, _, name = match.lastgroup.rpartition("_")
            if not import_module(f"stdnum.{country}.{name}").is_valid(match[0]):
                continue
        if not is_needed_number(view, *match.span()):
            yield view.build_match(*match.span(), "national_id")


def _search_digit_runs(
    view: TextView,
    pattern: re.Pattern[str],
    confirm_match: Callable[[TextView, re.Match[str]], SensitiveMatch | None],
) -> Iterator[SensitiveMatch]:
    position = 0
    for digit_run in _DIGIT_RUN.finditer(view.text):
        position = max(position, digit_run.start())
        # Search a few characters further, for the pattern's lookahead.
        while match := pattern.search(view.text, position, digit_run.end() + 4):
            if confirmed := confirm_match(view, match):
                yield confirmed
                position = confirmed.end
            else:
                # A rejected match may end in a valid one, as in "order 123456 415-555-2671".
                position = match.start() + 1


def _confirm_card_number(view: TextView, match: re.Match[str]) -> SensitiveMatch | None:
    start, end = match.span("number")
    digits = extract_digits(match["number"])
    is_grouped = len(digits) < end - start
    if match["mistyped"]:
        is_card = len(digits) in (15, 17)
    elif not _ISSUER_RANGES.fullmatch(digits):
        is_card = False
    elif luhn.is_valid(digits):
        # An order number is not written in groups of four.
        is_needed = not is_grouped and is_needed_number(view, start, end)
        return None if is_needed else view.build_match(start, end, "card")
    elif luhn.is_valid(extract_digits(match[0])):
        # Three more digits are either a security code or the end of a long number.
        is_card, end = True, match.end()
    else:
        is_part = view.text[start - 1 : start] in ("-", "_", "/") or (
            is_grouped and _NEXT_GROUP.match(view.text, end)
        )
        is_card = len(digits) in (15, 16) and not is_part
    if is_card and not is_needed_number(view, start, end):
        return view.build_match(start, end, "card")
    return None


def _confirm_phone_number(view: TextView, match: re.Match[str]) -> SensitiveMatch | None:
    start, end = match.span()
    if not match["certain"]:
        if NON_PHONE_NUMBER.fullmatch(match[0]) or is_needed_number(view, start, end):
            return None
        if match.lastgroup and not _is_valid_phone_number(match[0], match.lastgroup):
            return None
    if match[0].startswith("(") and ")" not in match[0]:
        start += 1
    return view.build_match(start, end, "phone")


@lru_cache(maxsize=256)
def _is_valid_phone_number(number: str, regions: str) -> bool:
    try:
        return any(
            phonenumbers.is_valid_number(phonenumbers.parse(number, region))
            for region in regions.split("_")
        )
    except phonenumbers.NumberParseException:
        return False
