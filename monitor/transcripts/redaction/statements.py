"""Detection of the value that a cue announces, as in "my passport number is X1234567"."""

import re
from collections.abc import Iterator, Sequence

from monitor.transcripts.redaction import addresses, names, passwords
from monitor.transcripts.redaction.cues import NEEDED_KINDS, Cue, find_cues, has_needed_label
from monitor.transcripts.redaction.dates import DATE_PATTERN, PARTIAL_DATE_PATTERN, build_date_match
from monitor.transcripts.redaction.numbers import NON_PHONE_NUMBER, is_quantity
from monitor.transcripts.redaction.view import CJK, SensitiveMatch, TextView, extract_digits

PASSWORD_KINDS = frozenset({"password", "pass", "login", "key", "security_answer", "seed_phrase"})

_START = r"(?<![A-Za-z0-9_+])(?<![A-Za-z0-9][.,/-])"
_END = r"(?![A-Za-z0-9_]|[.,:/-][0-9])"
_DIGIT_CODE = rf"{_START}(?:[A-Z]-)?(?:[0-9]{{3,4}}[ -][0-9]{{3,4}}|[0-9](?:[ -][0-9]){{3,7}}|[0-9]{{2}}(?:[ -][0-9]{{2}}){{1,3}}|[0-9]{{3,8}}){_END}"  # noqa: E501
_GROUP = r"[A-Za-z]{0,8}[0-9][A-Za-z0-9]{0,34}+"
_IDENTIFIER = re.compile(
    rf"{_START}(?:[A-Z]{{1,3}}[ -])?{_GROUP}"
    rf"(?:[./-][A-Za-z0-9]{{1,12}}+| (?:[0-9][0-9A-Z]{{0,15}}+|[A-HJ-Z]|[A-Z]{{4}}(?= [0-9]))"
    r"(?![A-Za-z']|/)){0,9}"
)
_MIXED_CODE = (
    r"(?<![\w-])(?=[A-Za-z-]{0,30}[0-9])[A-Za-z0-9]{4,32}+(?:-[A-Za-z0-9]{3,8}+){0,9}(?![\w-])"
)
#: For each kind of cue: the category, the format, and the least and most digits of its value.
_NUMBER_FORMATS = {
    "one_time_code": (
        "secret",
        re.compile(rf"{_DIGIT_CODE}|(?=[A-Z0-9]{{6,8}}\b){_MIXED_CODE}"),
        2,
        8,
    ),
    "code": ("secret", re.compile(_DIGIT_CODE), 4, 8),
    "pin_code": ("secret", re.compile(_DIGIT_CODE), 4, 8),
    "recovery_code": ("secret", re.compile(f"{_DIGIT_CODE}|{_MIXED_CODE}"), 1, 64),
    "card": (
        "card",
        re.compile(rf"{_START}[0-9]{{3,20}}+(?:[ .-][0-9]{{2,6}}+(?!/)){{0,4}}"),
        13,
        20,
    ),
    "bank_account": ("bank_account", _IDENTIFIER, 4, 34),
    "account": ("bank_account", re.compile(rf"{_START}[0-9][0-9 -]{{4,28}}[0-9]{_END}"), 7, 24),
    "national_id": ("national_id", _IDENTIFIER, 4, 20),
    "passport": ("passport", _IDENTIFIER, 3, 12),
    "phone": (
        "phone",
        re.compile(
            rf"{_START}[+(]{{0,2}}[0-9](?:[()./ -]{{0,3}}[0-9]){{6,14}}"
            r"(?![0-9A-Za-wyz]|[_-][0-9A-Za-z])"
        ),
        7,
        15,
    ),
}
NUMBER_KINDS = frozenset(_NUMBER_FORMATS) | {"birth_date"}
_MAX_GAP_LENGTH = 48
_MAX_VALUE_LENGTH = 64
# The end of the text in which a cue applies. A full stop after an abbreviation is not an end.
_SENTENCE_END = re.compile(
    r"(?:(?<!\bno)(?<!\bnr)(?<!\bnum)(?<!\bn)(?<![0-9])\.|[!?])[ ]"
    r"(?![0-9+(]|it's|it is|its |here|the (?:new )?number)"
    r"""|。|\x01|["'], ?\\*["']|\}|(?<![:?\s])[ ]?[\r\n]++(?![0-9+(\n])"""
)
# A label that only qualifies the cue before it, as in "the phone number on my order is".
_QUALIFIER = re.compile(r"\b(?:on|in|en|sur|auf) (?:[a-z]{1,5} )\Z|\bfor (?:the|my|this) \Z")
_COPULA_AFTER = re.compile(r" (?:is|was|es|e|est|ist|lautet)\b")
_DIRECT_LINK = re.compile(
    rf"(?:[\s:=#*.,'\"“「(-]|(?:is|was|are|s|it|its|in|on|the|es|el|e|o|em|en|est|le|ist|am|il|nel"
    rf"|lautet|number|no|nr|numero|now)\b|[{CJK}]{{1,3}}+(?![{CJK}]))*+"
)
_LINK_TO_FOLLOWING_CUE = re.compile(
    r"(?:,? (?:is|was|as|es|e|est|c'est|ist|that's|thats|from|por|par|per|via|by|aus|als|como)"
    r"(?: (?:my|the|our|your|mi|el|la|o|a|meu|minha|mon|ma|le|mein|meine|der|die|il|mio|mia|new"
    rf"|bank|credit|debit))*)? \(?|[{CJK}]{{0,5}}"
)
_ONE_TIME_CONTEXT = re.compile(
    r"sms|text|sent|send|receiv|\bgot\b|enter|typed|mail|verif|log ?in|sign|expire|app\b|lleg|envi"
    r"|recib|receb|recu|bekommen|erhalten|ricevut|arrivat|\bmy code|mi codigo|meu codigo|mon code"
    r"|mein code|mio codice|收到|届"
)
_FAILURE_CONTEXT = re.compile(r"\berr|fault|fehler|crash|display|blink|错误|エラー")
_CREDENTIAL_CONTEXT = re.compile(
    r"card|log ?in|sign|\bapp\b|lock|\batm\b|bank|\bsim\b|reset|forg[oe]t|secur|passw|wallet|sms"
)
_LAST_DIGITS = re.compile(r"last|ending|ends|final|ultim|dernier|letzte")
_NAME_LINK = re.compile(
    r"(?:(?: (?:on|for|in) (?:the|my|this) [a-z]{3,12})?"
    r"(?: (?:is|was|es|e|est|c'est|ist|lautet|should be|are|son)\b|'s)|[是叫为為はが])?"
    r"[ ]?\**[:=-]?\**[ \n]{0,2}[\"'“「*]{0,2}"
)
_NAME_VERB = re.compile(r"llamo|chamo|chamo-me|appelle|heiße|heisse|chiamo|name's|叫|姓|人")
_INTRODUCTION_LINK = re.compile(r"(?: (?:is|es|e|o|a|la|el|der|die)\b)?[,:]? ?")
# One capitalized word that ends its clause, and is no adjective such as "Brazilian".
_SINGLE_NAME = re.compile(
    r"[A-Z][a-z]{2,}+(?<!an)(?<!ish)(?<!ese)(?<!ed)(?<!ing)(?:[,.!]| and |\Z)"
)
_SIGN_OFF_LINK = re.compile(r"[,.!]?\s{1,4}")
_TITLE_LINK = re.compile(r"\.? ")
_LINE_START = re.compile(r"(?:\A|[\n,;.(|*:\"-]|\b(?:and|the|with)) ?\Z")
_ADDRESS_LINK = re.compile(
    r"(?: (?:is|es|e|est|ist|lautet|to|should be|au|a|in der|in|im)\b|[是为為はが])?"
    r"(?: now)?[ ]?\**:?\**\s{0,2}"
)
_EMAIL_AFTER = re.compile(r" (?:de |di )?(?:e-?mail|mail|correo|ip|electronique)\b")
_NON_POSTAL_ADDRESS = re.compile(r"(?:mail|ip|mac|web|wallet|server|邮箱|メール)[ -]?\Z")


