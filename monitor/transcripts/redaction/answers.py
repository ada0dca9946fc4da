"""Detection of the bare answer to a question such as "What is your date of birth?"."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from monitor.transcripts.redaction import addresses, names, passwords
from monitor.transcripts.redaction.cues import NEEDED_KINDS, can_have_cue, find_cues, split_words
from monitor.transcripts.redaction.dates import (
    PARTIAL_DATE_PATTERN,
    build_date_match,
    normalize_date,
)
from monitor.transcripts.redaction.numbers import is_needed_number
from monitor.transcripts.redaction.statements import (
    NUMBER_KINDS,
    PASSWORD_KINDS,
    find_numbers,
    is_network_address,
)
from monitor.transcripts.redaction.view import SensitiveMatch, TextView

#: Only the end of a long message is searched for a question, and the start for an answer.
MAX_QUESTION_LENGTH = 1_500
MAX_ANSWER_LENGTH = 1_000
#: A number of three digits is an answer, or a repeat of one, only in a text up to this length.
MAX_SHORT_TEXT_LENGTH = 80

_QUESTION_KINDS = (PASSWORD_KINDS | NUMBER_KINDS | {"name", "name_label", "address"}) - {"pass"}
_SENTENCE = re.compile(r"(?:[^.!?。]++|(?<=[0-9])\.|\.(?=\S))++[.!?。]*+")
# Words that ask for a value, unlike the question "Did you reset your password?".
_REQUEST = re.compile(
    r"\b(?:what|which|when|who|enter|type|provide|confirm|verify|tell|give|share|send|read|need"
    r"|(?:may|can|could) i (?:have|get|take)|state|spell|choose|paste|reply|cual|que|como|cuando"
    r"|indi[cq]\w+|ingres\w+|introdu\w+|proporcion\w+|facilit\w+|diga\w*|decir\w*|dar\w*|necesito"
    r"|confirm\w+|escrib\w+|qual|quando|inform[ae]r?|digit[ae]\w*|preciso|envi[ae]r?|quel(?:le)?"
    r"|comment|quand|sais\w+|donne\w*|communiqu\w+|entre[rz]|besoin|fourni\w+|wie|was|wann|welche\w*"
    r"|nennen|geben|teilen|brauche|benotige|bestatigen|come|inseris\w+|inserire|forni\w+|dirmi"
    r"|conferm\w+|serve|bisogno)\b|\A\W*(?:(?!did|do |is |have)[\w'-]+,? ?){1,4}+(?:\?|please)"
    r"|什么|多少|提供|输入|告诉|请问|告知|确认|教え|入力|お願い|伺|お知らせ|何"
)
_POLITE_REQUEST = re.compile(r"\?|please|por favor|plait|veuillez|bitte|per favore|请|ください")
_SYMPTOM = re.compile(r"happen|\bsee\b|message|wrong|last (?:time|change)|ocurre|acontece|passiert")
# "su numero" is a phone number, but "su numero de pedido" is not.
_OTHER_NUMBER = re.compile(r"(?:su|seu|votre|suo) numero d")
_RETRY = re.compile(
    r"again|retry|re-enter|once more|take your time|de nuevo|otra vez|novamente|reessay|nouveau"
    r"|erneut|noch ?(?:ein)?mal|riprov|di nuovo|重新|再试|もう一度|再度"
)
_OWNED_BY_THING = re.compile(r" (?:of|for|del?|d[oaiu]|des|der|dell\w*)\b")
_ANSWER_PREFIX = re.compile(
    r"(?:[\s,.!:\"'`*「、。-]|[0-9][.)] |(?:sure|yes|yeah|yep|ok|okay|of course|certainly|hi|hello"
    r"|sorry|oh|um+|it's|its|it is|it was|that's|that is|that would be|this is|here it is|i'm|i am"
    r"|here you go|i think|should be|try|si|claro|vale|es|soy|sim|e|sou|oui|bien sur|c'est|ja|klar"
    r"|gerne?|das ist|es ist|lautet|certo|ecco|sono)(?=[\s,.!:])|好的|是的|我是|是|はい)*+"
)
_LEAD_OUT = re.compile(
    r"(?:[\s.,\"'`*。」]|です|でございます|と申します"
    r"|\b(?:thanks|thank you|please|gracias|merci|danke"
    r"|grazie|obrigad[oa])!?){1,8}\Z"
)
_ITEM_SEPARATOR = re.compile(r"[,;\n、/]|(?<=\w\w)\. | (?:and|y|e|et|und|-) ")
_ITEM_END = re.compile(
    r" ?(?:[,;\n、。/.!(\"]|です|と申|\Z| (?:and|y|e|et|und|here|-)\b| [0-9\x01])"
)
_PLACEHOLDER_CATEGORIES = dict.fromkeys(
    (*PASSWORD_KINDS, "one_time_code", "code", "pin_code", "recovery_code"), "secret"
) | {"account": "bank_account"}


class Question(NamedTuple):
    """What an assistant's message asks for."""

    #: The kinds of cue in the question, once for each occurrence.
    kinds: tuple[str, ...] = ()
    #: The question asks for a value, so even an ordinary word can be the answer.
    is_explicit: bool = False
    #: The question also asks for a value that must be kept, such as an order number.
    has_needed_kind: bool = False


