"""Detection of street addresses, by their form or after a cue."""

import re
from collections.abc import Iterable, Iterator

from monitor.transcripts.redaction.cues import replace_non_letters
from monitor.transcripts.redaction.view import LETTER, UPPERCASE, SensitiveMatch, TextView
from monitor.transcripts.redaction.vocabulary import COMMON_WORDS, THING_WORDS

# These street types mean nothing else, so they are accepted in lower case.
_ENGLISH_TYPES = "street|st|avenue|ave|road|rd|boulevard|blvd|lane|ln|terrace|crescent|parkway|pkwy"
_AMBIGUOUS_ENGLISH_TYPES = (
    "drive|dr|way|court|ct|place|pl|close|square|sq|circle|cir|highway|hwy|trail|loop|gardens"
    "|grove|row|mews|walk|alley|hill|plaza|pike|broadway|parade|quay|marg|nagar|colony"
)
_ROMANCE_TYPES = (
    "calle|avenida|avda|av|paseo|plaza|carrera|cra|camino|carretera|calzada|ronda|pasaje|rua"
    "|travessa|alameda|praca|estrada|rodovia|largo|via|viale|corso|piazza|piazzale|vicolo|strada"
)
_FRENCH_TYPES = "rue|avenue|av|boulevard|bd|chemin|impasse|allee|place|quai|route|cours|passage"
_GERMAN_TYPES = "straße|strasse|str|weg|platz|allee|gasse|damm|ufer|straat|gracht|laan|gatan"
_TRIGGER_WORDS = frozenset(
    f"{_ENGLISH_TYPES}|{_AMBIGUOUS_ENGLISH_TYPES}|{_ROMANCE_TYPES}|{_FRENCH_TYPES}"
    "|box|postfach|apartado|caixa|sector".encode().split(b"|")
)
_TRIGGER_SUFFIX = re.compile(rf"(?:{_GERMAN_TYPES}|ring)\.? ?[0-9]|c/|r\. (?<![a-z]...)")
# Searched in the reversed text, so that only the offsets of digits are tested.
_REVERSED_GERMAN_SUFFIX = re.compile(rf"[0-9] ?\.?(?:{f'{_GERMAN_TYPES}|ring'[::-1]})")
_MAX_LENGTH_BEFORE_TYPE = 70
_MAX_LENGTH_AFTER_TYPE = 90

