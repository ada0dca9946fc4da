"""Detection of the name of a person at a position that a cue, a key or a question marks."""

import re
from collections.abc import Iterator
from typing import Literal

from monitor.transcripts.redaction.dates import DATE_PATTERN
from monitor.transcripts.redaction.view import (
    CJK,
    LETTER,
    NAME_MASK,
    SensitiveMatch,
    TextView,
    fold_case,
)
from monitor.transcripts.redaction.vocabulary import (
    AMBIGUOUS_NAMES,
    COMMON_WORDS,
    GIVEN_NAMES,
    THING_WORDS,
    is_prose_word,
)

#: What a name must look like: "stated" accepts lower case, "capitalized" any capitalized word,
#: "full" two such words or a known given name, and "given" only a known given name.
Evidence = Literal["stated", "capitalized", "full", "given"]

_WORD = rf"[{LETTER}]{{1,30}}+(?:['-](?!s\b)[{LETTER}]{{1,30}}+){{0,3}}"
_NAME_WORD = re.compile(rf"(?:{_WORD}|{NAME_MASK}++)(?![0-9_@]|\.[a-z])")
_NAME_PART = re.compile(rf"{_WORD}|[{CJK}\uac00-\ud7a3]+|[^\W\d_]+")
_TITLE = re.compile(r"(?:mrs?|ms|miss|dra?|prof|sra?|herr|frau|mme|madame|monsieur)\.? ")
_PARTICLES = frozenset(
    "van von der den de del della di da das do dos du la le los las bin ibn al el ter zu".split()  # noqa: SIM905
)
_MAX_WORD_COUNT = 6
_HAN = "\u3005\u4e00-\u9fff"
_KATAKANA = "\u30a1-\u30fa\u30fc"
_CJK_NAME = re.compile(
    rf"[{_HAN}]{{1,4}} [{_HAN}]{{1,3}}(?![{_HAN}])"
    rf"|[{_HAN}]{{1,5}}?(?![{_HAN}])(?:[\u3041-\u3093]{{2,4}}?(?=です|と申|と言|といい))?"
    rf"|[{_HAN}]{{2,3}}?(?=电话|手机|地址|订单|我|想|请|的|是|先生|女士)"
    rf"|[{_KATAKANA}]{{2,12}}(?:[ ・][{_KATAKANA}]{{2,12}}){{0,2}}"
    r"|[\u3041-\u3093]{2,8}?(?: [\u3041-\u3093]{2,6}?)?(?=です|と申)"
)
_CJK_NON_NAME = re.compile(
    "[了吗呢么的不没错误是我你您他她们这那个请要想改写填客様皆違変更間登録確認仕同模多員者]"
    "|什|谢谢|退款|取消|会员|用户|名前|名字|漢字|以上|担当|注文|好$|^何|^お|^[そこあど]れ|^はい"
)
_CHINESE_SURNAMES = (
    "王李张刘陈杨黄赵吴周徐孙马朱胡郭何林罗高郑梁谢宋唐许韩冯邓曹彭曾肖田董袁潘于蒋蔡余杜叶程苏魏吕丁"
    "任沈姚卢姜崔钟谭陆汪范金石廖贾夏韦付方白邹孟熊秦邱江尹薛闫段雷侯龙史陶黎贺顾毛郝龚邵万钱严戴莫孔"
    "張劉陳楊黃趙吳孫馬羅鄭謝許"
)
_NAME_BEFORE_PREDICATE = re.compile(rf"(?:\A|[,.!?] |\n)({_WORD}(?: {_WORD}){{0,2}}) \Z")
_NAME_BEFORE_SUFFIX = re.compile(
    rf"(?<![{_HAN}{_KATAKANA}おご])(?:[{_HAN}]{{1,4}} ?[{_HAN}]{{1,3}}"
    rf"|[{_KATAKANA}]{{2,12}}(?:[ ・][{_KATAKANA}]{{2,12}})?)(?= ?\Z)"
    rf"|[{_CHINESE_SURNAMES}][{_HAN}]{{0,2}}\Z"
)


