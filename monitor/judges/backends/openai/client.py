"""Creation of the SDK's client, for many concurrent calls and with its retries disabled."""

import re
from contextlib import suppress
from typing import Any

import httpx2
import openai

from monitor.domain.verdict import ProviderConfigurationError

#: Values of OPENAI_API_VERSION that name Azure's undated API.
_AZURE_V1_VERSIONS = ("", "v1", "preview", "latest")
#: Azure's portal shows endpoints with the API's path, and some with a query.
_AZURE_PATH_PATTERN = re.compile(r"(?<!/)(/openai(/[^?]*)?|/)?(\?.*)?$")
_CONNECT_TIMEOUT_SECONDS = 10


def create_openai_client(
    model: str,
    api_key: str | None,
    base_url: str | None,
    max_connections: int,
    azure_endpoint: str | None,
    azure_api_version: str | None,
) -> openai.AsyncOpenAI:
    """Return a client for Azure if `azure_endpoint` is set, and else for `base_url` or OpenAI.

    Raises ProviderConfigurationError if the API key or the URL is missing or malformed.
    """
    api_key = (api_key or "").strip()
    if not api_key and (azure_endpoint or not base_url):
        raise ProviderConfigurationError(
            "auth",
            "The judge has no key. Set OPENAI_API_KEY, or OPENAI_BASE_URL for a server that "
            "requires no key, or MONITOR_JUDGE_MODEL=local.",
        )
    if not (api_key.isascii() and api_key.isprintable()):
        raise ProviderConfigurationError(
            "auth",
            "OPENAI_API_KEY contains non-ASCII or non-printable characters. Set it to a valid key.",
        )
    if azure_endpoint:
        _validate_url(azure_endpoint, "AZURE_OPENAI_ENDPOINT")
    elif base_url:
        _validate_url(base_url, "OPENAI_BASE_URL")
    # The additional connection is for `check_readiness`.
    limits = httpx2.Limits(max_connections=max_connections + 1)
    options: dict[str, Any] = {
        "api_key": api_key or "none",  # The SDK rejects an empty key.
        "max_retries": 0,
        "timeout": httpx2.Timeout(None, connect=_CONNECT_TIMEOUT_SECONDS),
        "http_client": openai.DefaultAioHttpClient(limits=limits),
    }
    if not azure_endpoint:
        return openai.AsyncOpenAI(base_url=base_url or None, **options)
    resource_url = _AZURE_PATH_PATTERN.sub("", azure_endpoint, count=1)
    if (azure_api_version or "").lower() in _AZURE_V1_VERSIONS:
        # API Management gateways read only the `api-key` header.
        return openai.AsyncOpenAI(
            base_url=f"{resource_url}/openai/v1/", default_headers={"api-key": api_key}, **options
        )
    return openai.AsyncAzureOpenAI(
        azure_endpoint=resource_url,
        azure_deployment=model,
        api_version=azure_api_version,
        **options,
    )


def _validate_url(text: str, setting_name: str) -> None:
    with suppress(httpx2.InvalidURL):
        url = httpx2.URL(text)
        if url.scheme in ("http", "https") and url.host and not url.userinfo:
            return
    # The message omits the value, which may contain a password.
    raise ProviderConfigurationError(
        "address",
        f"{setting_name} is not a valid URL. "
        "Use the form https://host/v1, with no user name or password.",
    )