_WORD = rf"[{LETTER}][{LETTER}'-]{{0,24}}+\.?"
_CAPITALIZED = rf"(?:[{UPPERCASE}][{LETTER}'-]{{0,24}}+\.?|[0-9]{{1,3}}(?:st|nd|rd|th))"
_HOUSE_NUMBER = r"[0-9]{1,5}(?:[/-][0-9]{1,4})?[A-Za-z]?(?![0-9A-Za-z]|[.,:/-][0-9])"
_UNIT = (
    r"(?i:apt|apartment|apto|suite|ste|unit|flat|floor|piso|depto|bloco|casa|interno|scala)"
    r"\.?[ ]?\#?(?:[0-9]{1,4}[A-Za-z]?|[A-Z][0-9]{0,3})\b"
)
_UNIT_SUFFIX = rf"(?:,?[ ](?:{_UNIT}|\#[0-9]{{1,4}}\b|[0-9]{{1,2}}[ºª°](?:[ ]?[A-Z]\b)?)){{0,2}}"
_LINK = r"(?:(?:de|del|da|do|das|dos|la|las|los|di|dei|della|delle|degli|du|des)[ ]|[dl]')"
_STREET = re.compile(
    rf"""(?<![{LETTER}0-9$\#.:/-])(?:
      (?:{_UNIT},?[ ])?{_HOUSE_NUMBER},?[ ](?:
          (?P<english>(?:{_CAPITALIZED}[ ]){{1,4}})
          (?:(?i:{_ENGLISH_TYPES})|(?=[A-Z])(?i:{_AMBIGUOUS_ENGLISH_TYPES}))\b
          (?:\.(?=,|[ ](?:{_UNIT}|[NSEW]{{1,2}}\b)))?(?:[ ](?:[NS][EW]?|[EW])\b)?
        | Broadway
        | (?:(?:bis|ter),?[ ])?(?:(?i:rue|impasse|chemin|all[ée]e|quai)[ ]{_LINK}{{0,2}}{_WORD}
            | (?i:{_FRENCH_TYPES})\.?[ ]{_LINK}{{0,2}}{_CAPITALIZED})
          (?:[ ]{_LINK}{{0,2}}{_CAPITALIZED}){{0,3}}(?<!\.)
        | (?P<lowercase>(?:[a-z0-9]{{1,20}}[ ]){{1,2}})(?:{_ENGLISH_TYPES}|drive|court)\b )
    | (?:(?i:{_ROMANCE_TYPES}|praça)\.?[ ]|[Cc]/[ ]?|R\.[ ])(?:
          [0-9]{{1,3}}[A-Za-z]?[ ]?(?:\#|No\.?)[ ]?[0-9]{{1,3}}[A-Za-z]?[ ]?-[ ]?[0-9]{{1,3}}
        | (?P<romance>(?:[0-9]{{1,2}}[ ](?=de[ ]|[A-Z]))?(?:{_LINK}{{0,2}}{_WORD}[ ]?){{1,4}}?)
          ,?[ ](?:(?i:n[º°o.]|n[uú]mero|\#)\.?[ ]?)?{_HOUSE_NUMBER} )
    | (?P<german>[{LETTER}-]{{3,30}}?(?i:{_GERMAN_TYPES})|[A-ZÄÖÜ][{LETTER}-]{{3,30}}?[ns]ring
        | {_CAPITALIZED}[ ](?=[A-Z])(?i:{_GERMAN_TYPES}|ring))\.?[ ]?{_HOUSE_NUMBER}
    | (?i:p\.?[ ]?o\.?[ ]box|postfach|apartado(?:[ ]de[ ]correos)?|caixa[ ]postal)[ ][0-9]{{1,6}}
    | (?i:house|plot|flat|h\.?[ ]?no)\.?[ ](?i:no\.?[ ])?{_HOUSE_NUMBER},[ ]Sector[ -][0-9]{{1,3}}
    ){_UNIT_SUFFIX}""",
    re.VERBOSE,
)
_HAN = "\u4e00-\u9fff"
_JAPANESE_PLACE = "\u4e00-\u9fff\u30a1-\u30fc\u3005"
_CJK_STREET = re.compile(
    rf"""(?:[{_HAN}]{{2}}[省市区县區縣镇])(?:[{_HAN}]{{1,6}}?[市区县區縣镇]){{0,3}}
      [{_HAN}0-9]{{1,12}}?[0-9一二三四五六七八九十]{{1,5}}[号號栋弄幢]
      (?:[{_HAN}A-Z]{{0,6}}[0-9]{{1,5}}(?:号楼|单元|[号號栋幢楼樓层室座])){{0,4}}[0-9]{{0,4}}
    | [{_HAN}]{{2,4}}(?:路|街|大道|胡同|巷)[0-9]{{1,5}}[号號弄](?![线線])
    | (?:東京都|北海道|[{_HAN}]{{2,3}}[府県])?[{_JAPANESE_PLACE}]{{1,6}}[市区町村郡]
      [{_JAPANESE_PLACE}\u3041-\u3093]{{1,12}}?[ ]?
      (?:[0-9]{{1,4}}(?:-[0-9]{{1,4}}){{1,3}}
        | [0-9一二三四五六七八九十]{{1,3}}丁目(?:[0-9]{{1,4}}(?:番地?|号|-)?){{0,3}}
        | [0-9]{{1,4}}番地?(?:[0-9]{{1,4}}号?)?)
    | (?<=〒)[ ]?[0-9]{{3}}-?[0-9]{{4}}""",
    re.VERBOSE,
)
_CJK_TRIGGER = re.compile("[0-9一二三四五六七八九十][号號栋弄幢丁番-]|〒")
_POSTAL_CODE = re.compile(
    rf"(?:,? {_CAPITALIZED}){{1,4}},? "
    r"([0-9]{5}(?:-[0-9]{4})?|[A-Z]{1,2}[0-9][0-9A-Z]? [0-9][A-Z]{2})\b"
)
_STATED_ADDRESS = re.compile(
    r"(?:[^\s,.;!?\"\\\x01\x02()。、]{1,40}+(?:\.(?= ?[0-9]))?(?: |(?=[,.;!?\"\\\n。、]|\Z))){1,7}+"
    r"(?:, ?[0-9]{1,5}[A-Za-z]?\b)?"
)
_SECOND_LINE = re.compile(rf", (?:{_CAPITALIZED} ){{1,3}}(?i:{_ENGLISH_TYPES})\b")
_CLAUSE_START = re.compile(
    r" (?:and|but|please|since|not|now|instead|y|pero|e|mas|et|mais|und|aber|ma)\b|です|に[送届お]"
)
_NON_ADDRESS = re.compile(
    r"@|://|[0-9]\.[0-9]|[0-9a-f]{2}:[0-9a-f]{2}|[$€£%]|[0-9]{6}|\b0x|[0-9]/[0-9]+/|20[0-9]{2}-"
)
_NON_STREET_WORDS = (COMMON_WORDS | THING_WORDS) - {
    *("new", "old", "long", "first", "second", "station", "market", "airport", "school", "bank"),
    *("university", "center", "centre", "house", "park", "hospital", "apple", "gold", "silver"),
    *("el", "la", "los", "las", "de", "del", "da", "do", "das", "dos", "di", "della", "du", "des"),
    *("e", "am", "an", "im", "der", "den", "dem", "street", "road", "avenue", "plaza", "nova"),
}
_CHANNELS = frozenset({"email", "e-mail", "mail", "sms", "whatsapp", "chat", "ups", "dhl", "fedex"})
_DIGIT = re.compile("[0-9]")


