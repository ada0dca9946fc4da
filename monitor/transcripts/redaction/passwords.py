"""Detection of passwords and keys in prose, by the words between a cue and a value."""

import re
from collections.abc import Iterator

from monitor.transcripts.redaction.cues import Cue, has_needed_label
from monitor.transcripts.redaction.fields import QUOTED_VALUE, is_status
from monitor.transcripts.redaction.view import CJK, MASK, SensitiveMatch, TextView, fold_case
from monitor.transcripts.redaction.vocabulary import (
    STATUS_WORDS,
    THING_WORDS,
    is_common_word,
    is_prose_word,
)

#: Words that link a cue to its value, as in "the password is".
COPULAS = frozenset(
    "is was are be 's it's its es era sera seria son est c'est etait ist lautet war sara foi"  # noqa: SIM905
    " é è eh : = -> => - 是 为 為 は が".split()
)
_TRANSPARENT_WORDS = frozenset(
    "now still just simply currently actually ahora agora jetzt ora maintenant".split()  # noqa: SIM905
)
_CHANGE_VERB = re.compile(r"\b(?:(?:re)?set|chang|updat|cambi|mud|alter|troq)")
_CHANGE_PREPOSITIONS = frozenset({"to", "a", "por", "para", "en", "auf", "in"})
_PREPOSITIONS = frozenset(
    "for of on in at with from since via by about under de del da do du di per pour sur fur von"  # noqa: SIM905
    " bei mit con com avec en no na para my our mi meu mon user username id".split()
)
# The words that begin a qualifier, as in "the password that I use for the portal is".
_QUALIFYING_WORDS = (
    _PREPOSITIONS
    | COPULAS
    | frozenset(
        "i you we they he she that which will would should has had to , que qui che das ich eu yo"  # noqa: SIM905
        " je io nueva nova nuova actual atual actuel attuale temporal temporaria provisoire".split()
    )
)
_ALTERNATIVE_WORDS = frozenset(
    "to or and , / then not the new old one is was o ou oder".split()  # noqa: SIM905
)
_TOKEN = re.compile(
    rf"[ \t]*+(?:(?P<newline>[\r\n]+)|(?P<link>\**:\**|[=-]>|=|'s\b|[,;]|-(?= ))"
    rf"|(?P<cjk>[{CJK}、]++)|(?P<word>[^\s\"`\\{CJK}。、「」“”«»]++)|(?P<other>\S))"
)
_MAX_TOKEN_COUNT = 12
_MAX_WINDOW_LENGTH = 400
_NATURAL_WORD = re.compile(r"[^\W\d_][^\W\dA-Z_]*(?:['/-][^\W\d_]+)*|[A-Z]+")
_NON_SECRET = re.compile(
    r"""(?i:https?://.*|www\..*|[\w.+-]+@[\w-]+\.[a-z.]+
      | [\w.-]+\.(?:com|org|net|io|pdf|html?)(?:/.*)?
      | [0-9]{1,3}(?:\+|-\w+|st|nd|rd|th|x|h|min|[ap]m|fa)?|[0-9]{1,2}:[0-9]{2}.*|0x[0-9a-f]+
      | [0-9]{1,4}([./-])[0-9]{1,2}\1[0-9]{1,4}(?:t.*)?|v?[0-9]+(?:\.[0-9]+)+|[$€£\#][0-9.,]+
      | (?:windows|win|office|ios|android|iphone|macos|sha|md|aes|base|utf|wpa|oauth|m|o)-?[0-9]+
      | 1password|i(?:phone|pad|cloud|os)|macos|paypal|whatsapp|linkedin|github|youtube|lastpass
      | onedrive|sharepoint|wifi|[a-z]+(?:_[a-z]+)+|e\.g|i\.e)
    | [A-Z]{1,8}[-_][0-9]+|[A-Z][0-9]{3,5}|[A-Z]+(?:_[A-Z0-9]+)+|\W+|[<{\[].*""",
    re.VERBOSE,
)
_CLAUSE_END = re.compile(
    r"[.,;!]?[ ]*+(?:[\r\n]|\\*+\"|\Z)|[.,;!。、)]|で[すし]"
    r"|[ ](?:and|but|y|pero|e|mas|et|mais|und|aber|ma|if|i|please|thanks|-)[ ,]"
)
_LINK_TO_FOLLOWING_CUE = re.compile(
    rf"""(?<![^\s{CJK},(])(?P<value>[^\s{CJK},(]{{4,128}}+)
    (?:[ ](?:(?P<copula>is|was|es|era|e|est|ist|war)|isn't|is[ ]not
      |as|for|como|comme|als|come|to|para|pour|zum)[ ]
      (?:(?:my|the|our|your|his|her|a|an|new|old|current|temp|temporary|wifi|admin|account|mi|la|su
        |minha|o|mon|le|mein|das|mia|nueva|nova|nouveau|neues|nuova)[ ]){{0,3}}
    |[ ]?(?:是|が|を)[{CJK}]{{0,4}})\Z""",
    re.VERBOSE,
)
_TRIED_VALUE = re.compile(
    r"\b(?:tried|trying|typed|typing|entered|entering|used?|using|it to|with|and|or|says|puse|probe"
    r"|tentei|digitei|essaye|tape|provato) (?=([^\s\"\\]{6,64}+)[ ])"
)
_OTHER_PASS = re.compile(r"\b(?:boarding|day|season|bus|rail|annual|monthly|ski|lounge|gym|to) \Z")
_OWN_PASS = re.compile(r"(?:\A|[\n,;/] ?|\b(?:my|new|and) )\Z|user|login")
_OTHER_SUBJECT = re.compile(r"\b(?:the|my) (?!new |old |one |other )\w+ (?:is|was) \Z")
_CONTINUATION = re.compile(r" (?:it's|it is|it was)\b")
_LOWERCASE_WORD = re.compile(r"[A-Za-z][a-z]{0,20}[.,]?")
_SNAKE_CASE = re.compile(r"[a-z]+(?:_[a-z]+)+")
_PASSPHRASE = re.compile(
    r"[A-Za-z]{3,12}(?: (?!and |but )[A-Za-z]{3,12}\b){1,7}(?: [A-Za-z]{3,12}\b| [0-9]{1,4}\b)"
)
_LISTED_CUE = re.compile(r"(?:,|\bwith(?: the)?|\band|\busing(?: the)?) \Z")
_SEED_PHRASE = re.compile(r"[a-z]{3,8}(?:,? [a-z]{3,8}\b){11,23}")
_SECURITY_ANSWER = re.compile(r"[^\W_][\w'-]{1,30}+(?: [A-Z][\w'-]{1,30}+){0,3}")


