"""Names from the words that distinguish a topic's requests from those of the other topics."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from monitor.transcripts.words import get_stem, is_content_word, split_words

#: A word in fewer of a topic's requests may be specific to one person.
MIN_REQUEST_COUNT = 3
_KEYWORD_COUNT = 3
_MAX_KEYWORD_LENGTH = 24
#: A word in a smaller fraction of a topic's requests is a detail of some of them.
_MIN_TYPICAL_SHARE = 0.3


class Keyword(NamedTuple):
    word: str
    #: The fraction of the topic's requests that contain it.
    share: float


def count_words(requests: Iterable[str]) -> Counter[str]:
    """Return the number of requests that contain each content word, in lower case."""
    return Counter(
        word
        for request in requests
        for word in {word.lower() for word in split_words(request) if is_content_word(word)}
    )


def rank_keywords(requests_by_topic: Mapping[int, Sequence[str]]) -> dict[int, list[Keyword]]:
    """Return each topic's words in order of class-based TF-IDF, one for each stem."""
    counts = {topic_id: count_words(requests) for topic_id, requests in requests_by_topic.items()}
    total_counts = Counter(chain.from_iterable(words.elements() for words in counts.values()))
    request_count = sum(map(len, requests_by_topic.values()))
    keywords = {}
    for topic_id, words in counts.items():
        scores = {
            word: count * math.log(1 + request_count / total_counts[word])
            for word, count in sorted(words.items())
            if count >= MIN_REQUEST_COUNT
            and len(word) <= _MAX_KEYWORD_LENGTH
            and sum(map(str.isdigit, word)) < 3
        }
        words_by_stem: dict[str, str] = {}
        for word in sorted(scores, key=scores.__getitem__, reverse=True):
            words_by_stem.setdefault(get_stem(word), word)
        topic_size = len(requests_by_topic[topic_id])
        keywords[topic_id] = [
            Keyword(word, words[word] / topic_size) for word in words_by_stem.values()
        ]
    return keywords


def build_keyword_name(keywords: Sequence[Keyword], used_names: Collection[str]) -> str:
    """Join the first keywords, with more if that name is used. Return "" if those are too.

    Details are omitted if there are two typical words, so that the name fits the whole topic.
    """
    words = [keyword.word for keyword in keywords]
    typical_words = [keyword.word for keyword in keywords if keyword.share >= _MIN_TYPICAL_SHARE]
    candidates = [typical_words[:_KEYWORD_COUNT]] if len(typical_words) > 1 else []
    candidates += [words[:_KEYWORD_COUNT], words[: _KEYWORD_COUNT + 1]]
    return next((name for name in map(", ".join, candidates) if name not in used_names), "")


def is_general_name(name: str, requests: Sequence[str]) -> bool:
    """Return whether a model's `name` for `requests` can be shown where customer text cannot.

    It must be a short phrase without an address or a long number. It must not copy a word that
    only one or two requests contain, if they or the name capitalize it as a proper noun.
    """
    words = split_words(name)
    has_plain_characters = all(char.isalnum() or char in " ,-&/'()" for char in name)
    if not (has_plain_characters and 1 <= len(words) <= 8 and len(name) <= 60):
        return False
    counts = count_words(requests)
    proper_nouns = {
        word.lower()
        for text in (name, *requests)
        for word in split_words(text)[1:]
        if any(map(str.istitle, word.split("-")))
    }
    return not any(
        sum(map(str.isdigit, word)) > 3
        or (word in proper_nouns and 0 < counts[word] < MIN_REQUEST_COUNT)
        for word in map(str.lower, words)
    )
