"""Replacement of sensitive values with placeholders. Equal values get equal placeholders.

The rules are imported lazily, because compiling them takes 0.1 s and most commands redact nothing.
"""

import hashlib
import re
from collections.abc import Iterable
from functools import lru_cache

from monitor.domain.conversation import Message, ToolCall
from monitor.transcripts.redaction.view import SensitiveMatch, TextView
lazy from monitor.transcripts.redaction.answers import Question, find_answers
lazy from monitor.transcripts.redaction.detection import select_detectors
lazy from monitor.transcripts.redaction.fields import find_field_value
lazy from monitor.transcripts.redaction.repeats import KnownValues, Replacement, ValueHasher

#: The maximum stored length of one text: about 25,000 tokens.
MAX_TEXT_LENGTH = 100_000
#: The maximum number of digests of one turn. Repeats of further values are not searched for.
MAX_DIGEST_COUNT = 1_000
_MAX_IDENTIFIER_LENGTH = 200
_MAX_NOTE_LENGTH = 1_000
# Longer than any value that is detected only when it is complete.
_TRUNCATION_MARGIN = 2_000
_TRUNCATION_SUFFIX = " characters]"
_MAX_PASSES = 5
# A run's history repeats the texts of the runs before it, so recent results are cached.
_CACHE_SIZE = 512
_MAX_CACHED_LENGTH = 4_000

_UNSTORABLE_CHARACTER = re.compile("[\0\ud800-\udfff]")
_IDENTIFIER = re.compile(r"[A-Za-z0-9_-]{1,100}")
_UNMASKED_CHARACTER = re.compile(r"[^\W_]")

#: A redacted text, and the digests of the values that were replaced in it.
type _Result = tuple[str, tuple[str, ...]]


class _Rules:
    """The key and the settings of a `Redactor`, which its recording copies share."""

    def __init__(self, key: bytes, patterns: Iterable[str], exempt: Iterable[str]) -> None:
        self.hasher = ValueHasher(hashlib.blake2s(key).digest())
        self.exempt = frozenset(exempt)
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self.redact_text_cached = lru_cache(maxsize=_CACHE_SIZE)(self.redact_text)
        self.redact_field_cached = lru_cache(maxsize=_CACHE_SIZE)(self.redact_field)

    def redact_text(self, text: str) -> _Result:
        if "\0" in text or not text.isascii():
            text = _UNSTORABLE_CHARACTER.sub("\ufffd", text)
        digests: tuple[str, ...] = ()
        # A replacement can expose an adjacent value, so repeat until nothing changes.
        for _ in range(_MAX_PASSES):
            view = TextView(text)
            matches = [match for detect in select_detectors(view) for match in detect(view)]
            for pattern in self._patterns:
                group = "value" if "value" in pattern.groupindex else 0
                spans = (match.span(group) for match in pattern.finditer(view.text))
                matches += [view.build_match(*span, "custom") for span in spans]
            if not matches:
                break
            redacted, new_digests = self.replace_matches(text, view, matches)
            if redacted == text:
                break
            text, digests = redacted, digests + new_digests
        return text, digests

    def redact_field(self, path: str, value: str) -> _Result:
        value = _UNSTORABLE_CHARACTER.sub("\ufffd", value)
        view = TextView(value)
        return self.replace_matches(value, view, find_field_value(view, path))

    def replace_matches(
        self, text: str, view: TextView, matches: Iterable[SensitiveMatch]
    ) -> _Result:
        replacements: list[Replacement] = []
        digests: list[str] = []
        end = 0
        for match in sorted(matches, key=lambda match: (match.start, -match.end)):
            if match.end <= end or not _UNMASKED_CHARACTER.search(view.text, *match[:2]):
                continue
            if match.category in self.exempt:
                continue
            end = match.end
            tag = self.hasher.compute_tag(match.canonical or view.folded[match.start : end])
            replacements.append((match.start, end, f"[{match.category}:{tag}]"))
            digests += self.hasher.build_digests(view, match, tag)
        return _apply_replacements(text, view, replacements), tuple(digests)


def _apply_replacements(text: str, view: TextView, replacements: Iterable[Replacement]) -> str:
    """Return `text` with `replacements`, whose offsets are in `view` and may overlap."""
    parts = []
    position = 0
    for start, end, placeholder in sorted(replacements, key=lambda span: (span[0], -span[1])):
        end = view.get_source_offset(end)
        if end > position:
            parts += [text[position : view.get_source_offset(start)], placeholder]
            position = end
    return "".join([*parts, text[position:]]) if parts else text