def count_character_classes(value: str) -> int:
    """Count which of lower case, upper case, digits and symbols occur in `value`."""
    patterns = ("[a-z]", "[A-Z]", "[0-9]", r"[^\w./'-]")
    return sum(bool(re.search(pattern, value)) for pattern in patterns)


def _strip_punctuation(text: str, start: int, end: int) -> tuple[int, int]:
    value = text[start:end].rstrip(".,;:)}?*'")
    if _NATURAL_WORD.fullmatch(value.rstrip("!?")):
        value = value.rstrip("!?")
    stripped = value.lstrip("(*'¿¡")
    return start + len(value) - len(stripped), start + len(value)


def _is_random_value(value: str, kind: str) -> bool:
    """Return whether `value` is no natural word, and complex enough for a cue of `kind`."""
    if len(value) < 4 or MASK in value or _NON_SECRET.fullmatch(value):
        return False
    if _NATURAL_WORD.fullmatch(value):
        return len(value) >= 24 and value.isalpha()
    if kind == "login":
        return len(value) >= 6 and count_character_classes(value) >= 3
    return len(value) >= (8 if kind == "key" else 4)


def _is_word_password(view: TextView, start: int, end: int) -> bool:
    value = view.text[start:end]
    return (
        len(value) >= 4
        and bool(_NATURAL_WORD.fullmatch(value))
        and not (is_prose_word(value) and value.lower() not in ("password", "admin", "secret"))
        and bool(_CLAUSE_END.match(view.folded, end))
    )