def can_have_street(view: TextView, words: Iterable[bytes]) -> bool:
    """Return whether `view`, which consists of `words`, has the word for a type of street."""
    return not _TRIGGER_WORDS.isdisjoint(words) or _has_trigger_suffix(view)


def _has_trigger_suffix(view: TextView) -> bool:
    """Return whether a German street name precedes a number, or `view` has "C/" or "R."."""
    folded = view.folded
    return (
        "c/" in folded or "R. " in view.text or bool(_REVERSED_GERMAN_SUFFIX.search(folded[::-1]))
    )


def _search_near_triggers(view: TextView) -> Iterator[re.Match[str]]:
    """Apply `_STREET`, which is slow, only around the words for a type of street."""
    offsets = []
    if "r. " in view.folded or _has_trigger_suffix(view):
        offsets = [match.start() for match in _TRIGGER_SUFFIX.finditer(view.folded)]
    letters = b" %s " % replace_non_letters(view.folded)
    for word in _TRIGGER_WORDS.intersection(letters.split()):
        offset = -1
        while (offset := letters.find(b" %s " % word, offset + 1)) >= 0:
            offsets.append(offset)
    position = 0
    for offset in sorted(offsets):
        position = max(position, offset - _MAX_LENGTH_BEFORE_TYPE)
        end = offset + _MAX_LENGTH_AFTER_TYPE
        if not _DIGIT.search(view.text, position, end):
            continue
        while position <= offset and (match := _STREET.search(view.text, position, end)):
            if match.start() > offset:
                break
            yield match
            position = match.end()


def find_streets(view: TextView) -> Iterator[SensitiveMatch]:
    """Find a street with a house number, and the postal code that follows it."""
    for match in _search_near_triggers(view):
        if match.lastgroup and not _is_street_name(view, match):
            continue
        yield view.build_match(*match.span(), "address")
        if postal_code := _POSTAL_CODE.match(view.text, match.end()):
            # An empty canonical form: a postal code alone is not redacted where it is repeated.
            yield SensitiveMatch(*postal_code.span(1), "address", "")


def find_cjk_streets(view: TextView) -> Iterator[SensitiveMatch]:
    """Find Chinese and Japanese addresses."""
    if _CJK_TRIGGER.search(view.text):
        for match in _CJK_STREET.finditer(view.text):
            yield view.build_match(*match.span(), "address")


def _is_street_name(view: TextView, match: re.Match[str]) -> bool:
    group = match.lastgroup or ""
    words = view.folded[slice(*match.span(group))].split()
    if group == "german":
        return len(words) == 1 or words[0] not in COMMON_WORDS
    if group == "romance" and match[0].startswith(("via ", "largo ", "corso ", "camino ")):
        # In lower case these are also ordinary words, as in "via Chrome 120".
        preceding_text = view.folded[max(0, match.start() - 12) : match.start()]
        if not preceding_text.endswith((" in ", " a ", " e ", ": ", " en ", " no ", " di ")):
            return False
    if match[group].istitle() and len(words) > 1:
        return not all(word in _NON_STREET_WORDS for word in words)
    return not any(word in _NON_STREET_WORDS or word in _CHANNELS for word in words)


def find_stated_address(view: TextView, start: int) -> SensitiveMatch | None:
    """Return the address that begins at `start`, where a cue or a question announces one."""
    match = _STATED_ADDRESS.match(view.text, start)
    if not match:
        return None
    end = match.end()
    if clause := _CLAUSE_START.search(view.folded, start, end):
        end = clause.start()
    value = view.folded[start:end].rstrip()
    end = start + len(value)
    words = value.replace(",", " ").split()
    if _NON_ADDRESS.search(value) or any(word in _NON_STREET_WORDS for word in words):
        return None
    if second_line := _SECOND_LINE.match(view.text, end):
        end = second_line.end()
    elif not _DIGIT.search(value) or (len(words) < 2 and (value.isascii() or len(value) < 6)):
        return None
    if _STREET.search(view.text, start, match.end() + 20):
        return None  # `find_streets` finds it.
    return view.build_match(start, end, "address")
