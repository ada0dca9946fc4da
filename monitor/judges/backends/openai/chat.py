"""One chat completion: its service tier, its cache breakpoint, and the options that it may omit."""

import asyncio
import math
import time
from copy import replace
from dataclasses import dataclass, field
from typing import Literal

from monitor.domain.verdict import CHARACTERS_PER_TOKEN, ProviderError, Usage
from monitor.judges.backends.openai.billing import UsageMeter
from monitor.judges.backends.openai.capabilities import (
    OutputMode,
    ServerCapabilities,
    has_billed_cache_writes,
)
from monitor.judges.backends.openai.completions import (
    Completion,
    is_prompt_truncated_by_ollama,
    parse_completion,
)
from monitor.judges.backends.openai.connection import ProviderConnection
from monitor.judges.backends.openai.errors import ProviderErrorResponse
from monitor.judges.backends.openai.prompt_cache import CacheOperation
from monitor.judges.backends.openai.requests import CompletionRequest, PromptPrefix
from monitor.judges.backends.prices import FLEX_TIER

#: The output of a flex call that timed out is unknown, and is booked as this many tokens.
_ASSUMED_OUTPUT_TOKENS = 150

#: Which calls use the flex tier: those in the background if it is cheaper, none, or all.
type ServiceTierSetting = Literal["auto", "standard", "flex"]


class ContextOverflowError(Exception):
    """The request exceeds the model's context window, which is `context_length` if known."""

    def __init__(self, context_length: int | None = None) -> None:
        super().__init__()
        self.context_length = context_length


@dataclass(slots=True)
class ChatCall:
    """The state of the requests that are made for one reply."""

    prefix: PromptPrefix
    #: Background calls have their own concurrency limit, so that they never delay the others.
    is_background: bool = False
    #: Cleared when the call falls back to the standard tier.
    is_flex: bool = False
    #: Overrides the mode of the client's capabilities.
    output_mode: OutputMode | None = None
    #: The usage of each billed request.
    usages: list[Usage] = field(default_factory=list)

    @property
    def total_usage(self) -> Usage:
        return sum(self.usages, Usage())


