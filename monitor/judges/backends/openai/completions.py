"""The fields of a chat completion that a judge uses. The SDK does not validate responses."""

import re
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from monitor.domain.json import is_json_too_deep, sanitize_json

#: Ollama sends this `system_fingerprint` in every chat completion, whatever the model or URL.
OLLAMA_SYSTEM_FINGERPRINT = "fp_ollama"
_MIN_OLLAMA_CONTEXT_LENGTH = 2048
#: Prose has about 4.5. Ollama keeps at most half of a truncated prompt, which doubles the ratio.
_MAX_CHARACTERS_PER_TOKEN = 6.5
#: Indentation and rules, of which one token can cover dozens of characters.
_REPEATED_CHARACTER_PATTERN = re.compile(r"(.)\1{3,}")
#: Gemini appends the category, as in "content_filter: PROHIBITED_CONTENT".
_FILTER_FINISH_REASONS = ("content_filter", "safety", "prohibited_content", "blocklist", "spii")

TokenCount = Annotated[int, Meta(ge=0, lt=2**31)] | None


class PromptTokenDetails(Struct):
    cached_tokens: TokenCount = None
    cache_write_tokens: TokenCount = None


class CompletionUsage(Struct):
    prompt_tokens: TokenCount = None
    completion_tokens: TokenCount = None
    total_tokens: TokenCount = None
    prompt_tokens_details: PromptTokenDetails | None = None


class ContentPart(Struct):
    text: str = ""


class FunctionCall(Struct):
    #: JSON text, which some servers have already decoded.
    arguments: object = ""


class ToolCall(Struct):
    function: FunctionCall = msgspec.field(default_factory=FunctionCall)


class CompletionMessage(Struct):
    content: str | list[ContentPart] | None = None
    refusal: str | None = None
    tool_calls: list[ToolCall] | None = None

    @property
    def text(self) -> str:
        """The arguments of the tool calls, one per line, or else the content."""
        if self.tool_calls:
            return "\n".join(
                arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
                for arguments in (call.function.arguments for call in self.tool_calls)
            )
        if isinstance(self.content, list):
            return "".join(part.text for part in self.content)
        return self.content or ""


class CompletionChoice(Struct):
    message: CompletionMessage = msgspec.field(default_factory=CompletionMessage)
    finish_reason: str | None = None

    @property
    def is_filtered(self) -> bool:
        return (self.finish_reason or "").lower().startswith(_FILTER_FINISH_REASONS)

    @property
    def is_refusal(self) -> bool:
        return bool(self.message.refusal) or self.finish_reason == "refusal"

    @property
    def is_truncated(self) -> bool:
        return (self.finish_reason or "").lower() in ("length", "max_tokens")


class Completion(Struct):
    choices: Annotated[list[CompletionChoice], Meta(min_length=1)]
    model: str | None = None
    usage: CompletionUsage | None = None
    # These are not validated, because an unexpected type must not invalidate the completion.
    system_fingerprint: object = None
    service_tier: object = None

    @property
    def is_from_ollama(self) -> bool:
        return self.system_fingerprint == OLLAMA_SYSTEM_FINGERPRINT

    @property
    def prompt_token_details(self) -> PromptTokenDetails:
        return (self.usage and self.usage.prompt_tokens_details) or PromptTokenDetails()


_decoder = msgspec.json.Decoder(Completion)


def parse_completion(body: bytes) -> Completion | None:
    """Parse a response body. Return None if it is not a chat completion."""
    if is_json_too_deep(body):
        return None
    try:
        return _decoder.decode(sanitize_json(body))
    except ValueError:
        return None


def is_prompt_truncated_by_ollama(completion: Completion, *message_texts: str) -> bool:
    """Return whether `completion` is from Ollama and its prompt was probably truncated.

    Ollama truncates a long prompt without an error: to the context length or one less, and from
    0.30.11 to half of it plus 2 or 3. The evidence is such a `prompt_tokens` for a length that is
    a power of two, or one far too low for `message_texts`. The heuristic has false positives, each
    costing a second call, so it is not applied to any other server.
    """
    token_count = (completion.usage and completion.usage.prompt_tokens) or 0
    if not completion.is_from_ollama or token_count < _MIN_OLLAMA_CONTEXT_LENGTH // 2:
        return False
    context_lengths = (token_count, token_count + 1, 2 * (token_count - 2), 2 * (token_count - 3))
    if any(
        length >= _MIN_OLLAMA_CONTEXT_LENGTH and length.bit_count() == 1
        for length in context_lengths
    ):
        return True
    character_count = sum(len(_REPEATED_CHARACTER_PATTERN.sub(" ", text)) for text in message_texts)
    return character_count > _MAX_CHARACTERS_PER_TOKEN * token_count