class Redactor:
    """Replaces `ann@example.com` with `[email:3f2a]`.

    The hash is keyed, so a guess at the value cannot be verified without `key`. Matches of the
    regular expressions in `patterns` are replaced too, and the categories in `exempt` are not.
    """

    __slots__ = ("_digests", "_index", "_rules")

    def __init__(
        self, key: bytes, patterns: Iterable[str] = (), exempt: Iterable[str] = ()
    ) -> None:
        self._rules = _Rules(key, patterns, exempt)
        #: An ordered set, or None if this redactor does not record.
        self._digests: dict[str, None] | None = None
        self._index: KnownValues | None = None

    def start_recording(self, known_digests: Iterable[str] = ()) -> Redactor:
        """Return a copy that adds each value that it replaces to `known_digests`."""
        recorder = Redactor.__new__(Redactor)
        recorder._rules = self._rules
        recorder._digests = dict.fromkeys(known_digests)
        recorder._index = None
        return recorder

    @property
    def value_digests(self) -> tuple[str, ...]:
        """The keyed digests of the recorded values."""
        return tuple(self._digests or ())

    def record_digests(self, digests: Iterable[str]) -> None:
        """Add `digests` to `value_digests`, if this redactor records."""
        if self._digests is not None:
            for digest in digests:
                if digest not in self._digests and len(self._digests) < MAX_DIGEST_COUNT:
                    self._digests[digest] = None
                    self._index = None

    def __call__(self, text: str) -> str:
        """Return `text` with sensitive values and unstorable characters replaced."""
        if not text:
            return text
        rules = self._rules
        is_cached = len(text) <= _MAX_CACHED_LENGTH
        text, digests = rules.redact_text_cached(text) if is_cached else rules.redact_text(text)
        if digests:
            self.record_digests(digests)
        return text

    def redact_and_truncate(self, text: str, limit: int = MAX_TEXT_LENGTH) -> str:
        """Redact `text`, then truncate it to `limit` characters and a truncation marker."""
        if len(text) <= limit:
            return self(text)
        redacted = self(text[: limit + _TRUNCATION_MARGIN])
        if len(text) > limit + _TRUNCATION_MARGIN:
            # The margin may end in a partial secret, which no pattern detects.
            redacted = redacted[:-_TRUNCATION_MARGIN]
        elif len(redacted) <= limit:
            return redacted
        return f"{redacted[:limit]} [cut from {len(text):,}{_TRUNCATION_SUFFIX}"

    def redact_identifier(self, text: str) -> str:
        """Redact an id or a tool name, with a fast path for a plain identifier."""
        if not text or (_IDENTIFIER.fullmatch(text) and not text.isdigit()):
            return text
        return self.redact_and_truncate(text, _MAX_IDENTIFIER_LENGTH)

    def redact_field(self, name: str, value: str, limit: int) -> str:
        """Redact `value`, which only its dotted key `name` may identify as sensitive."""
        rules = self._rules
        is_cached = len(value) <= _MAX_IDENTIFIER_LENGTH
        redact = rules.redact_field_cached if is_cached else rules.redact_field
        head = value[: limit + _TRUNCATION_MARGIN]
        redacted, digests = redact(name[-_MAX_IDENTIFIER_LENGTH:], head)
        self.record_digests(digests)
        return self.redact_and_truncate(value if redacted == head else redacted, limit)

    def redact_answer(self, text: str, question: Question) -> str:
        """Replace the values in `text` that answer `question`."""
        view = TextView(text)
        text, digests = self._rules.replace_matches(text, view, find_answers(view, text, question))
        self.record_digests(digests)
        return self(text) if digests else text

    def redact_repeats(self, text: str) -> str:
        """Replace the values of `value_digests` wherever `text` has them."""
        if not (text and self._digests):
            return text
        if self._index is None:
            self._index = KnownValues(self._rules.hasher, self._digests, self._rules.exempt)
        view = TextView(text)
        return _apply_replacements(text, view, self._index.find_repeats(view))


def redact_message(message: Message, redactor: Redactor, limit: int = MAX_TEXT_LENGTH) -> Message:
    """Redact every field of `message`. Its text and tool arguments are truncated to `limit`."""
    text = redactor.redact_and_truncate(message.text, limit)
    message_id = message.id and redactor.redact_identifier(message.id)
    if not (message.tool_calls or message.name or message.note):
        return Message(message.role, text, (), "", message_id)
    calls = tuple(
        ToolCall(
            redactor.redact_identifier(call.name),
            redactor.redact_and_truncate(call.arguments, limit),
            redactor.redact_identifier(call.id),
        )
        for call in message.tool_calls
    )
    name = redactor.redact_identifier(message.name)
    note = redactor.redact_and_truncate(message.note, _MAX_NOTE_LENGTH)
    return Message(message.role, text, calls, name, message_id, note)


def is_truncated(text: str) -> bool:
    """Return whether `text` ends in the truncation marker, a stored turn's only record of it."""
    return text.endswith(_TRUNCATION_SUFFIX)
