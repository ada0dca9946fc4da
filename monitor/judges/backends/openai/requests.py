"""Construction of chat completion requests."""

from typing import Any

import msgspec
from msgspec import Struct

from monitor.domain.judge import Judge
from monitor.domain.verdict import CHARACTERS_PER_TOKEN
from monitor.judges.backends.base import JsonPrompt
from monitor.judges.backends.openai.capabilities import OutputMode, ServerCapabilities
from monitor.judges.backends.openai.prompt_cache import MIN_CACHED_TOKENS, PromptCacheTracker
from monitor.judges.core.prompt import build_response_schema, build_rubric

_encode = msgspec.json.encode


class CompletionRequest(Struct, frozen=True, kw_only=True):
    """An encoded request, with what is needed to interpret a rejection of it."""

    body: bytes
    #: The optional fields in `body`, which can be omitted if the server rejects them.
    optional_fields: tuple[str, ...]
    has_bounded_schema: bool
    output_mode: OutputMode


class _EncodedPrefix(Struct, frozen=True):
    system_message: msgspec.Raw
    output_fields: dict[str, msgspec.Raw]


class PromptPrefix:
    """The parts of a request that are the same for every user message. They are encoded once."""

    def __init__(
        self, prompt: JsonPrompt, cache_key: str, bounded_schema: dict[str, Any] | None = None
    ) -> None:
        self.prompt = prompt
        self.cache_tracker = PromptCacheTracker()
        self._cache_key = cache_key
        self._bounded_schema = bounded_schema
        self._encoded_variants: dict[tuple[OutputMode, bool, bool], _EncodedPrefix] = {}
        schema_length = len(_encode(self._name_schema("schema", prompt.schema)))
        self.character_count = len(prompt.instructions) + schema_length
        # Counted in bytes, because scripts other than Latin have fewer characters per token.
        byte_count = len(prompt.instructions.encode()) + schema_length
        self.is_cacheable = byte_count >= MIN_CACHED_TOKENS * CHARACTERS_PER_TOKEN

    @classmethod
    def from_judge(cls, judge: Judge) -> PromptPrefix:
        prompt = JsonPrompt("verdict", build_rubric(judge), build_response_schema(judge))
        return cls(prompt, judge.version, build_response_schema(judge, bounded=True))

    def build_request(
        self,
        text: str,
        max_output_tokens: int,
        capabilities: ServerCapabilities,
        required_fields: dict[str, str],
        *,
        is_marked: bool,
    ) -> CompletionRequest:
        """Return the request for the user message `text`, using only `capabilities`.

        With `is_marked`, the system message ends in a cache breakpoint if the server accepts one.
        """
        is_marked = is_marked and capabilities.can_mark_prefix
        is_bounded = capabilities.has_bounded_schema and self._bounded_schema is not None
        variant = capabilities.output_mode, is_bounded, is_marked
        if variant not in self._encoded_variants:
            self._encoded_variants[variant] = self._encode_prefix(*variant)
        prefix = self._encoded_variants[variant]
        options = capabilities.build_options(self._cache_key, max_output_tokens)
        body = {
            **required_fields,
            "messages": [prefix.system_message, {"role": "user", "content": text}],
            **prefix.output_fields,
            **options,
        }
        return CompletionRequest(
            body=_encode(body),
            optional_fields=(*options, "prompt_cache_breakpoint") if is_marked else tuple(options),
            has_bounded_schema=is_bounded,
            output_mode=capabilities.output_mode,
        )

    def _encode_prefix(self, mode: OutputMode, is_bounded: bool, is_marked: bool) -> _EncodedPrefix:
        name, instructions = self.prompt.name, self.prompt.instructions
        schema = self._bounded_schema if is_bounded else self.prompt.schema
        fields: dict[str, object]
        if mode == "response_format":
            named_schema = self._name_schema("schema", schema)
            fields = {"response_format": {"type": "json_schema", "json_schema": named_schema}}
        else:
            function = {"description": "Records your answer."}
            function |= self._name_schema("parameters", schema)
            fields = {"tools": [{"type": "function", "function": function}]}
            if mode == "forced_tool":
                fields["tool_choice"] = {"type": "function", "function": {"name": name}}
            else:
                instructions += f"\n\nGive the answer by calling the tool `{name}` once."
        content: object = instructions
        if is_marked:
            content = [
                {
                    "type": "text",
                    "text": instructions,
                    "prompt_cache_breakpoint": {"mode": "explicit"},
                }
            ]
        return _EncodedPrefix(
            msgspec.Raw(_encode({"role": "system", "content": content})),
            {key: msgspec.Raw(_encode(value)) for key, value in fields.items()},
        )

    def _name_schema(self, key: str, schema: object) -> dict[str, Any]:
        return {"name": self.prompt.name, "strict": True, key: schema}
