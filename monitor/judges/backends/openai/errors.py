"""Classification of the error responses of OpenAI-compatible servers.

A response body may quote the transcript or the API key, so it is matched against patterns and is
never included in an error message. `reasons` redacts it for `doctor`.
"""

import re
import time
from collections.abc import Iterable, Mapping
from typing import Self

import openai

from monitor.domain.timestamps import parse_retry_after
from monitor.domain.verdict import (
    JudgeError,
    PermanentJudgeError,
    ProviderConfigurationError,
    ProviderError,
    ProviderRateLimitError,
)
from monitor.judges.backends.openai.capabilities import OutputMode

_MAX_MATCHED_CHARACTERS = 4000

_CONTEXT_OVERFLOW_PATTERN = re.compile(
    r"context[ _](length|size|window|limit)|maximum (model|prompt) length|max_model_len"
    r"|(prompt|input|request|string) (is )?too (long|large)|too many (input )?tokens"
    r"|input token count|reduce the length|`inputs` (tokens|must have less)"
)
_QUOTA_PATTERN = re.compile(
    r"insufficient[_ ](quota|balance|credits)|credit[_ ]balance|billing_hard_limit"
    r"|(usage|spend)_limit_exceeded"
)
_CONTENT_FILTER_PATTERN = re.compile(
    r"content_filter|content_policy|content management policy|invalid_prompt"
)
_INVALID_KEY_PATTERN = re.compile(
    r"invalid_api_key|(incorrect|invalid|valid) api key|api key not valid"
)
# Anthropic's model list is part of its native API, which may not take the key as a bearer token.
_MISSING_PERMISSION_PATTERN = re.compile("scope|permission|invalid bearer token|x-api-key header")
_UNKNOWN_MODEL_PATTERN = re.compile(
    r"model_not_found|model \S+ not found|(invalid|unknown) model|not a valid model"
)
_RESPONSE_SCHEMA_PATTERN = re.compile(r"response_format|json_schema")
_UNSUPPORTED_OPTION_PATTERN = re.compile(
    r"support|unknown|unrecogni[sz]ed|unexpected|extra|not (permitted|allowed|compatible|available)"
    r"|deprecated|no longer|incompatible|may (not|only)|cannot be|requires --"
)
_OUTPUT_LIMIT_PATTERN = re.compile(
    r"max_(completion_|output_)?tokens\W{1,4}(is too large|must be (at most|less)|\d+ > \d+)"
)
_CONTEXT_LENGTH_PATTERN = re.compile(r"(?:maximum context length is|max_model_len=) ?(\d{3,9})")
_API_VERSION_PATTERN = re.compile(r"api[- ]versions?\b")
_RATE_LIMIT_PATTERN = re.compile(r"rate[ _]limit|per min")
_NO_CAPACITY_PATTERN = re.compile(r"resources?[ _]unavailable|capacity|flex")