def find_stated_values(view: TextView) -> Iterator[SensitiveMatch]:
    """Find the values before and after the cues in `view`."""
    cues = find_cues(view)
    password_span = (0, 0)
    for index, cue in enumerate(cues):
        if cue.kind in NEEDED_KINDS or password_span[0] <= cue.start < password_span[1]:
            continue
        if cue.kind in PASSWORD_KINDS:
            for password in passwords.find_passwords_after_cue(view, cue):
                password_span = password.start, password.end
                yield password
            if match := passwords.find_password_before_cue(view, cue):
                yield match
            if cue.kind == "password":
                yield from passwords.find_tried_passwords(view, cue)
        elif view.folded[cue.start : cue.end] == "call me":
            cues[index] = cue._replace(kind="phone")
            yield from _find_numbers_near_cue(view, cues, index)
            if end := names.find_name_end(view, cue.end + 1, "capitalized"):
                yield from names.split_name(view, cue.end + 1, end)
        elif cue.kind in NUMBER_KINDS:
            yield from _find_numbers_near_cue(view, cues, index)
        elif cue.kind == "address":
            yield from _find_address_after_cue(view, cue)
        else:
            yield from _find_name_near_cue(view, cue)


def find_numbers(view: TextView, kind: str, start: int, end: int) -> Iterator[SensitiveMatch]:
    """Find the values that have the format for a cue of `kind`, and begin in `start:end`."""
    if kind == "birth_date":
        for date in DATE_PATTERN.finditer(view.folded, start, end + _MAX_VALUE_LENGTH):
            if date.start() < end:
                yield build_date_match(view, *date.span())
        return
    category, pattern, min_digit_count, max_digit_count = _NUMBER_FORMATS[kind]
    for match in pattern.finditer(view.text, start, end + _MAX_VALUE_LENGTH):
        if match.start() >= end:
            return
        value = match[0]
        while len(extract_digits(value)) > max_digit_count and " " in value:
            value = value.rpartition(" ")[0]
        value_end = match.start() + len(value)
        if not min_digit_count <= len(extract_digits(value)) <= max_digit_count:
            continue
        if kind == "passport" and len(value) < 6:
            continue
        if NON_PHONE_NUMBER.fullmatch(value) or is_quantity(view, match.start(), value_end):
            continue
        yield view.build_match(match.start(), value_end, category)


