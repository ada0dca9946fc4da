"""The request options that an OpenAI-compatible server accepts, learned from its errors."""

import re
from collections.abc import Collection
from copy import replace
from functools import lru_cache
from typing import Literal, Self

from msgspec import Struct

from monitor.config.settings import DEFAULT_MODEL

_OPENAI_MODEL_PATTERN = re.compile(r"(ft:)?(gpt-\d|o\d)")
_GPT_VERSION_PATTERN = re.compile(r"(?:^|[/:])gpt-(\d)(?:\.(\d+))?(?!\d)")
_FIRST_EXPLICIT_CACHE_VERSION = (5, 6)
_OUTPUT_LIMIT_OPTIONS = ("max_tokens", "max_completion_tokens")
_CACHE_OPTIONS = ("prompt_cache_options", "prompt_cache_breakpoint")

#: How the schema is sent: as `response_format`, as a tool that must be called, or as a tool that
#: the system message asks for. The newest Claude models reject a forced tool call.
type OutputMode = Literal["response_format", "forced_tool", "optional_tool"]


class ServerCapabilities(Struct, frozen=True, kw_only=True):
    """The optional parts of a request. Each one is sent until the server rejects it."""

    #: The options whose values are the same in every request.
    constant_options: frozendict[str, object]
    #: The names under which the output token limit is sent.
    output_limit_options: tuple[str, ...]
    #: Whether the response schema has `maxItems` and `maxLength`, which small models need.
    has_bounded_schema: bool
    output_mode: OutputMode = "response_format"
    #: The modes that the server has rejected, which are not tried again.
    rejected_output_modes: frozenset[OutputMode] = frozenset()
    #: Whether the model bills cache writes, and by default writes every prompt in full.
    has_billed_cache_writes: bool = False
    unsupported_options: frozenset[str] = frozenset()

    @classmethod
    def from_model(cls, model: str, *, is_azure: bool, has_reasoning_effort: bool) -> Self:
        """Return the initial capabilities, before the server has rejected anything."""
        is_openai = is_azure or is_openai_model(model)
        options: dict[str, object] = {"store": False}
        if not is_openai:
            options["temperature"] = 0  # Open models sample randomly by default.
        if model == DEFAULT_MODEL and not has_reasoning_effort:
            # Its default is medium, and hidden reasoning is billed as output.
            options["reasoning_effort"] = "low"
        return cls(
            constant_options=frozendict(options),
            # Ollama ignores `max_completion_tokens`.
            output_limit_options=("max_completion_tokens" if is_openai else "max_tokens",),
            has_bounded_schema=not is_openai,
            # Anthropic's endpoint ignores `response_format`.
            output_mode="forced_tool" if "claude" in model.lower() else "response_format",
            has_billed_cache_writes=has_billed_cache_writes(model),
        )

    @property
    def can_mark_prefix(self) -> bool:
        """Whether a request can have a cache breakpoint."""
        return self.has_billed_cache_writes and self.unsupported_options.isdisjoint(_CACHE_OPTIONS)

    def build_options(self, prompt_cache_key: str, max_output_tokens: int) -> dict[str, object]:
        """Return the optional fields of one request, except those that the server rejected."""
        options = {
            **self.constant_options,
            "prompt_cache_key": prompt_cache_key,
            **dict.fromkeys(self.output_limit_options, max_output_tokens),
        }
        if self.has_billed_cache_writes:
            options["prompt_cache_options"] = {"mode": "explicit"}
        for name in self.unsupported_options:
            options.pop(name, None)
        return options

    def exclude_options(self, names: Collection[str]) -> ServerCapabilities:
        """Return a copy without `names`. A rejected output limit switches to its other name."""
        is_limit_rejected = any(name in _OUTPUT_LIMIT_OPTIONS for name in names)
        limit_options = _OUTPUT_LIMIT_OPTIONS if is_limit_rejected else self.output_limit_options
        return replace(
            self,
            unsupported_options=self.unsupported_options.union(names),
            output_limit_options=limit_options,
        )

    def exclude_schema_bounds(self) -> ServerCapabilities:
        """Return a copy whose response schema has no `maxItems` or `maxLength`."""
        return replace(self, has_bounded_schema=False)

    def exclude_output_mode(self, mode: OutputMode) -> ServerCapabilities | None:
        """Return a copy with the best mode that is not rejected, or None if there is none."""
        rejected_modes = self.rejected_output_modes | {mode}
        preferred_modes: tuple[OutputMode, ...] = (
            "forced_tool",
            "optional_tool",
            "response_format",
        )
        for candidate in (self.output_mode, *preferred_modes):
            if candidate not in rejected_modes:
                return replace(self, output_mode=candidate, rejected_output_modes=rejected_modes)
        return None


def is_openai_model(model: str) -> bool:
    return _OPENAI_MODEL_PATTERN.match(model) is not None


@lru_cache(maxsize=64)
def has_billed_cache_writes(model: str) -> bool:
    """Return whether `model` is gpt-5.6 or later. Older models cache for free."""
    match = _GPT_VERSION_PATTERN.search(model)
    return bool(match and (int(match[1]), int(match[2] or 0)) >= _FIRST_EXPLICIT_CACHE_VERSION)