class ChatClient:
    """Requests completions, at most `concurrency` at once and as many in the background."""

    def __init__(
        self,
        connection: ProviderConnection,
        *,
        concurrency: int,
        reasoning_effort: str | None,
        timeout: float,
        service_tier: ServiceTierSetting,
        flex_timeout: float,
    ) -> None:
        self.meter = UsageMeter(connection)
        self.capabilities = ServerCapabilities.from_model(
            connection.model,
            is_azure=connection.is_azure,
            has_reasoning_effort=bool(reasoning_effort),
        )
        self._connection = connection
        self._url = connection.build_url("/chat/completions")
        self._timeout = timeout
        self._service_tier = service_tier
        self._flex_timeout = flex_timeout
        self._semaphore = asyncio.Semaphore(concurrency)
        self._background_semaphore = asyncio.Semaphore(concurrency)
        # An explicit setting is never omitted, even if the server rejects it.
        self._required_fields = {"model": connection.model}
        if reasoning_effort:
            self._required_fields["reasoning_effort"] = reasoning_effort
        self._is_flex_rejected = False
        self._flex_suspended_until = -math.inf

    @property
    def has_flex_tier(self) -> bool:
        if self._service_tier == "standard" or self._is_flex_rejected:
            return False
        return self._service_tier == "flex" or self.meter.has_flex_discount

    def create_call(self, prefix: PromptPrefix, *, is_background: bool = False) -> ChatCall:
        return ChatCall(prefix, is_background, is_background or self._service_tier == "flex")

    async def fetch_completion(
        self, call: ChatCall, text: str, max_output_tokens: int
    ) -> Completion:
        """Request the completion of the user message `text`, and append its usage to `call`.

        Raises ContextOverflowError or JudgeError.
        """
        prefix = call.prefix
        if not (prefix.is_cacheable and self.capabilities.can_mark_prefix):
            return await self._fetch_on_any_tier(call, text, max_output_tokens, is_marked=False)
        operation: CacheOperation = "none"
        completion = None
        try:
            operation = await prefix.cache_tracker.start_call()
            completion = await self._fetch_on_any_tier(
                call, text, max_output_tokens, is_marked=operation != "none"
            )
            return completion
        finally:
            details = completion.prompt_token_details if completion else None
            prefix.cache_tracker.finish_call(
                operation,
                is_served=completion is not None,
                is_cache_write=bool(details and details.cache_write_tokens),
            )

    async def _fetch_on_any_tier(
        self, call: ChatCall, text: str, max_output_tokens: int, *, is_marked: bool
    ) -> Completion:
        """Retry without each option that is rejected, and on the standard tier if flex fails."""
        character_count = call.prefix.character_count + len(text)
        was_flex_request_rejected = False
        while True:
            if self._is_flex_rejected or time.monotonic() < self._flex_suspended_until:
                call.is_flex = False
            request = self._build_request(call, text, max_output_tokens, is_marked=is_marked)
            try:
                response = await self._send_request(call, request)
            except ProviderError as error:
                if not call.is_flex:
                    raise
                if error.kind == "timeout":
                    self._record_flex_timeout(call, character_count)
                call.is_flex = False
                continue
            if isinstance(response, Completion):
                break
            if response.is_context_overflow or (response.is_output_limit_too_high and call.usages):
                raise ContextOverflowError(response.context_length)
            if call.is_flex and response.is_bad_request and response.has_field_name("service_tier"):
                self._is_flex_rejected = True
            elif self._update_capabilities(call, request, response):
                continue
            elif call.is_flex and not response.is_account_limit:
                was_flex_request_rejected = response.status_code in (400, 403, 422)
                call.is_flex = False
            else:
                raise self._connection.build_judge_error(response, text)

        # The tier was the only difference between the rejected request and this one.
        self._is_flex_rejected |= was_flex_request_rejected
        self._connection.record_success()
        call.usages.append(
            self.meter.record_completion(response, character_count, is_flex=call.is_flex)
        )
        if not self.capabilities.has_billed_cache_writes and has_billed_cache_writes(
            response.model or ""
        ):
            self.capabilities = replace(self.capabilities, has_billed_cache_writes=True)
        if is_prompt_truncated_by_ollama(response, call.prefix.prompt.instructions, text):
            raise ContextOverflowError
        return response

    def _build_request(
        self, call: ChatCall, text: str, max_output_tokens: int, *, is_marked: bool
    ) -> CompletionRequest:
        capabilities, required_fields = self.capabilities, self._required_fields
        if call.output_mode:
            capabilities = replace(capabilities, output_mode=call.output_mode)
        if call.is_flex:
            required_fields = {**required_fields, "service_tier": FLEX_TIER}
        return call.prefix.build_request(
            text, max_output_tokens, capabilities, required_fields, is_marked=is_marked
        )

    async def _send_request(
        self, call: ChatCall, request: CompletionRequest
    ) -> Completion | ProviderErrorResponse:
        timeout = self._flex_timeout if call.is_flex else self._timeout
        async with self._background_semaphore if call.is_background else self._semaphore:
            response = await self._connection.post_body(self._url, request.body, timeout)
        if isinstance(response, ProviderErrorResponse):
            return response
        completion = parse_completion(response)
        if completion is None or completion.choices[0].finish_reason == "error":
            raise self._connection.build_bad_response_error("chat completion")
        return completion

    def _record_flex_timeout(self, call: ChatCall, character_count: int) -> None:
        """Book the abandoned request, which may be billed, and stop using flex for one timeout."""
        input_tokens = character_count // CHARACTERS_PER_TOKEN
        usage = self.meter.estimate_usage(input_tokens, _ASSUMED_OUTPUT_TOKENS, is_flex=True)
        call.usages.append(usage)
        self._flex_suspended_until = time.monotonic() + self._flex_timeout

    def _update_capabilities(
        self, call: ChatCall, request: CompletionRequest, response: ProviderErrorResponse
    ) -> bool:
        """Stop sending the optional parts of `request` that `response` rejects, if there are any.

        Returns whether there are. A concurrent call may already have excluded them.
        """
        if request.has_bounded_schema and response.is_schema_bound_unsupported:
            self.capabilities = self.capabilities.exclude_schema_bounds()
            return True
        if rejected_options := response.list_unsupported_options(request.optional_fields):
            self.capabilities = self.capabilities.exclude_options(rejected_options)
            return True
        if response.is_output_mode_unsupported(request.output_mode):
            capabilities = self.capabilities.exclude_output_mode(request.output_mode)
            if capabilities is not None:
                self.capabilities = capabilities
                if call.output_mode:
                    is_forced = request.output_mode == "forced_tool"
                    call.output_mode = "optional_tool" if is_forced else None
                return True
        return False