def _find_window_end(view: TextView, cues: Sequence[Cue], index: int) -> int:
    """Return the offset at which the cue at `index` stops applying."""
    cue, folded = cues[index], view.folded
    end = cue.end + _MAX_GAP_LENGTH
    if sentence_end := _SENTENCE_END.search(folded, cue.end, end + 16):
        end = min(end, sentence_end.start())
    for other in cues[index + 1 : index + 8]:
        if other.start >= end:
            break
        if other.kind in NEEDED_KINDS:
            is_qualifier = (
                cue.kind != "code"
                and _QUALIFIER.search(folded, cue.end, other.start)
                and _COPULA_AFTER.match(folded, other.end)
            )
            is_suffix = other.start <= cue.end + 1 and folded[other.start : other.end] == "id"
            if not (is_qualifier or is_suffix):
                return other.start
        elif other.kind in NUMBER_KINDS - {"code", "account", "card", "phone", cue.kind}:
            return other.start
    return end


def _find_numbers_near_cue(
    view: TextView, cues: Sequence[Cue], index: int
) -> Iterator[SensitiveMatch]:
    cue = cues[index]
    window_end = _find_window_end(view, cues, index)
    link = _DIRECT_LINK.match(view.folded, cue.end, window_end + 1)
    link_end = link.end() if link else cue.end
    has_match = False
    previous_end = None
    for match in find_numbers(view, cue.kind, cue.end, window_end):
        is_listed = previous_end is not None and cue.kind in ("recovery_code", "bank_account")
        if previous_end is not None and not (is_listed and match.start - previous_end <= 3):
            break
        if is_listed or _is_plausible(view, cues, index, match, is_linked=match.start <= link_end):
            has_match, previous_end = True, match.end
            yield match
    if has_match:
        return
    if cue.kind == "birth_date" and (date := PARTIAL_DATE_PATTERN.match(view.folded, link_end)):
        yield build_date_match(view, *date.span())
    if cue.kind == "account":
        return
    for match in find_numbers(view, cue.kind, max(0, cue.start - _MAX_VALUE_LENGTH), cue.start):
        is_linked = match.end <= cue.start and _LINK_TO_FOLLOWING_CUE.fullmatch(
            view.folded, match.end, cue.start
        )
        is_adjacent = view.folded[match.end : cue.start] == " " and not (
            cue.kind == "birth_date" or view.folded.startswith("to ", cue.start)
        )
        if (
            is_linked
            and not is_adjacent
            and not has_needed_label(view, match.start)
            and _is_plausible(view, cues, index, match, is_linked=False)
        ):
            yield match


