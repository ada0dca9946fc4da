# ruff: noqa: RUF001
"""Dates in the notations of the supported languages. Only a cue makes one a birth date."""

import re

from monitor.transcripts.redaction.view import SensitiveMatch, TextView, extract_alphanumerics

_MONTH_NAMES = (
    "january|jan|enero|ene|janeiro|janvier|janv|januar|gennaio|gen",
    "february|feb|febrero|fevereiro|fev|fevrier|fevr|februar|febbraio",
    "march|mar|marzo|marco|mars|marz|maerz",
    "april|apr|abril|abr|avril|avr|aprile",
    "may|mayo|maio|mai|maggio|mag",
    "june|jun|junio|junho|juin|juni|giugno|giu",
    "july|jul|julio|julho|juillet|juil|juli|luglio|lug",
    "august|aug|agosto|ago|aout",
    "september|sept|sep|septiembre|setembro|set|septembre|settembre",
    "october|oct|octubre|outubro|out|octobre|oktober|okt|ottobre|ott",
    "november|nov|noviembre|novembro|novembre",
    "december|dec|diciembre|dic|dezembro|dez|decembre|dezember|dicembre",
)
_MONTH_NUMBERS = {
    name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split("|")
}
_MONTH = rf"(?:{'|'.join(_MONTH_NAMES)})(?![a-z])\.?"
_ORDINAL = (
    r"(?:(?:twenty|thirty)[ -]?)?(?:first|second|third|(?:four|fif|six|seven|eigh|nin|ten|eleven"
    r"|twelf|[a-z]{3,5}teen|twentie|thirtie)th)|primero|primeiro|premier|primo"
)
_DAY = rf"(?:[0-3]?[0-9](?:st|nd|rd|th|er|[.\u00ba\u00b0])?|{_ORDINAL})"
_YEAR = r"(?:,?[ ](?:(?:del?|of|in)[ ])?|[,/-])?(?:(?:19|20)[0-9]{2}|'?[0-9]{2}(?![:.]?[0-9]))"
_CJK_NUMBER = "[0-9〇零一二三四五六七八九十元]"
DATE_PATTERN = re.compile(
    rf"""(?<![a-z0-9])(?<![0-9][./-])(?:
      (?:19|20)[0-9]{{2}}(?P<a>[./ -])[01]?[0-9](?P=a)[0-3]?[0-9]
    | [0-3]?[0-9](?P<b>[./ -]|\.[ ]|[ ][/-][ ])[0-3]?[0-9](?P=b)(?:19|20)?[0-9]{{2}}
    | (?:the[ ](?=[a-z]))?{_DAY}(?:[ ](?:of[ ]|de[ ])?|[/-])?{_MONTH}
      (?:{_YEAR})?
    | {_MONTH}[ /-]?(?:the[ ])?{_DAY}(?![0-9])(?:{_YEAR})?
    | (?:19|20)[0-9]{{2}}[ -]{_MONTH}[ -][0-3]?[0-9]
    | (?:(?:昭和|平成|令和|大正|民国|民國)?{_CJK_NUMBER}{{1,4}}[ ]?年[ ]?)?
      {_CJK_NUMBER}{{1,2}}[ ]?月[ ]?{_CJK_NUMBER}{{1,3}}[ ]?[日号號]?
    )(?![0-9]|[./-][0-9])""",
    re.VERBOSE,
)
#: Notations that are a date only directly after a cue: digits alone, or no day or no year.
PARTIAL_DATE_PATTERN = re.compile(
    rf"(?<![\w$])(?:(?:19|20)?[0-9]{{6}}|[0-3][0-9][0-3][0-9](?:19|20)[0-9]{{2}}"
    rf"|(?:{_MONTH} (?:de )?)?(?:19|20)[0-9]{{2}}|[0-3]?[0-9]/[0-3]?[0-9])(?![0-9a-z]|[./-][0-9])",
    re.ASCII,
)
_DATE_PART = re.compile(r"[0-9]+|[a-z]{3,}")


def normalize_date(folded: str) -> str:
    """Return a form of a date that is equal in each notation, or "" if it is not complete.

    The day and the month are sorted, because their order in `04/12/1987` is unknown.
    """
    parts = [
        part if part.isdigit() else str(_MONTH_NUMBERS[part])
        for part in _DATE_PART.findall(folded)
        if (part.isdigit() and len(part) <= 8) or part in _MONTH_NUMBERS
    ]
    if len(parts) == 1 and len(digits := parts[0]) == 8:
        is_year_first = digits[:2] in ("19", "20") and int(digits[4:6]) <= 12
        parts = re.findall("..", digits[2:] if is_year_first else digits[:4] + digits[6:])
        parts = parts[::-1] if is_year_first else parts
    if len(parts) < 3:
        return ""
    first, second, year = map(int, parts[2::-1] if len(parts[0]) == 4 else parts[:3])
    return f"{year % 100}-{min(first, second)}-{max(first, second)}"


def build_date_match(view: TextView, start: int, end: int) -> SensitiveMatch:
    """Return the match for the birth date at `start:end`."""
    if view.folded[end - 1] in ". ":
        end -= 1
    folded = view.folded[start:end]
    canonical = normalize_date(folded) or extract_alphanumerics(folded)
    return SensitiveMatch(start, end, "birth_date", canonical)
