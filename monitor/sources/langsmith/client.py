"""The LangSmith client that all projects share: rate limits, retries and project lookup."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, cast
from urllib.parse import urlsplit

import httpx2  # The SDK uses httpx2 whenever it is installed, and it is a dependency.
import langsmith
import msgspec
from aiolimiter import AsyncLimiter
from langsmith.utils import get_host_url
from msgspec import UNSET, Raw, Struct, UnsetType
from tenacity import AsyncRetrying, retry_if_exception_type, stop_before_delay

from monitor.domain.durations import DAY
from monitor.domain.json import is_json_too_deep, sanitize_json
from monitor.sources.base import PermanentSourceError, SourceError
from monitor.sources.langsmith import errors
from monitor.sources.langsmith.errors import (
    RequestRejectedError,
    ResponseDepthError,
    ResponseLimitError,
    TransientError,
)
from monitor.sources.langsmith.validation import (
    build_unknown_project_error,
    validate_endpoint,
    validate_header_value,
)

#: Slightly longer than the longest fixed window during which LangSmith returns 429.
REQUEST_TIMEOUT_SECONDS = 70.0
STARTUP_TIMEOUT_SECONDS = 8.0
#: With the burst, at most 290 queries in any 10 s. LangSmith allows 300.
MAX_QUERIES_PER_SECOND = 25.0
QUERY_BURST_SECONDS = 1.6
MAX_RESPONSE_BYTES = 64 * 2**20
MIN_SERVER_VERSION = (0, 16)
#: Entries expire because a project that is deleted and recreated has a new id.
PROJECT_CACHE_TTL_SECONDS = 900
#: LangSmith's maximum page size for prompts and evaluators.
LIST_PAGE_SIZE = 100
MAX_LIST_ITEMS = 50_000
#: The retention of a trace in LangSmith's base tier, and the longest in its extended tier.
BASE_RETENTION_SECONDS = 14.0 * DAY
MAX_RETENTION_SECONDS = 400.0 * DAY


class CursorPage(Struct):
    """One page of a runs query."""

    #: Not decoded, so that one invalid run does not fail the page.
    items: list[Raw] | None
    next_cursor: str | None = None


class OffsetPage[T](Struct):
    """One page of an offset-paginated list. A subclass sets the JSON name of `items`."""

    items: list[T] | None
    total: int | None = None


class _LangSmithProject(Struct):
    id: str
    name: str | None = None
    tenant_id: str = ""
    #: Unset on a server that has no retention tiers.
    trace_tier: str | UnsetType | None = UNSET
    longlived_ttl_days: int | None = None


class _ProjectCacheEntry(Struct, frozen=True):
    project: _LangSmithProject
    #: In terms of `time.monotonic`.
    expires_at: float


class _ServerInfo(Struct):
    version: str | None = None


class LangSmithClient:
    """Sends rate-limited requests. `timeout` limits each, retries included, in seconds."""

    def __init__(
        self,
        api_key: str,
        endpoint: str,
        workspace_id: str | None = None,
        *,
        timeout: float = REQUEST_TIMEOUT_SECONDS,
        queries_per_second: float = MAX_QUERIES_PER_SECOND,
    ) -> None:
        self._endpoint = validate_endpoint(endpoint)
        self.timeout = timeout
        api_key = validate_header_value("LANGSMITH_API_KEY", api_key)
        if workspace_id:
            workspace_id = validate_header_value("LANGSMITH_WORKSPACE_ID", workspace_id)
        self._sdk = langsmith.AsyncLangsmith(
            api_key=api_key,
            tenant_id=workspace_id or None,
            base_url=re.sub(r"/api(/v1)?$", "", self._endpoint),
            max_retries=0,
            timeout=None,
            # A redirect would send the API key to the host that it names.
            http_client=langsmith.DefaultAsyncHttpxClient(follow_redirects=False),
        )
        # This access imports all the SDK's resources, which must not count against a timeout.
        self._runs_api = self._sdk.runs.with_streaming_response
        self._query_limiter = AsyncLimiter(
            max(1, queries_per_second * QUERY_BURST_SECONDS), QUERY_BURST_SECONDS
        )
        # At most 1,600 in any minute. LangSmith allows 2,000.
        self._default_limiter = AsyncLimiter(100, 4)
        # At most 96 in any minute. LangSmith allows 100. Fifty new prompts fit in the burst.
        self._repo_limiter = AsyncLimiter(60, 100)
        # At most 4,650 in any minute. LangSmith allows 5,000.
        self._feedback_limiter = AsyncLimiter(150, 2)
        self._project_cache: dict[str, _ProjectCacheEntry] = {}

    async def aclose(self) -> None:
        await self._sdk.close()

    async def check_access(self, project_name: str) -> None:
        """Look up the project and query one run, with a shorter timeout than a poll has.

        Raises `PermanentSourceError` for a wrong setting, and `SourceError` for an outage.
        """
        timeout = min(self.timeout, STARTUP_TIMEOUT_SECONDS)
        query = {
            "page_size": 1,
            "selects": ["ID"],
            "min_start_time": (datetime.now(UTC) - timedelta(hours=1)).isoformat(),
        }
        try:
            project = await self._get_project(project_name, timeout)
            await self.query_runs(project.id, query, timeout)
        except RequestRejectedError as error:
            # The version only explains a failure: a server that answers the query is new enough.
            if error.status_code not in (401, 403):
                await self._check_server_version(timeout)
            raise
        except TransientError as error:
            if error.is_endpoint_error:
                raise PermanentSourceError(f"{error.description}. {errors.ENDPOINT_HINT}") from None
            raise SourceError(f"{error} If this persists, check LANGSMITH_ENDPOINT.") from None

    async def get_project_id(self, name: str, setting_name: str = "MONITOR_PROJECTS") -> str:
        """Return the id of project `name`. If there is none, the error names `setting_name`."""
        project = await self._get_project(name, setting_name=setting_name)
        return project.id

    async def get_retention_seconds(self, name: str) -> float | None:
        """Return how long project `name` keeps all its traces, or None if it states no limit."""
        project = await self._get_project(name)
        if project.trace_tier not in ("longlived", UNSET):
            return BASE_RETENTION_SECONDS
        return project.longlived_ttl_days * DAY if project.longlived_ttl_days else None

    async def get_project_url(self, name: str) -> str:
        """Return the URL of the project's page in the LangSmith UI."""
        project = await self._get_project(name)
        is_cloud = (urlsplit(self._endpoint).hostname or "").endswith(".langchain.com")
        # For a self-hosted server, `get_host_url` returns the cloud's URL or drops the port.
        host_url = get_host_url(None, self._endpoint) if is_cloud else str(self._sdk.base_url)
        return f"{host_url.rstrip('/')}/o/{project.tenant_id}/projects/p/{project.id}"

    async def send_request[T](
        self,
        method: str,
        path: str,
        *,
        response_type: type[T],
        body: object = None,
        params: Mapping[str, object] | None = None,
        timeout: float | None = None,
        recover_result: Callable[[], Awaitable[T | None]] | None = None,
    ) -> T:
        """Send a request with retries, and decode the response unless `response_type` is `bytes`.

        The request must be idempotent or have `recover_result`. That is called before each retry,
        and returns the result of an attempt whose response was lost, or None. Raises
        `RequestRejectedError` for a status that is not retryable.
        """
        sdk_method = getattr(self._sdk, method.lower())
        body_arguments = {} if body is None else {"body": body}

        async def send_once() -> T:
            options = {"params": params or {}}
            response = await sdk_method(
                path, cast_to=httpx2.Response, options=options, **body_arguments
            )
            content = bytes(response.content)
            if response_type is bytes:
                return cast(T, content)
            if is_json_too_deep(content):
                raise ResponseDepthError
            return msgspec.json.decode(sanitize_json(content), type=response_type)

        limiter = self._select_limiter(method, path)
        return await self._send_with_retries(send_once, limiter, timeout, recover_result)

    async def delete_resource(self, path: str) -> None:
        """Delete `path`. A 404 is a success, because an earlier attempt may have deleted it."""
        try:
            await self.send_request("DELETE", path, response_type=bytes)
        except RequestRejectedError as error:
            if error.status_code != 404:
                raise

    async def list_all_items[T](
        self, path: str, page_type: type[OffsetPage[T]], params: Mapping[str, object]
    ) -> list[T]:
        """Return the items of every page of an offset-paginated list."""
        items: list[T] = []
        while len(items) < MAX_LIST_ITEMS:
            page_params = {**params, "limit": LIST_PAGE_SIZE, "offset": len(items)}
            page = await self.send_request("GET", path, response_type=page_type, params=page_params)
            items += page.items or ()
            if not page.items or (page.total is not None and len(items) >= page.total):
                return items
        raise build_list_limit_error(path)

    async def query_runs(
        self,
        project_id: str,
        query: Mapping[str, Any],
        timeout: float | None = None,
        *,
        retry_on: type[TransientError] = TransientError,
    ) -> CursorPage:
        """Return one page of a v2 runs query, retrying only errors of type `retry_on`.

        Raises `ResponseLimitError` if the page is too large. The caller checks each run's depth.
        """

        async def send_once() -> CursorPage:
            chunks = []
            size_bytes = 0
            # `extra_body` skips the SDK's transformation of each value, which costs more than the
            # request itself.
            request = self._runs_api.query_v2(project_ids=[project_id], extra_body=query)
            async with request as response:
                async for chunk in response.iter_bytes():
                    chunks.append(chunk)
                    size_bytes += len(chunk)
                    if size_bytes > MAX_RESPONSE_BYTES:
                        raise ResponseLimitError(f"larger than {MAX_RESPONSE_BYTES // 2**20} MiB")
            content = b"".join(chunks)
            chunks.clear()
            return msgspec.json.decode(sanitize_json(content), type=CursorPage)

        try:
            return await self._send_with_retries(
                send_once, self._query_limiter, timeout, retry_on=retry_on
            )
        except RequestRejectedError as error:
            if error.status_code == 413:
                raise ResponseLimitError("larger than LangSmith will send") from None
            self._project_cache.clear()  # `project_id` may belong to a deleted project.
            raise

    def _select_limiter(self, method: str, path: str) -> AsyncLimiter:
        if path.startswith("/api/v1/repos"):
            return self._repo_limiter
        if method.upper() == "POST" and path == "/api/v1/feedback":
            return self._feedback_limiter
        return self._default_limiter

    async def _send_with_retries[T](
        self,
        send_once: Callable[[], Awaitable[T]],
        limiter: AsyncLimiter,
        timeout: float | None,
        recover_result: Callable[[], Awaitable[T | None]] | None = None,
        retry_on: type[TransientError] = TransientError,
    ) -> T:
        total_timeout = timeout or self.timeout
        deadline = time.monotonic() + total_timeout
        is_retry = False

        async def run_attempt() -> T:
            nonlocal is_retry
            if is_retry and recover_result:
                recovered_result = await recover_result()
                if recovered_result is not None:
                    return recovered_result
            is_retry = True
            await limiter.acquire()
            # Limit each attempt to 45% of the timeout, so that a hung connection can be retried.
            # Allow at least 10%, even if the rate limiter used up the deadline.
            attempt_timeout = min(total_timeout * 0.45, deadline - time.monotonic())
            with errors.translate_errors(self._endpoint):
                async with asyncio.timeout(max(attempt_timeout, total_timeout * 0.1)):
                    return await send_once()

        return await AsyncRetrying(
            retry=retry_if_exception_type(retry_on),
            wait=errors.build_backoff_strategy(total_timeout),
            stop=stop_before_delay(total_timeout * 0.9),
            reraise=True,
        )(run_attempt)

    async def _check_server_version(self, timeout: float) -> None:
        """Raise `PermanentSourceError` if the server reports a version that is too old."""
        try:
            server_info = await self.send_request(
                "GET", "/api/v1/info", response_type=_ServerInfo, timeout=timeout
            )
        except SourceError:
            return
        match = re.match(r"v?(\d+)\.(\d+)", server_info.version or "")
        if match and (int(match[1]), int(match[2])) < MIN_SERVER_VERSION:
            min_version = ".".join(map(str, MIN_SERVER_VERSION))
            raise PermanentSourceError(
                f"This LangSmith server is version {match[0]}, which has no v2 query API. "
                f"Upgrade it to {min_version} or later."
            )

    async def _get_project(
        self, name: str, timeout: float | None = None, setting_name: str = "MONITOR_PROJECTS"
    ) -> _LangSmithProject:
        cache_entry = self._project_cache.get(name)
        if cache_entry and time.monotonic() < cache_entry.expires_at:
            return cache_entry.project
        for project in await self._list_projects(timeout, name=name):
            if project.name == name:
                expires_at = time.monotonic() + PROJECT_CACHE_TTL_SECONDS
                self._project_cache[name] = _ProjectCacheEntry(project, expires_at)
                return project
        # `reference_free` excludes experiments, of which a workspace can have thousands.
        existing_projects = await self._list_projects(timeout, reference_free=True, limit=100)
        existing_names = [project.name for project in existing_projects if project.name]
        raise build_unknown_project_error(name, existing_names, setting_name)

    async def _list_projects(
        self, timeout: float | None, **params: object
    ) -> list[_LangSmithProject]:
        return await self.send_request(
            "GET",
            "/api/v1/sessions",
            response_type=list[_LangSmithProject],
            params={**params, "include_stats": False},
            timeout=timeout,
        )


def build_list_limit_error(path: str) -> PermanentSourceError:
    """Build the error for a list at `path` that has more than `MAX_LIST_ITEMS` items."""
    return PermanentSourceError(
        f"LangSmith lists more than {MAX_LIST_ITEMS:,} items at {path}. Use a smaller workspace."
    )
