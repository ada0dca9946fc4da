"""A judge backend for the chat completions API of OpenAI, Azure or any compatible server."""

from collections.abc import Callable, Sequence
from copy import replace
from functools import lru_cache
from hashlib import sha256

import msgspec

from monitor.domain.conversation import Message
from monitor.domain.judge import Judge
from monitor.domain.verdict import (
    CHARACTERS_PER_TOKEN,
    InvalidResponseError,
    JudgeError,
    PermanentJudgeError,
    ProviderConfigurationError,
    Usage,
    Verdict,
)
from monitor.judges.backends.base import Backend, JsonPrompt, JsonReply
from monitor.judges.backends.openai.capabilities import is_openai_model
from monitor.judges.backends.openai.chat import (
    ChatCall,
    ChatClient,
    ContextOverflowError,
    ServiceTierSetting,
)
from monitor.judges.backends.openai.completions import Completion
from monitor.judges.backends.openai.connection import ProviderConnection
from monitor.judges.backends.openai.errors import build_content_filter_error
from monitor.judges.backends.openai.requests import PromptPrefix
from monitor.judges.core.prompt import format_transcript
from monitor.judges.core.reply import parse_json_object, parse_reply
from monitor.judges.core.truncation import (
    MIN_TRANSCRIPT_LIMIT,
    estimate_transcript_length,
    truncate_transcript,
)

#: About 25,000 tokens. This bounds the cost of one conversation.
MAX_TRANSCRIPT_CHARACTERS = 100_000
#: The output token limits, including hidden reasoning: initially, and after a truncated response.
#: The first is low because providers count it against the rate limit.
OUTPUT_TOKEN_LIMITS = (1500, 8000)

#: A higher output limit that adds fewer tokens than this is not worth another call.
_MIN_OUTPUT_LIMIT_INCREASE = 400
#: Tool calls are no longer tried after this many have failed to repair an invalid reply.
_MAX_FAILED_TOOL_TRIALS = 3
_ESTIMATED_JSON_OUTPUT_TOKENS = 300