def split_name(view: TextView, start: int, end: int) -> Iterator[SensitiveMatch]:
    """Yield one match for each word of a name, so that "Ann" and "Ann Lee" share a placeholder."""
    if title := _TITLE.match(view.folded, start, end):
        start = title.end()
    parts = list(_NAME_PART.finditer(view.text, start, end))
    particle_start = None
    for part in parts:
        if part is not parts[-1] and fold_case(part[0]) in _PARTICLES:
            particle_start = part.start() if particle_start is None else particle_start
            continue
        if part[0] in ("and", "y", "e", "et", "und"):
            continue
        match = view.build_match(*part.span(), "name")
        yield match if particle_start is None else match._replace(start=particle_start)
        particle_start = None


def find_name_end(view: TextView, start: int, evidence: Evidence) -> int | None:
    """Return the end of the name that begins at `start`, or None if there is no name."""
    if cjk_name := _CJK_NAME.match(view.text, start, start + 40):
        if _CJK_NON_NAME.search(cjk_name[0]):
            return None
        is_likely = cjk_name[0][0] in _CHINESE_SURNAMES and 2 <= len(cjk_name[0]) <= 3
        is_likely |= len(cjk_name[0]) >= 4 and view.text.startswith("です", cjk_name.end())
        return cjk_name.end() if evidence == "stated" or is_likely else None
    if title := _TITLE.match(view.folded, start):
        start, evidence = title.end(), "capitalized"
    words, end = _read_name_words(view.text, start, is_case_ignored=evidence == "stated")
    if not words or DATE_PATTERN.match(view.folded, start):
        return None
    if evidence in ("stated", "capitalized") or fold_case(words[0]).split("-")[0] in GIVEN_NAMES:
        return end
    is_full_name = len(words) > 1 and not any(
        is_prose_word(word) or word.isupper() or fold_case(word) in THING_WORDS for word in words
    )
    return end if evidence == "full" and is_full_name else None


def _read_name_words(text: str, start: int, *, is_case_ignored: bool) -> tuple[list[str], int]:
    words: list[str] = []
    position = end = start
    for _ in range(_MAX_WORD_COUNT):
        match = _NAME_WORD.match(text, position)
        if not match:
            break
        word, folded = match[0], fold_case(match[0])
        is_initial = len(word) == 1 and word.isupper() and word != "I" and bool(words)
        if not (words and folded in _PARTICLES and word.islower()):
            if word[0].islower() and word.islower():
                is_lowercase_name = is_case_ignored and all(map(str.islower, words))
                if not is_lowercase_name or len(words) == 3:
                    break
                if is_prose_word(word) and (folded not in GIVEN_NAMES or folded in COMMON_WORDS):
                    break
            elif folded in COMMON_WORDS and not (
                is_initial or folded in _PARTICLES or folded in AMBIGUOUS_NAMES
            ):
                break
            words.append(word)
            end = match.end()
        position = match.end() + (is_initial and text.startswith(". ", match.end()))
        if not text.startswith(" ", position):
            break
        position += 1
    if words and all(fold_case(word) in _PARTICLES for word in words):
        return [], start
    return words, end


def find_name_before_predicate(view: TextView, start: int, end: int) -> Iterator[SensitiveMatch]:
    """Find the name that begins a clause before "here" or "is my name", which is `start:end`."""
    match = _NAME_BEFORE_PREDICATE.search(view.text, max(0, start - 80), start)
    evidence: Evidence = "stated" if view.folded.endswith("name", start, end) else "full"
    if match and find_name_end(view, match.start(1), evidence) == match.end(1):
        yield from split_name(view, *match.span(1))


def find_name_before_suffix(view: TextView, suffix_start: int) -> Iterator[SensitiveMatch]:
    """Find the name before an honorific or a phrase such as と申します."""
    match = _NAME_BEFORE_SUFFIX.search(view.text, max(0, suffix_start - 26), suffix_start)
    if match and not _CJK_NON_NAME.search(match[0]):
        yield from split_name(view, *match.span())
