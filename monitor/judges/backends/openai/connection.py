"""HTTP requests to one model of an OpenAI-compatible server, and the errors that they raise."""

import asyncio
import re
from urllib.parse import quote

import aiohttp
import msgspec
import openai

from monitor.domain.verdict import InvalidResponseError, JudgeError, ProviderError
from monitor.judges.backends.openai.client import create_openai_client
from monitor.judges.backends.openai.errors import ProviderErrorResponse
lazy from monitor.judges.backends.openai.reasons import redact_provider_reason

_READINESS_TIMEOUT_SECONDS = 15.0
_SELF_HOSTED_OWNER_PATTERN = re.compile(rb'"owned_by":\s*"(vllm|sglang|llamacpp|library)"')


class ProviderConnection:
    """The SDK's client for `model`. See `create_openai_client` for the other parameters."""

    def __init__(
        self,
        model: str,
        *,
        api_key: str | None,
        base_url: str | None,
        max_connections: int,
        azure_endpoint: str | None = None,
        azure_api_version: str | None = None,
    ) -> None:
        self.model = model
        self._api_key = (api_key or "").strip()
        self._client = create_openai_client(
            model, api_key, base_url, max_connections, azure_endpoint, azure_api_version
        )
        # The SDK's telemetry headers take an eighth of the CPU time of a call.
        header_names = (*self._client.default_headers, "x-stainless-retry-count")
        telemetry_names = [name for name in header_names if name.lower().startswith("x-stainless-")]
        #: The SDK makes a deep copy of the default of each option that is not given.
        self._post_options: openai.RequestOptions = {
            "headers": dict.fromkeys(telemetry_names, openai.omit),
            "security": {"bearer_auth": True},
            "timeout": self._client.timeout,
            "max_retries": self._client.max_retries,
        }
        self.host = self._client.base_url.netloc.decode()
        self.is_azure = bool(azure_endpoint) or ".azure." in self.host
        #: Whether the server has identified itself as Ollama, vLLM or similar, which bill nothing.
        self.is_self_hosted = False
        self._has_succeeded = False

    def build_url(self, path: str) -> str:
        """Return the absolute URL of `path`. The SDK would join a relative one on every call."""
        api_url = self._client.base_url
        return str(api_url.copy_with(path=f"{api_url.path.rstrip('/')}{path}"))

    async def post_body(
        self, url: str, body: bytes, timeout: float
    ) -> bytes | ProviderErrorResponse:
        """Send `body` once, and return the response body, or the error response.

        Raises ProviderError on a timeout or a connection failure.
        """
        try:
            return await self._fetch_bytes(url, body, timeout)
        except openai.APIStatusError as error:
            return ProviderErrorResponse.from_sdk_error(error)

    def record_success(self) -> None:
        """Record that the server returned a valid response, so the settings are correct."""
        self._has_succeeded = True

    async def check_readiness(self, timeout: float) -> None:
        """Check the API key and the model name against the server's model list, at no cost."""
        timeout = min(timeout, _READINESS_TIMEOUT_SECONDS)
        try:
            model_list = await self._fetch_bytes("/models", None, timeout)
            owners = _SELF_HOSTED_OWNER_PATTERN.findall(model_list)
            if owners and len(owners) == model_list.count(b'"owned_by"'):
                self.is_self_hosted = True
            # Gateways list only some of their models, and Azure lists no deployments.
            if msgspec.json.encode(self.model) not in model_list and not self.is_azure:
                await self._fetch_bytes(f"/models/{quote(self.model, safe='')}", None, timeout)
        except openai.APIStatusError as error:
            # Many servers have neither route, so only an explicit rejection is an error.
            response = ProviderErrorResponse.from_sdk_error(error)
            is_unknown_model = response.status_code == 404 and response.is_model_not_found
            if response.is_invalid_api_key or is_unknown_model:
                raise self.build_judge_error(response, "") from None

    def build_judge_error(self, response: ProviderErrorResponse, sent_text: str) -> JudgeError:
        """Return the error for `response`. Its `provider_reason` quotes nothing of `sent_text`."""
        error = response.to_judge_error(self.host, self.model, is_azure=self.is_azure)
        if error is None:
            # Until a call has succeeded, the settings are a more likely cause than the
            # conversation, so the error does not count against the session's attempts.
            error_class = InvalidResponseError if self._has_succeeded else ProviderError
            error = error_class(
                "rejected",
                f"{self.host} rejected the request with HTTP {response.status_code}. "
                "The provider's reason is shown only by `monitor doctor`.",
            )
        if response.status_code < 500 and error.kind != "rate_limit":
            error.provider_reason = redact_provider_reason(
                response.reason, self._api_key, sent_text
            )
        return error

    def build_bad_response_error(self, expected: str) -> ProviderError:
        """Return the error for a successful response that is not the `expected` kind of object."""
        return ProviderError(
            "bad_response",
            f"The response from {self.host} is not a valid {expected}. "
            "If this persists, check OPENAI_BASE_URL and any proxy.",
        )

    async def aclose(self) -> None:
        await self._client.close()

    async def _fetch_bytes(self, url: str, body: bytes | None, timeout: float) -> bytes:
        """POST `body` to `url`, or GET `url` if `body` is None. Return the response body."""
        try:
            # The SDK's timeout applies to each read, so a slow stream would never reach it.
            async with asyncio.timeout(timeout):
                if body is None:
                    return await self._client.get(url, cast_to=bytes)
                # The SDK's typed call spends half of its time converting the request and response.
                return await self._client.post(
                    url, cast_to=bytes, content=body, options=self._post_options
                )
        except TimeoutError:
            raise ProviderError(
                "timeout",
                f"The request to {self.host} timed out after {timeout:g} s. "
                "If this persists, lower MONITOR_JUDGE_CONCURRENCY.",
            ) from None
        except openai.APIConnectionError, aiohttp.ClientError:
            raise ProviderError(
                "connection",
                f"The connection to {self.host} failed or was interrupted. "
                "If this persists, check OPENAI_BASE_URL and the network.",
            ) from None