class ProviderErrorResponse:
    """An HTTP response with an error status."""

    def __init__(self, status_code: int, body: object, headers: Mapping[str, str]) -> None:
        self.status_code = status_code
        self._headers = headers
        self._body = body
        self._body_text = str(body)[:_MAX_MATCHED_CHARACTERS].lower()

    @classmethod
    def from_sdk_error(cls, error: openai.APIStatusError) -> Self:
        return cls(error.status_code, error.body, error.response.headers)

    @property
    def reason(self) -> str:
        """The server's message, not redacted."""
        value = self._body
        # Gemini wraps the error object in a list.
        for key in (0, "error", "message", "detail"):
            if isinstance(value, list) and value and key == 0:
                value = value[0]
            elif isinstance(value, dict) and value.get(key):
                value = value[key]
        return "" if value is None else str(value)

    @property
    def context_length(self) -> int | None:
        """The model's context window in tokens, if the body states it."""
        match = _CONTEXT_LENGTH_PATTERN.search(self._body_text)
        return int(match[1]) if match else None

    @property
    def is_output_limit_too_high(self) -> bool:
        return self.status_code in (400, 422) and self._has_match(_OUTPUT_LIMIT_PATTERN)

    @property
    def is_account_limit(self) -> bool:
        """Whether this is a rate limit or an exhausted quota, and not a tier without capacity."""
        if self.status_code == 402 or self._has_match(_QUOTA_PATTERN):
            return True
        is_rate_limit = self.status_code == 429 and self._has_match(_RATE_LIMIT_PATTERN)
        return is_rate_limit and not self._has_match(_NO_CAPACITY_PATTERN)

    @property
    def is_bad_request(self) -> bool:
        return self.status_code in (400, 422)

    def has_field_name(self, name: str) -> bool:
        """Return whether the body contains the lower-case word `name`."""
        return re.search(rf"\b{name}\b", self._body_text) is not None

    @property
    def is_context_overflow(self) -> bool:
        """Whether the request can succeed only with a shorter prompt."""
        if self.status_code == 429:
            # One request exceeds the account's tokens per minute, so waiting cannot help.
            return "request too large" in self._body_text
        if self.status_code in (400, 422, 500):
            return self._has_match(_CONTEXT_OVERFLOW_PATTERN)
        return self.status_code == 413

    @property
    def is_invalid_api_key(self) -> bool:
        """Whether the key itself is invalid. A valid key that cannot list models also gets 401."""
        if self.status_code == 401:
            return not self._has_match(_MISSING_PERMISSION_PATTERN)
        return self.status_code in (400, 403) and self._has_match(_INVALID_KEY_PATTERN)

    @property
    def is_model_not_found(self) -> bool:
        """Whether the body reports an unknown model. A 404 alone may mean an unknown route."""
        return self._has_match(_UNKNOWN_MODEL_PATTERN)

    @property
    def is_schema_bound_unsupported(self) -> bool:
        """Whether the server rejects `maxItems` or `maxLength` in the response schema."""
        return bool(self.list_unsupported_options(["maxitems", "maxlength"]))

    def is_output_mode_unsupported(self, mode: OutputMode) -> bool:
        """Return whether the server rejects `mode` itself, rather than one judge's schema."""
        is_tool_mode = mode != "response_format"
        names = ["tools?", "tool_choice"] if is_tool_mode else ["response_format", "json_schema"]
        return (
            bool(self.list_unsupported_options(names)) and "invalid schema" not in self._body_text
        )

    def list_unsupported_options(self, options: Iterable[str]) -> list[str]:
        """Return the lower-case `options` that the body reports as unsupported."""
        if not (self.is_bad_request and self._has_match(_UNSUPPORTED_OPTION_PATTERN)):
            return []
        return list(filter(self.has_field_name, options))

    def to_judge_error(self, host: str, model: str, *, is_azure: bool = False) -> JudgeError | None:
        """Return the corresponding error, or None if the cause is not recognized."""
        status = self.status_code
        prefix = f"{host} returned HTTP {status}"
        if status == 402 or self._has_match(_QUOTA_PATTERN):
            message = f"{prefix}: the quota is exhausted. Add credit or raise the limit."
            return ProviderConfigurationError("quota", message)
        if status == 429:
            message = (
                f"{prefix}: rate limit exceeded. If this persists, lower MONITOR_JUDGE_CONCURRENCY."
            )
            return ProviderRateLimitError("rate_limit", message, retry_after=self._retry_after)
        if status == 401 or self.is_invalid_api_key:
            key_name = "AZURE_OPENAI_API_KEY" if is_azure else "OPENAI_API_KEY"
            message = f"{prefix}: the API key was refused. Check {key_name}."
            return ProviderConfigurationError("auth", message)
        if status >= 500 or status in (408, 409, 425):
            message = f"{prefix}. If this persists, check the provider's status."
            return ProviderError("server_error", message, retry_after=self._retry_after)
        if is_azure and self._has_match(_API_VERSION_PATTERN):
            message = (
                f"{prefix}: the API version does not support this request. "
                "Unset OPENAI_API_VERSION to use the v1 API, or set it to a current version."
            )
            return ProviderConfigurationError("unsupported", message)
        if status in (404, 405) or self.is_model_not_found:
            fix = (
                "which must name a deployment, AZURE_OPENAI_ENDPOINT and OPENAI_API_VERSION"
                if is_azure
                else "and OPENAI_BASE_URL, which usually ends in /v1"
            )
            message = f"{prefix}: model {model} not found. Check MONITOR_JUDGE_MODEL, {fix}."
            return ProviderConfigurationError("unknown_model", message)
        if self._has_match(_CONTENT_FILTER_PATTERN):
            return build_content_filter_error()
        if status == 403:
            message = f"{prefix}: the API key has no access to {model}. Check its permissions."
            return ProviderConfigurationError("auth", message)
        if self.list_unsupported_options(["reasoning_effort"]):
            message = (
                f"{prefix}: {model} does not support this reasoning effort. "
                "Change or unset MONITOR_JUDGE_REASONING_EFFORT."
            )
            return ProviderConfigurationError("unsupported", message)
        if self._has_match(_RESPONSE_SCHEMA_PATTERN) or self.is_output_mode_unsupported(
            "forced_tool"
        ):
            message = (
                f"{prefix}: {model} does not accept the JSON schema. "
                "Set MONITOR_JUDGE_MODEL to a model with structured output or tool calls."
            )
            return ProviderConfigurationError("unsupported", message)
        return None

    @property
    def _retry_after(self) -> float | None:
        return parse_retry_after(self._headers, time.time())

    def _has_match(self, pattern: re.Pattern[str]) -> bool:
        return pattern.search(self._body_text) is not None


def build_content_filter_error() -> PermanentJudgeError:
    return PermanentJudgeError(
        "content_filter",
        "The provider's content filter blocked this conversation. "
        "Read the conversation, or relax the filter.",
    )
