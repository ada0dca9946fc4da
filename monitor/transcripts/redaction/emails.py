"""Detection of email addresses."""

import re
from collections.abc import Iterator

from monitor.transcripts.redaction.view import LETTER, SensitiveMatch, TextView

_DOMAIN = re.compile(rf"(?:@|%40)(?!\dx\.)(?:[{LETTER}0-9-]{{1,63}}+\.){{1,8}}[{LETTER}]{{2,24}}+")
_SPELLED_DOMAIN = re.compile(
    r" ?[\[(]at[\])] ?(?:[a-z0-9-]{1,63}+(?:\.| ?[\[(]dot[\])] ?| dot )){1,4}[a-z]{2,24}+"
    r"| at (?:[a-z0-9-]{1,63}+ dot ){1,4}(?:com|org|net|edu|gov|[a-z]{2})\b"
)
# Matched backwards from the @, which is far cheaper than trying every word as a start.
_REVERSED_LOCAL_PART = re.compile(rf"(?:[{LETTER}0-9_.%+-]| tod |(?<=\w)'(?=[OoDd]\b))+")
# In `scheme://user:password@host`, the host is not the domain of an address.
_URL_USER = re.compile(r"://[^\s:/@]*+:[^\s/\"]*+\Z")
_MAX_LOCAL_PART_LENGTH = 128


def find_emails(view: TextView) -> Iterator[SensitiveMatch]:
    """Find email addresses, including URL-encoded ones and `ann at example dot com`."""
    text, folded = view.text, view.folded
    if "@" in text or "%40" in text:
        yield from _extend_domains(text, _DOMAIN.finditer(text))
    if " dot " in folded or "[at]" in folded or "(at)" in folded:
        yield from _extend_domains(text, _SPELLED_DOMAIN.finditer(folded))


def _extend_domains(text: str, domains: Iterator[re.Match[str]]) -> Iterator[SensitiveMatch]:
    previous_end = 0
    for domain in domains:
        at_index = domain.start()
        preceding_text = text[max(previous_end, at_index - _MAX_LOCAL_PART_LENGTH) : at_index]
        if local_part := _REVERSED_LOCAL_PART.match(preceding_text[::-1]):
            start, end = at_index - local_part.end(), domain.end()
            if not _URL_USER.search(text, max(0, start - 200), start):
                value = text[start:end].replace("%40", "@").lower()
                yield SensitiveMatch(start, end, "email", value)
            previous_end = end