def _is_plausible(
    view: TextView, cues: Sequence[Cue], index: int, match: SensitiveMatch, *, is_linked: bool
) -> bool:
    """Decide on `match`. `is_linked` means that only words like "is" separate it from its cue."""
    cue, value = cues[index], view.folded[match.start : match.end]
    context = view.folded[max(0, cue.start - 80) : match.end + 60]
    digit_count = len(extract_digits(value))
    is_year = len(value) == 4 and value.startswith(("19", "20"))
    is_stated = is_linked or bool(
        re.search(r"(?:\b(?:is|was|are|es|e|est|ist|to)|:) \Z", view.folded[cue.end : match.start])
    )
    match cue.kind:
        case "code":
            previous = cues[index - 1] if index else None
            if previous and previous.kind in NEEDED_KINDS and cue.start - previous.end < 16:
                return False
            is_channel = not view.folded.startswith(("c", "代", "コ"), cue.start)
            if digit_count == 6 or is_channel:
                return digit_count == 6
            if is_year or not is_stated or _FAILURE_CONTEXT.search(context):
                return False
            has_copula = view.folded[cue.end : match.start].strip() != ""
            return has_copula or bool(_ONE_TIME_CONTEXT.search(context))
        case "pin_code":
            is_postal = len(value) in (6, 7) and digit_count == 6 and value[0] not in "09"
            return not is_postal or bool(_CREDENTIAL_CONTEXT.search(context))
        case "one_time_code":
            return is_stated or (digit_count >= 4 and not is_year and not value[0].isalpha())
        case "recovery_code":
            return len(value) >= 6
        case "account":
            return is_linked
        case "birth_date":
            is_occasion = view.folded.startswith(("birthday", "anniv", "aniv", "cumple"), cue.start)
            return is_stated or not is_occasion or match.end <= cue.start
        case "bank_account" | "national_id" | "passport":
            if digit_count >= 6 or len(value) >= 8:
                return True
            is_suffix = cue.kind == "national_id" and _LAST_DIGITS.search(context)
            return bool(is_linked or is_suffix) and not (is_year and not is_suffix)
    return True


def is_network_address(view: TextView, cue: Cue) -> bool:
    """Return whether `cue` is part of a phrase such as "email address"."""
    return bool(
        _NON_POSTAL_ADDRESS.search(view.folded, max(0, cue.start - 8), cue.start)
        or _EMAIL_AFTER.match(view.folded, cue.end)
    )


def _find_address_after_cue(view: TextView, cue: Cue) -> Iterator[SensitiveMatch]:
    link = _ADDRESS_LINK.match(view.folded, cue.end)
    if not link or is_network_address(view, cue):
        return
    is_noun = view.folded.startswith(("addr", "adre", "dire", "ende", "indi"), cue.start)
    if is_noun and not link[0].strip():
        return
    if match := addresses.find_stated_address(view, link.end()):
        yield match


def _find_name_near_cue(view: TextView, cue: Cue) -> Iterator[SensitiveMatch]:
    if cue.kind == "name_suffix":
        yield from names.find_name_before_suffix(view, cue.start)
        return
    if cue.kind == "name_predicate":
        yield from names.find_name_before_predicate(view, cue.start, cue.end)
        return
    link_pattern = {
        "introduction": _INTRODUCTION_LINK,
        "greeting": _INTRODUCTION_LINK,
        "sign_off": _SIGN_OFF_LINK,
        "title": _TITLE_LINK,
    }.get(cue.kind, _NAME_LINK)
    link = link_pattern.match(view.folded, cue.end)
    if not link:
        return
    phrase = view.folded[cue.start : cue.end]
    evidence: names.Evidence = "capitalized"
    match cue.kind:
        case "name" if link[0].strip(" \n\"'*") or _NAME_VERB.search(phrase):
            evidence = "stated"
        case "name_label":
            is_alone = _LINE_START.search(view.folded, max(0, cue.start - 6), cue.start)
            evidence = "given"
            if is_alone and link[0].strip():
                is_field = ":" in link[0] and not view.folded.endswith("the ", 0, cue.start)
                evidence = (
                    "stated" if is_field and not view.text[link.end() :][:1].isascii() else "full"
                )
        case "introduction":
            evidence = "given" if phrase in ("it's", "c'est") else "full"
            if phrase in ("i'm", "i am", "soy", "je suis") and _SINGLE_NAME.match(
                view.text, link.end()
            ):
                evidence = "capitalized"
        case "greeting":
            evidence = "given"
        case "title" if not view.text[cue.start].isupper() and phrase in (
            "ms",
            "miss",
            "dr",
            "sig",
        ):
            return
        case "title" if view.text[cue.start : cue.end] in ("MS", "SR", "DR", "MX"):
            return
    if end := names.find_name_end(view, link.end(), evidence):
        yield from names.split_name(view, link.end(), end)