NO_QUESTION = Question()


def parse_question(text: str, previous: Question = NO_QUESTION) -> Question:
    """Return what `text` asks for, which is `previous` if it only asks to try again."""
    text = text[-MAX_QUESTION_LENGTH:]
    question = _parse_question_cached(text)
    is_retry = previous.kinds and question == NO_QUESTION and _RETRY.search(TextView(text).folded)
    return previous._replace(is_explicit=False) if is_retry else question


@lru_cache(maxsize=1024)
def _parse_question_cached(text: str) -> Question:
    view = TextView(text)
    if not can_have_cue(view, split_words(view.folded)):
        return NO_QUESTION
    kinds: list[str] = []
    previous_kinds: list[str] = []
    is_explicit = has_needed_kind = False
    for sentence in _SENTENCE.finditer(view.folded):
        cues = find_cues(view, *sentence.span())
        if not (cues or previous_kinds):
            continue
        sentence_kinds = [
            cue.kind
            for cue in cues
            if cue.kind in _QUESTION_KINDS
            and not view.folded.startswith("to ", cue.start)
            and not _OTHER_NUMBER.search(view.folded, cue.start, cue.end + 5)
            and not (cue.kind == "address" and is_network_address(view, cue))
            and not (cue.kind == "name_label" and _is_name_of_thing(view, cue.start, cue.end))
        ]
        asks_needed_kind = any(cue.kind in NEEDED_KINDS for cue in cues)
        if not (sentence_kinds or previous_kinds or (asks_needed_kind and not has_needed_kind)):
            continue  # The slow search for a request could not change the result.
        is_request = bool(_REQUEST.search(sentence[0]))
        if is_request or _POLITE_REQUEST.search(sentence[0]):
            has_needed_kind |= asks_needed_kind
            is_explicit |= is_request and bool(sentence_kinds) and not _SYMPTOM.search(sentence[0])
            # "I sent you a code. What is it?"
            kinds += sentence_kinds or ([] if asks_needed_kind else previous_kinds)
        elif "one_time_code" in sentence_kinds:
            kinds.append("one_time_code")  # "I have sent you a verification code."
        previous_kinds = [kind for kind in sentence_kinds if "code" in kind or kind == "password"]
    return Question(tuple(kinds), is_explicit, has_needed_kind)