def find_passwords_after_cue(view: TextView, cue: Cue) -> Iterator[SensitiveMatch]:
    """Find the passwords, keys or security answers that follow `cue` in its sentence."""
    text = view.text
    position, limit = cue.end, cue.end + _MAX_WINDOW_LENGTH
    if cue.kind == "seed_phrase":
        phrase = _SEED_PHRASE.search(view.folded, position, limit)
        if phrase and sum(map(is_common_word, phrase[0].split())) <= 4:
            start = phrase.start() + (4 if phrase[0].startswith(("are ", "was ")) else 0)
            yield view.build_match(start, phrase.end(), "secret")
        return
    if text.startswith("=", position):
        return  # `key=value` is a field, whose value ends at an ampersand.
    if cue.kind == "pass" and _OTHER_PASS.search(view.folded, max(0, cue.start - 12), cue.start):
        return
    #: The tokens between the cue and `position`.
    words: list[str] = []
    is_linked = has_match = False
    for _ in range(_MAX_TOKEN_COUNT):
        token = _TOKEN.match(text, position, limit)
        if not token or MASK in token[0] or token["other"] == "。":
            return
        start, position = token.span(token.lastindex or 0)
        word = token[token.lastindex or 0].lower()
        if word in _TRANSPARENT_WORDS or (token["newline"] and is_linked):
            continue
        can_be_quoted = (start > cue.end or word == "「") and not (token["link"] or word.isalpha())
        span = None
        if can_be_quoted and (quoted := QUOTED_VALUE.match(text, start)):
            position = quoted.end()
            span = quoted.span(quoted.lastindex or 0)
            value = text[slice(*span)]
            is_stated = (is_linked or not words) and cue.kind != "login" and value[0] not in " ,:"
            is_random = " " not in value and _is_random_value(value, cue.kind)
            if MASK in value:
                return
            if not (is_random or (is_stated and not is_status(value))):
                span = None
        elif token["newline"] or (token["other"] in ('"', "\\") and not is_linked):
            return
        elif token["word"] and word.rstrip(":") not in COPULAS:
            if start > cue.end or not text[cue.end - 1].isascii():
                span = _find_unquoted_value(view, cue, start, position, words, is_linked=is_linked)
            if span and position == limit:
                span = span[0], _find_word_end(text, position)
        if span:
            yield view.build_match(*span, "secret")
            position, has_match = max(position, span[1]), True
        elif has_match and word not in _ALTERNATIVE_WORDS:
            return
        if word[-1] in ".!?" and token["word"] and not _CONTINUATION.match(view.folded, position):
            return
        words.append(fold_case(word))
        is_linked = word in COPULAS or word[-1] in ":是为為はが" or word.endswith("成了")
        if words[-1] in _CHANGE_PREPOSITIONS:
            is_linked = bool(_CHANGE_VERB.search(view.folded, max(0, cue.start - 30), start))


def _find_word_end(text: str, position: int) -> int:
    """Return the end of a value that is longer than the window, up to 8,000 characters."""
    rest = _TOKEN.match(text, position, position + 8_000)
    return rest.end() if rest and rest.start("word") == position else position


def _find_unquoted_value(
    view: TextView, cue: Cue, start: int, end: int, words: list[str], *, is_linked: bool
) -> tuple[int, int] | None:
    """Return the span of the value that begins with the token `start:end`, if there is one.

    `words` are the tokens since `cue`. `is_linked` means that the last is a word such as "is".
    """
    if words and not is_linked and _LOWERCASE_WORD.fullmatch(view.text, start, end):
        return None
    span = start, end = _strip_punctuation(view.text, start, end)
    value, kind = view.text[start:end], cue.kind
    # In "the password link is dead" and "my password is fine, the VPN is X", the subject changes.
    is_about_cue = len(words) <= 1 or (
        words[0] in _QUALIFYING_WORDS and sum(word in COPULAS for word in words) <= 1
    )
    if _is_random_value(value, kind):
        class_count = count_character_classes(value)
        has_other_topic = any(word in STATUS_WORDS and word not in COPULAS for word in words)
        if not words:
            is_value = len(value) >= 6 and (kind != "pass" or class_count >= 2)
        elif is_linked and (is_about_cue or (kind == "password" and not value.isdigit())):
            is_value = sum(word in COPULAS for word in words) <= 1 or _has_symbol(value)
            is_value |= not _OTHER_SUBJECT.search(view.folded, max(0, start - 30), start)
        elif has_other_topic or kind == "login" or words[-1] in _PREPOSITIONS:
            is_value = _has_symbol(value) and class_count >= 3
        else:
            is_value = _is_complex_value(value, 2 if kind == "password" else 3)
        is_value = is_value and ((is_about_cue and is_linked) or not has_needed_label(view, start))
        return span if is_value else None
    if kind == "security_answer":
        answer = _SECURITY_ANSWER.match(view.text, start) if is_linked else None
        return answer.span() if answer and value.isalpha() and not is_prose_word(value) else None
    if kind == "password" and not words and len(value) >= 7:
        is_linked = bool(_LISTED_CUE.search(view.folded, max(0, cue.start - 12), cue.start))
        is_linked &= not value.endswith(("tion", "ment", "s")) or value.endswith("ss")
    elif kind == "pass":
        is_linked &= bool(_OWN_PASS.search(view.folded, max(0, cue.start - 40), cue.start))
    elif kind != "password":
        return None
    if not (is_linked and is_about_cue):
        return None
    if words and words[-1] in _CHANGE_PREPOSITIONS and (words[-1] != "to" or len(value) < 7):
        return None
    if _is_word_password(view, start, end) or _SNAKE_CASE.fullmatch(value):
        return span
    phrase = _PASSPHRASE.match(view.text, start)
    if phrase and words and _CLAUSE_END.match(view.folded, phrase.end()):
        phrase_words = phrase[0].split()
        if sum(map(is_prose_word, phrase_words)) <= len(phrase_words) // 4:
            return phrase.span()
    return None


