"""The words of a request that can identify its subject."""

import re

from monitor.transcripts.redaction.view import PLACEHOLDER_PATTERN

#: Letters and digits, with inner hyphens and apostrophes, as in "Wi-Fi" and "can't".
_WORD = re.compile(r"[^\W_]+(?:['-][^\W_]+)*")
_ASCII_PUNCTUATION = str.maketrans("\u2019\u2010\u2011", "'--")
_OPAQUE_TOKEN = re.compile(rf"{PLACEHOLDER_PATTERN.pattern}|https?://\S+")

#: Function words, greetings, requests for help in general, and remarks on the outcome. The last
#: are here so that a topic does not depend on how its sessions went.
_STOP_WORD_TEXT = """
a about after again all also am an and another any anybody anyone anything are aren't as at be
because been before being but by can can't cannot cant could couldn't did didn't do does doesn't
doing don't dont for from get getting go going got had has hasn't have haven't having he her here
him his how i i'd i'll i'm i've if im in into is isn't it it's its just know let like looking make
may me might more much my need needed needs no not now of off on one or our out really see she
should so some somebody someone something still such tell than that that's the their them then
there there's these they this those to today too tried try trying up us very want wanted was
wasn't way we we're were what what's when where which who why will with won't wondering would you
you're your yours
afternoon appreciate bye cheers dear evening excuse fine good goodbye great greetings hello hey hi
hiya hope howdy morning name nope oh ok okay perfect please pls sorry sure team thank thanks thx
well yeah yep yes yo
ask assist assistance enquiry gonna gotta help helped helps hoping inquiry issue kindly problem
query question questions quick trouble wanna wants wish
already fixed same solved useless work worked working works
bonjour bonsoir buenas buenos ciao danke días gracias grazie guten hallo hola merci obrigado olá
salut tardes こんにちは 你好 您好 привет здравствуйте
"""
_STOP_WORDS = frozenset(_STOP_WORD_TEXT.split())
_STEM_LENGTH = 5


def remove_opaque_tokens(text: str, replacement: str = "") -> str:
    """Replace each redaction placeholder and URL in `text`."""
    return _OPAQUE_TOKEN.sub(replacement, text) if "[" in text or "://" in text else text


def _normalize_punctuation(text: str) -> str:
    return text if text.isascii() else text.translate(_ASCII_PUNCTUATION)


def split_words(text: str) -> list[str]:
    """Return the words of `text` in their own case, without placeholders and URLs."""
    return _WORD.findall(_normalize_punctuation(remove_opaque_tokens(text, " ")))


def is_content_word(word: str) -> bool:
    is_number = word.replace("-", "").isdigit()
    return len(word) > 1 and not is_number and word.lower() not in _STOP_WORDS


def count_content_words(text: str, limit: int) -> int:
    """Count the content words of `text`, which has no opaque tokens, and stop at `limit`."""
    word_count = 0
    for match in _WORD.finditer(_normalize_punctuation(text)):
        word_count += is_content_word(match[0])
        if word_count == limit:
            break
    return word_count


def get_stem(word: str) -> str:
    """Return a prefix that the inflections and spellings of `word` usually have in common."""
    return word.lower().replace("-", "").removesuffix("s")[:_STEM_LENGTH]