def _is_name_of_thing(view: TextView, start: int, end: int) -> bool:
    if not view.folded.startswith("n", start):
        return True  # A label such as "Customer:".
    is_listed = view.folded.endswith((", ", "and ", "- ", ". ", "*", "\n", " y ", " e "), 0, start)
    is_personal = is_listed or view.folded.endswith(("a ", "which "), 0, start) or not start
    return not is_personal or bool(_OWNED_BY_THING.match(view.folded, end))


def find_answers(view: TextView, source: str, question: Question) -> Iterator[SensitiveMatch]:
    """Find the values that `question` asks for in `view`, which is the view of `source`."""
    answer_prefix = _ANSWER_PREFIX.match(view.folded, 0, MAX_ANSWER_LENGTH)
    start, end = answer_prefix.end() if answer_prefix else 0, min(len(view.text), MAX_ANSWER_LENGTH)
    if lead_out := _LEAD_OUT.search(view.folded, max(start, end - 40), end):
        end = lead_out.start()
    for kind in dict.fromkeys(question.kinds):
        if kind in ("name", "name_label"):
            if question.is_explicit or kind == "name":
                yield from _find_name_answers(view, start, end, question)
        elif f"[{_PLACEHOLDER_CATEGORIES.get(kind, kind)}:" in source:
            continue  # The answer is redacted already, and any other value is not the answer.
        elif kind in PASSWORD_KINDS:
            is_word_accepted = question.is_explicit and not question.has_needed_kind
            if question.is_explicit or not question.has_needed_kind:
                yield from passwords.find_password_in_answer(
                    view, start, end, kind, is_word_accepted=is_word_accepted
                )
        elif kind == "address":
            for item_start in _list_item_starts(view, start, end):
                if match := addresses.find_stated_address(view, item_start):
                    yield match
                    break
        elif match := _find_number_answer(view, kind, start, end, question):
            yield match


def _list_item_starts(view: TextView, start: int, end: int) -> list[int]:
    offsets = [start, *(item.end() for item in _ITEM_SEPARATOR.finditer(view.folded, start, end))]
    return [
        match.end() for offset in offsets if (match := _ANSWER_PREFIX.match(view.folded, offset))
    ]


def _find_name_answers(
    view: TextView, start: int, end: int, question: Question
) -> Iterator[SensitiveMatch]:
    remaining_count = sum(kind.startswith("name") for kind in question.kinds)
    for item_start in dict.fromkeys(_list_item_starts(view, start, end)):
        is_first = item_start == start
        name_end = names.find_name_end(view, item_start, "stated" if is_first else "full")
        if not name_end:
            continue
        is_entire_item = _ITEM_END.match(view.folded, name_end)
        if is_entire_item or names.find_name_end(view, item_start, "given"):
            yield from names.split_name(view, item_start, name_end)
            remaining_count -= 1
            if not remaining_count:
                return


def _find_number_answer(
    view: TextView, kind: str, start: int, end: int, question: Question
) -> SensitiveMatch | None:
    if kind == "account" and (question.has_needed_kind or not question.is_explicit):
        return None
    is_short = len(view.text) <= MAX_SHORT_TEXT_LENGTH
    for match in find_numbers(view, kind, 0, end):
        is_entire_answer = match.start <= start and match.end >= end
        if len(match.canonical) <= 3 and not is_short:
            continue
        is_code = match.category == "secret"
        if (
            not is_code
            and kind != "birth_date"
            and len(match.canonical) < 6
            and not is_entire_answer
        ):
            continue
        if kind in ("code", "pin_code") and question.has_needed_kind:
            continue
        if (
            kind == "birth_date"
            and not is_entire_answer
            and not normalize_date(view.folded[match.start : match.end])
        ):
            continue  # A date without a year, in a longer answer, is more often a travel date.
        if not is_needed_number(view, match.start, match.end):
            return match
    if kind == "birth_date" and not question.has_needed_kind:
        date = PARTIAL_DATE_PATTERN.fullmatch(view.folded, start, end)
        return date and build_date_match(view, *date.span())
    return None