def _has_symbol(value: str) -> bool:
    return bool(re.search(r"[^\w./'-]", value))


def _is_complex_value(value: str, min_class_count: int) -> bool:
    """Return whether `value` looks like a password, even if no word links it to a cue."""
    return (
        len(value) >= 6
        and count_character_classes(value) >= min_class_count
        and not (value.isupper() and value.isalnum())
        and not value.isalpha()
    )


def find_tried_passwords(view: TextView, cue: Cue) -> Iterator[SensitiveMatch]:
    """Find the values in "I tried X and Y, and neither password works"."""
    start = max(0, cue.start - 100)
    for match in _TRIED_VALUE.finditer(view.folded, start, cue.start):
        span = _strip_punctuation(view.text, *match.span(1))
        value = view.text[slice(*span)]
        if _is_random_value(value, cue.kind) and _is_complex_value(value, 2):
            yield view.build_match(*span, "secret")


def find_password_before_cue(view: TextView, cue: Cue) -> SensitiveMatch | None:
    """Return the value in "X is my password" or "I typed X as my password"."""
    match = _LINK_TO_FOLLOWING_CUE.search(view.folded, max(0, cue.start - 100), cue.start)
    if not match:
        return None
    start, end = match.span("value")
    value = view.text[start:end].strip("\"'`“”「」\\")
    start = view.text.index(value, start)
    is_word = (
        cue.kind == "password"
        and match["copula"]
        and value.isalpha()
        and not is_prose_word(value)
        and not view.folded[max(0, start - 2) : start].strip(" .,!?\n\"'")
        and _CLAUSE_END.match(view.folded, cue.end)
    )
    if (is_word or _is_random_value(value, cue.kind)) and not has_needed_label(view, start):
        return view.build_match(start, start + len(value), "secret")
    return None


def find_password_in_answer(
    view: TextView, start: int, end: int, kind: str, *, is_word_accepted: bool
) -> Iterator[SensitiveMatch]:
    """Find a password in an answer whose content, without "sure, it's", is at `start:end`."""
    value = view.text[start:end]
    words = value.split()
    if is_word_accepted and kind in ("password", "security_answer", "seed_phrase"):
        max_word_count = 24 if kind == "seed_phrase" else 4
        is_phrase = 0 < len(words) <= max_word_count and all(
            _NATURAL_WORD.fullmatch(word) or (word.isdigit() and word != words[0]) for word in words
        )
        prose_word_count = sum(
            is_prose_word(word) or word.lower() in THING_WORDS for word in words[:max_word_count]
        )
        is_text = not value.isascii() and re.search(f"[{CJK}]", value) and kind == "password"
        if is_phrase and len(value) >= 3 and prose_word_count <= len(words) // 4 and not is_text:
            yield view.build_match(start, end, "secret")
            return
    for token in _TOKEN.finditer(view.text, start, end + 1):
        if token["word"]:
            span = _strip_punctuation(view.text, *token.span("word"))
            word = view.text[slice(*span)]
            is_complex = len(words) == 1 or count_character_classes(word) >= 2
            if is_complex and _is_random_value(word, kind) and not has_needed_label(view, span[0]):
                yield view.build_match(*span, "secret")