class OpenAIBackend:
    """Judges a transcript with one structured-output chat completion."""

    def __init__(
        self,
        model: str,
        *,
        api_key: str | None,
        base_url: str | None,
        concurrency: int,
        azure_endpoint: str | None = None,
        azure_api_version: str | None = None,
        reasoning_effort: str | None = None,
        timeout: float = 120,
        service_tier: ServiceTierSetting = "auto",
        flex_timeout: float = 600,
        max_transcript_characters: int = MAX_TRANSCRIPT_CHARACTERS,
    ) -> None:
        self.model = model
        self.concurrency = concurrency
        self._timeout = timeout
        self._max_transcript_characters = max_transcript_characters
        self._connection = ProviderConnection(
            model,
            api_key=api_key,
            base_url=base_url,
            max_connections=2 * concurrency,
            azure_endpoint=azure_endpoint,
            azure_api_version=azure_api_version,
        )
        self._chat = ChatClient(
            self._connection,
            concurrency=concurrency,
            reasoning_effort=reasoning_effort,
            timeout=timeout,
            service_tier=service_tier,
            flex_timeout=flex_timeout,
        )
        self._prefixes_by_version: dict[str, PromptPrefix] = {}
        self._get_json_prefix = lru_cache(maxsize=16)(_build_json_prefix)
        self._failed_tool_trial_count = 0

    async def judge_transcript(
        self, judge: Judge, messages: Sequence[Message], *, is_flex: bool = False
    ) -> Verdict:
        """Return the verdict on `messages`, or raise JudgeError. `usage` covers every request."""
        call = self._chat.create_call(self._get_judge_prefix(judge), is_background=is_flex)
        transcript_limit = self._max_transcript_characters
        while True:
            truncated_messages, truncation_note = truncate_transcript(messages, transcript_limit)

            def parse_verdict(content: str, note: str = truncation_note) -> Verdict:
                return parse_reply(judge, content, len(messages), call.total_usage, note)

            try:
                transcript = format_transcript(truncated_messages)
                return await self._fetch_parsed_reply(call, transcript, parse_verdict)
            except ContextOverflowError:
                transcript_length = estimate_transcript_length(truncated_messages)
            if transcript_length <= MIN_TRANSCRIPT_LIMIT:
                raise ProviderConfigurationError(
                    "context_overflow",
                    f"The rubric alone fills the context window of {self.model}. "
                    "Shorten `judge_context`, or configure a larger context window.",
                    call.total_usage,
                )
            transcript_limit = transcript_length // 2

    def estimate_usage(self, judge: Judge, character_count: int, *, is_flex: bool = False) -> Usage:
        """Estimate the usage of one call on a transcript of `character_count` characters.

        Flex calls come in bulk, so their prefix is priced as a cache read.
        """
        prefix = self._get_judge_prefix(judge)
        transcript_length = min(character_count, self._max_transcript_characters)
        is_cached = is_flex and prefix.is_cacheable and self._chat.capabilities.can_mark_prefix
        return self._chat.meter.estimate_usage(
            (prefix.character_count + transcript_length) // CHARACTERS_PER_TOKEN,
            100 + 10 * len(judge.signals),
            cached_tokens=prefix.character_count // CHARACTERS_PER_TOKEN if is_cached else 0,
            is_flex=is_flex,
        )

    async def fetch_json(self, prompt: JsonPrompt, text: str) -> JsonReply:
        """Return the reply to the user message `text`. Raises JudgeError."""
        call = self._chat.create_call(self._get_json_prefix(msgspec.json.encode(prompt)))

        def parse_object(content: str) -> JsonReply:
            value = parse_json_object(content, prompt.schema.get("required", ()), call.total_usage)
            return JsonReply(value, call.total_usage)

        try:
            return await self._fetch_parsed_reply(call, text, parse_object)
        except ContextOverflowError:
            raise PermanentJudgeError(
                "context_overflow",
                f"The {prompt.name} prompt exceeds the context window of {self.model}. "
                "Configure a larger context window.",
                call.total_usage,
            ) from None

    def estimate_json_usage(self, prompt: JsonPrompt, text: str) -> Usage:
        """Estimate the usage of `fetch_json`."""
        input_tokens = (len(msgspec.json.encode(prompt)) + len(text)) // CHARACTERS_PER_TOKEN
        return self._chat.meter.estimate_usage(input_tokens, _ESTIMATED_JSON_OUTPUT_TOKENS)

    def get_flex_backend(self) -> Backend | None:
        """Return a view that calls the flex tier, or None if that is off or has no discount."""
        return _FlexBackend(self) if self._chat.has_flex_tier else None

    def get_download_notice(self) -> str | None:
        """Return None, because a hosted model needs no download."""
        return None

    async def check_readiness(self) -> None:
        """Check the API key and the model name against the server's model list, at no cost."""
        await self._connection.check_readiness(self._timeout)

    async def aclose(self) -> None:
        await self._connection.aclose()

    def _get_judge_prefix(self, judge: Judge) -> PromptPrefix:
        if judge.version not in self._prefixes_by_version:
            self._prefixes_by_version[judge.version] = PromptPrefix.from_judge(judge)
        return self._prefixes_by_version[judge.version]

    async def _fetch_parsed_reply[T](
        self, call: ChatCall, text: str, parse_content: Callable[[str], T]
    ) -> T:
        """Return `parse_content(reply)`. Raises ContextOverflowError or JudgeError.

        An invalid reply shows that the server may ignore `response_format`, so a tool call is
        tried. If that gives a valid reply, all later calls use it.
        """
        try:
            output_mode = self._chat.capabilities.output_mode
            completion = await self._fetch_complete_reply(call, text)
            try:
                return parse_content(completion.choices[0].message.text)
            except InvalidResponseError:
                if output_mode != "response_format" or not self._should_try_tool_call(completion):
                    raise
            call.output_mode = "forced_tool"
            try:
                message = (await self._fetch_complete_reply(call, text)).choices[0].message
                result = parse_content(message.text)
            except InvalidResponseError:
                self._failed_tool_trial_count += 1
                raise
            if call.output_mode and message.tool_calls:
                capabilities = self._chat.capabilities
                self._chat.capabilities = replace(capabilities, output_mode=call.output_mode)
            return result
        except JudgeError as error:
            error.usage = call.total_usage
            raise

    def _should_try_tool_call(self, completion: Completion) -> bool:
        is_schema_enforced = completion.is_from_ollama or is_openai_model(
            completion.model or self.model
        )
        return not (
            is_schema_enforced
            or self._failed_tool_trial_count >= _MAX_FAILED_TOOL_TRIALS
            or "optional_tool" in self._chat.capabilities.rejected_output_modes
        )

    async def _fetch_complete_reply(self, call: ChatCall, text: str) -> Completion:
        """Request a completion, and once more with a higher output limit if it is truncated.

        If the server rejects that limit, a lower one is tried, at no cost.
        """
        initial_limit, output_limit = OUTPUT_TOKEN_LIMITS
        completion = await self._chat.fetch_completion(call, text, initial_limit)
        used_limit, input_tokens = initial_limit, call.usages[-1].input_tokens
        while completion.choices[0].is_truncated and (
            output_limit >= used_limit + _MIN_OUTPUT_LIMIT_INCREASE
        ):
            try:
                completion = await self._chat.fetch_completion(call, text, output_limit)
                used_limit = output_limit
            except ContextOverflowError as error:
                # vLLM requires the prompt and the whole output limit to fit the window.
                available_tokens = (error.context_length or 0) - input_tokens
                is_usable = 0 < available_tokens < output_limit
                output_limit = available_tokens if is_usable else (used_limit + output_limit) // 2
        choice = completion.choices[0]
        if choice.is_filtered:
            raise build_content_filter_error()
        if choice.is_refusal:
            raise PermanentJudgeError(
                "refusal", f"{self.model} refused this conversation. Read it to find the cause."
            )
        if not choice.is_truncated:
            return completion
        if used_limit < OUTPUT_TOKEN_LIMITS[1] and len(text) > CHARACTERS_PER_TOKEN * used_limit:
            raise ContextOverflowError  # A shorter transcript leaves more of the window for output.
        raise InvalidResponseError(
            "cut_off",
            f"The response of {self.model} was truncated, with a limit of up to "
            f"{used_limit:,} output tokens. "
            "Lower MONITOR_JUDGE_REASONING_EFFORT or change MONITOR_JUDGE_MODEL.",
        )


class _FlexBackend:
    """A view of `backend` that calls the flex tier first. It shares the connections."""

    def __init__(self, backend: OpenAIBackend) -> None:
        self.model = backend.model
        self.concurrency = backend.concurrency
        self._backend = backend

    async def judge_transcript(self, judge: Judge, messages: Sequence[Message]) -> Verdict:
        return await self._backend.judge_transcript(judge, messages, is_flex=True)

    def estimate_usage(self, judge: Judge, character_count: int) -> Usage:
        return self._backend.estimate_usage(judge, character_count, is_flex=True)

    def get_download_notice(self) -> str | None:
        return None

    async def check_readiness(self) -> None:
        await self._backend.check_readiness()

    async def aclose(self) -> None:
        await self._backend.aclose()


def _build_json_prefix(encoded_prompt: bytes) -> PromptPrefix:
    prompt = msgspec.json.decode(encoded_prompt, type=JsonPrompt)
    return PromptPrefix(prompt, sha256(encoded_prompt).hexdigest()[:12])
