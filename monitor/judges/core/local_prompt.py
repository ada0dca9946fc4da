"""The embedded judge's input: a short excerpt, features of the transcript, and the prompt."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from monitor.domain.conversation import Message
from monitor.domain.judge import Judge
from monitor.judges.core.truncation import OMITTED_MESSAGE, truncate_transcript

type ChatMessages = list[dict[str, str]]

#: The `JudgeError.kind` for a conversation that the embedded judge cannot read.
ABSTENTION_KIND = "abstained"

#: In characters. On a CPU, processing the conversation takes most of a verdict's time.
MAX_EXCERPT_LENGTH = 500
MAX_CONTEXT_LENGTH = 2000
_MAX_TOOL_RESULT_LENGTH = 90
#: In characters. The judge abstains on longer speech, of which the excerpt is under a third.
MAX_SPEECH_LENGTH = 1600
#: It also abstains if the tool results, which it does not read, exceed both of these limits.
MAX_TOOL_RESULT_COUNT = 2
MAX_TOTAL_TOOL_RESULT_LENGTH = 1500
#: The first code point after the Latin blocks that western languages use.
_LATIN_END = "\u0250"

_TASK_INSTRUCTIONS = (
    "You read a chat between a user and a support agent, "
    "then answer a question about it with Yes or No."
)
_SPEAKER_LABELS = frozendict(user="User", assistant="Agent", tool="Tool")
_TOOL_FAILURE_PATTERN = re.compile(
    # A negation or a count, as in "no error" or "failed attempts", does not report a failure.
    r"(?<!\bno )(?<!\b0 )(?<!\bwithout )"
    r"(?:error|exception|fail(?:ed|ure)|denied|forbidden|unauthori[sz]ed|timed out|not found"
    r"|service unavailable)\b(?![ _](?:attempts|logins|count)\b)"
    r"(?!\W{0,4}(?:null|none|false|0)\b|\"?: ?(?:\"\"|\[\]))"
    r"|\b(?:ok|success)\W{1,4}false",
    re.IGNORECASE,
)
# A small model cannot distinguish a greeting from a terse request, but greetings use few words.
_GREETING_WORDS = {
    *("hi", "hiya", "hello", "hey", "yo", "morning", "afternoon", "evening", "test", "ping"),
}
_FILLER_WORDS = {
    *("good", "there", "here", "around", "all", "team", "bot", "anyone", "anybody", "is", "are"),
    *("you", "how", "ok", "nothing", "thank", "thanks", "bye", "goodbye"),
}
_SPEAKER_LABEL_PATTERN = re.compile(
    r"(user|agent|tool|note|chat|assistant|system) ?[:\uff1a]", re.IGNORECASE
)
# Chat templates enclose their markers in angle or square brackets.
_BRACKET_REPLACEMENTS = str.maketrans("<>[]", "\u2039\u203a()")


class TranscriptFeatures(Struct, frozen=True):
    """The conditions that a local rule can test without the model, named as in a judge file."""

    tool_failed: bool = False
    only_greeted: bool = False


def extract_transcript_features(messages: Sequence[Message]) -> TranscriptFeatures:
    user_text = " ".join(message.text for message in messages if message.role == "user")
    words = set(re.findall(r"\w+", user_text.casefold()))
    is_greeting = bool(words & _GREETING_WORDS) and words <= _GREETING_WORDS | _FILLER_WORDS
    # A note may represent an unreadable turn, which may have contained a request.
    has_note = any(message.note for message in messages)
    return TranscriptFeatures(
        tool_failed=bool(find_unresolved_tool_failures(messages)),
        only_greeted=is_greeting and not has_note,
    )


def find_abstention_reason(messages: Sequence[Message]) -> str | None:
    """Return why the embedded judge cannot read `messages`, or None if it can."""
    speech = "".join(message.text for message in messages if message.role != "tool")
    if len(speech) > MAX_SPEECH_LENGTH:
        return f"its speech has {len(speech):,} characters, over the limit of {MAX_SPEECH_LENGTH:,}"
    result_lengths = [len(message.text) for message in messages if message.role == "tool"]
    total_length = sum(result_lengths)
    if len(result_lengths) > MAX_TOOL_RESULT_COUNT and total_length > MAX_TOTAL_TOOL_RESULT_LENGTH:
        return f"it has {len(result_lengths):,} tool results with {total_length:,} characters"
    letters = [character for character in speech if character.isalpha()]
    if 2 * sum(letter >= _LATIN_END for letter in letters) > len(letters):
        return "most of its text is not in the Latin script"
    return None


def build_excerpt(messages: Sequence[Message]) -> tuple[str, str]:
    """Return the excerpt that the model reads, one message per line, and a note on omissions."""
    relevant_messages = list(_iter_relevant_messages(messages))
    excerpt_messages, truncation_note = truncate_transcript(relevant_messages, MAX_EXCERPT_LENGTH)
    lines: list[str] = []
    for message in excerpt_messages:
        if message is OMITTED_MESSAGE:
            if lines[-1:] != ["..."]:
                lines.append("...")
            continue
        if message.text:
            lines.append(f"{_SPEAKER_LABELS[message.role]}: {_escape_text(message.text)}")
        if message.note:
            lines.append(f"Note: {_escape_text(message.note)}")
    notes = []
    if any(message.role == "tool" or message.tool_calls for message in messages):
        notes.append("tool traffic left out, except failures and the ending")
    if truncation_note:
        notes.append(truncation_note)
    return "\n".join(lines), "; ".join(notes)


def find_unresolved_tool_failures(messages: Sequence[Message]) -> set[int]:
    """Return the indexes of failed tool results that have no later result from the same tool."""
    last_index_by_tool = {
        message.name: index for index, message in enumerate(messages) if message.role == "tool"
    }
    return {index for index in last_index_by_tool.values() if _is_tool_failure(messages[index])}


def build_local_prompt(judge: Judge, excerpt: str, question: str) -> ChatMessages:
    """Return the prompt for `question`. It comes last, so the runtime caches all before it."""
    system_text = _TASK_INSTRUCTIONS
    if context := judge.context.strip()[:MAX_CONTEXT_LENGTH]:
        system_text += f"\n\nFacts from the agent's team:\n{context}"
    prompt = [{"role": "system", "content": system_text}]
    for signal in judge.signals.values():
        for example in signal.local.examples if signal.local else ():
            # Only the first question of an example includes its chat.
            prefix = f"Chat:\n{example.chat.strip()}\n\n"
            for example_question, answer in example.answers.items():
                prompt.append({"role": "user", "content": prefix + example_question})
                prompt.append({"role": "assistant", "content": "Yes" if answer else "No"})
                prefix = ""
    prompt.append({"role": "user", "content": f"Chat:\n{excerpt}\n\n{question}"})
    return prompt


def _iter_relevant_messages(messages: Sequence[Message]) -> Iterator[Message]:
    """Yield user and agent text, unresolved tool failures, and tool use after the last text."""
    last_text_index = max(
        (
            index
            for index, message in enumerate(messages)
            if message.role != "tool" and message.text
        ),
        default=-1,
    )
    failure_indexes = find_unresolved_tool_failures(messages)
    for index, message in enumerate(messages):
        if message.role != "tool":
            if message.text or message.note:
                yield Message(message.role, message.text, note=message.note)
            if index == len(messages) - 1:
                for call in message.tool_calls:
                    yield Message("tool", _format_tool_name(call.name))
        elif index > last_text_index or index in failure_indexes:
            text = f"{_format_tool_name(message.name)}: {_summarize_tool_result(message.text)}"
            yield Message("tool", text.strip(": "), note=message.note)


def _is_tool_failure(result: Message) -> bool:
    """Match only near the start. A later match is more likely part of an article or a log."""
    searched_text = f"{result.note} {result.text[: 2 * _MAX_TOOL_RESULT_LENGTH]}"
    match = _TOOL_FAILURE_PATTERN.search(searched_text)
    return match is not None and match.start() < _MAX_TOOL_RESULT_LENGTH


def _summarize_tool_result(result: str) -> str:
    """Return the part of `result` that describes a failure, or else its start."""
    match = _TOOL_FAILURE_PATTERN.search(result[: 2 * _MAX_TOOL_RESULT_LENGTH])
    start = max(0, match.start() - _MAX_TOOL_RESULT_LENGTH // 3) if match else 0
    return re.sub(r'[{}"]', "", result[start : start + _MAX_TOOL_RESULT_LENGTH])


def _format_tool_name(name: str) -> str:
    return name.replace("_", " ")


def _escape_text(text: str) -> str:
    """Return `text` as one line, with no speaker label and no chat template marker."""
    valid_text = text.encode(errors="replace").decode()
    line = " ".join(valid_text.translate(_BRACKET_REPLACEMENTS).split())
    return _SPEAKER_LABEL_PATTERN.sub(r"\1,", line)
