"""A target that is an HTTP endpoint."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from string import Template
from typing import Any, override

import aiohttp

from monitor.domain import json
from monitor.evals.core.suite import TargetConfig
from monitor.evals.targets.base import (
    MAX_REPLY_BYTES,
    Agent,
    SendMessages,
    TargetError,
    build_reply_size_error,
    build_timeout_error,
)


class HttpAgent(Agent):
    """Sends each turn as a POST request. Conversations share one connection pool."""

    def __init__(
        self, target: TargetConfig, timeout: float, environment: Mapping[str, str]
    ) -> None:
        """Raise TargetError if the URL or a header uses a variable that `environment` lacks."""
        self._url = _expand_variables(str(target.url), environment)
        self._headers = {
            name: _expand_variables(value, environment) for name, value in target.headers.items()
        }
        self._body_template = target.body
        self._timeout = timeout
        self._connector = aiohttp.TCPConnector(limit=0)

    @override
    async def wait_until_ready(self) -> None:
        """Return immediately, because connections are opened on demand."""

    @override
    async def aclose(self) -> None:
        await self._connector.close()

    @override
    @asynccontextmanager
    async def open_conversation(self, thread_id: str) -> AsyncIterator[SendMessages]:
        # Each conversation has a separate cookie jar. `unsafe` accepts cookies from IP addresses.
        async with aiohttp.ClientSession(
            connector=self._connector,
            connector_owner=False,
            cookie_jar=aiohttp.CookieJar(unsafe=True),
            timeout=aiohttp.ClientTimeout(),
        ) as session:
            yield partial(self._send_messages, session, thread_id)

    async def _send_messages(
        self, session: aiohttp.ClientSession, thread_id: str, messages: list[dict[str, Any]]
    ) -> Any:
        body = _substitute_placeholders(
            self._body_template,
            {"$messages": messages, "$input": messages[-1]["content"], "$thread_id": thread_id},
        )
        try:
            async with (
                asyncio.timeout(self._timeout),
                # Following a redirect would send the headers to another host.
                session.post(
                    self._url, json=body, headers=self._headers, allow_redirects=False
                ) as response,
            ):
                text = await _read_response_text(response)
        except TimeoutError:
            raise build_timeout_error(self._timeout) from None
        except (aiohttp.ClientError, ValueError) as error:
            # The error's message may contain the URL, which may contain an API key.
            raise TargetError(f"the request failed ({type(error).__name__})") from None
        if response.status >= 300:
            raise TargetError(f"the endpoint returned HTTP {response.status}: {text}")
        if response.content_type == "text/event-stream":
            raise TargetError(
                "the endpoint returned text/event-stream; disable streaming in the target's `body`"
            )
        try:
            return json.decode_json(text.encode())
        except ValueError:
            return text


async def _read_response_text(response: aiohttp.ClientResponse) -> str:
    content = bytearray()
    async for chunk in response.content.iter_any():
        content += chunk
        if len(content) > MAX_REPLY_BYTES:
            raise build_reply_size_error()
    return content.decode("utf-8-sig", "replace")


def _expand_variables(text: str, environment: Mapping[str, str]) -> str:
    template = Template(text)
    for name in template.get_identifiers():
        if name not in environment:
            raise TargetError(f"the variable {name} is not set")
    return template.safe_substitute(environment)


def _substitute_placeholders(template: Any, values: Mapping[str, Any]) -> Any:
    """Replace each string in the JSON value `template` that is a key of `values`."""
    if isinstance(template, dict):
        return {key: _substitute_placeholders(item, values) for key, item in template.items()}
    if isinstance(template, list):
        return [_substitute_placeholders(item, values) for item in template]
    return values.get(template, template) if isinstance(template, str) else template
