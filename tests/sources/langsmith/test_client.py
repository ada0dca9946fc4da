"""The client's validation, error classification, retries, rate limit and project cache."""

import asyncio
import socket

import pytest

from monitor.domain.json import MAX_JSON_DEPTH
from monitor.sources.base import PermanentSourceError, SourceError
from monitor.sources.langsmith import client as client_module
from monitor.sources.langsmith.client import LangSmithClient
from monitor.sources.langsmith.errors import LangSmithRateLimitError, ResponseDepthError
from monitor.sources.langsmith.urls import build_thread_url
from tests.support.langsmith import FakeHTTPError
from tests.support.servers import find_free_port


async def query_runs(client):
    return await client.query_runs(await client.get_project_id("support"), {})


@pytest.mark.parametrize("suffix", ["", "/", "/api", "/api/v1/ "])
async def test_endpoint_suffix_and_whitespace_are_normalized(
    fake_langsmith, client_factory, url, suffix
):
    await client_factory(endpoint=url + suffix, api_key=f"{fake_langsmith.api_key}\n").check_access(
        "support"
    )
    assert [request.status for request in fake_langsmith.requests] == [200, 200]


@pytest.mark.parametrize(
    ("options", "project", "expected_hint"),
    [
        ({"api_key": "lsv2_wrong"}, "support", "LANGSMITH_API_KEY"),
        ({"workspace_id": "another"}, "support", "LANGSMITH_WORKSPACE_ID"),
        ({}, "Suport", "Did you mean 'support'"),
        ({}, "billing", "include 'support'"),
    ],
)
async def test_wrong_setting_raises_a_permanent_error_with_a_hint(
    client_factory, options, project, expected_hint
):
    with pytest.raises(PermanentSourceError, match=expected_hint) as error:
        await client_factory(**options).check_access(project)
    assert "lsv2" not in str(error.value)


@pytest.mark.parametrize(
    ("key", "endpoint", "expected_hint"),
    [
        ("", "http://127.0.0.1:9", "LANGSMITH_API_KEY"),
        ("“key”", "http://127.0.0.1:9", "LANGSMITH_API_KEY"),
        ("key", "127.0.0.1:9", "LANGSMITH_ENDPOINT"),
        ("key", "http://127.0.0.1:port", "LANGSMITH_ENDPOINT"),
        ("key", "", "LANGSMITH_ENDPOINT"),
    ],
)
def test_malformed_setting_is_rejected_before_any_request(key, endpoint, expected_hint):
    with pytest.raises(PermanentSourceError, match=expected_hint):
        LangSmithClient(key, endpoint)


@pytest.mark.parametrize("fault", [404, "garbage", b'{"hello": 1}'])
async def test_non_langsmith_server_raises_a_permanent_error(
    fake_langsmith, client, retries_disabled, fault
):
    fake_langsmith.fault = fault
    with pytest.raises(PermanentSourceError, match="Set LANGSMITH_ENDPOINT"):
        await client.check_access("support")


async def test_redirects_are_not_followed(fake_langsmith, client, url):
    fake_langsmith.fault = FakeHTTPError(307, headers={"location": f"{url}/elsewhere"})
    with pytest.raises(PermanentSourceError, match="Set LANGSMITH_ENDPOINT"):
        await client.check_access("support")
    assert "/elsewhere" not in [request.path for request in fake_langsmith.requests]


async def test_unknown_host_name_raises_a_permanent_error(
    client_factory, retries_disabled, monkeypatch
):
    def raise_unknown_host(*args, **kwargs):
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    monkeypatch.setattr(socket, "getaddrinfo", raise_unknown_host)
    with pytest.raises(PermanentSourceError, match="no such host name"):
        await client_factory(endpoint="http://localhost:9").check_access("support")


async def test_unsupported_server_version_is_reported(fake_langsmith, client):
    fake_langsmith.version = "0.15.3"
    with pytest.raises(PermanentSourceError, match=r"version 0\.15.*Upgrade it to 0\.16"):
        await client.check_access("support")


async def test_outage_at_startup_is_not_a_permanent_error(client_factory):
    with pytest.raises(SourceError, match="LANGSMITH_ENDPOINT") as error:
        await client_factory(
            endpoint=f"http://127.0.0.1:{find_free_port()}", timeout=0.1
        ).check_access("support")
    assert not isinstance(error.value, PermanentSourceError)


@pytest.mark.parametrize("fault", [408, 429, 503, "garbage", b"{}", "half_sent", "down", "hang"])
async def test_transient_failure_is_retried(fake_langsmith, client_factory, fault):
    client = client_factory(timeout=1.5)
    await client.get_project_id("support")
    fake_langsmith.faults.append(fault)
    assert (await query_runs(client)).items == []
    assert len(fake_langsmith.queries) >= 2


@pytest.mark.parametrize(
    "fault", [429, 500, "hang", FakeHTTPError(429, headers={"retry-after": 3600})]
)
async def test_exhausted_retries_raise_a_non_permanent_error(fake_langsmith, client_factory, fault):
    fake_langsmith.fault = fault
    with pytest.raises(SourceError) as error:
        await query_runs(client_factory(timeout=0.15))
    assert not isinstance(error.value, PermanentSourceError)


@pytest.mark.parametrize(("retry_after", "window_seconds"), [(False, 0.2), (True, 0.5)])
async def test_retries_outlast_a_fixed_rate_limit_window(
    fake_langsmith, client, retry_after, window_seconds
):
    await client.get_project_id("support")
    fake_langsmith.rate_limited, fake_langsmith.retry_after = True, retry_after
    fake_langsmith.limits["/v2/runs/query"] = 1, window_seconds
    await query_runs(client)
    await query_runs(client)
    statuses = [request.status for request in fake_langsmith.requests]
    assert statuses[-1] == 200
    if retry_after:
        assert statuses.count(429) <= 1


async def test_concurrent_queries_share_one_rate_limit(fake_langsmith, client_factory):
    client = client_factory(queries_per_second=2)
    await client.get_project_id("support")
    tasks = [asyncio.create_task(query_runs(client)) for _ in range(30)]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    await asyncio.sleep(0.1)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    assert len(fake_langsmith.queries) < 15


def test_default_rate_and_burst_are_below_the_documented_limit():
    window_seconds = 10 + client_module.QUERY_BURST_SECONDS
    assert client_module.MAX_QUERIES_PER_SECOND * window_seconds < 300


@pytest.mark.parametrize(
    ("headers", "expected_seconds"),
    [({"retry-after": "1.5"}, 1.5), ({"retry-after-ms": "250"}, 0.25)],
)
async def test_fractional_retry_after_is_parsed(
    fake_langsmith, client, retries_disabled, headers, expected_seconds
):
    fake_langsmith.fault = FakeHTTPError(503, headers=headers)
    with pytest.raises(LangSmithRateLimitError) as error:
        await query_runs(client)
    assert error.value.retry_after_seconds == expected_seconds


async def test_response_over_the_depth_limit_is_rejected(fake_langsmith, client):
    depth = MAX_JSON_DEPTH + 1
    fake_langsmith.fault = b"[" * depth + b"]" * depth
    with pytest.raises(ResponseDepthError):
        await client.send_request("GET", "/api/v1/info", response_type=list)


async def test_project_id_is_cached_until_it_is_rejected_or_expires(
    fake_langsmith, client, monkeypatch
):
    assert await client.get_project_id("support") == await client.get_project_id("support")
    assert len(fake_langsmith.requests) == 1

    del fake_langsmith.projects["support"]
    fake_langsmith.add_project("support")
    with pytest.raises(PermanentSourceError):
        await query_runs(client)
    monkeypatch.setattr(client_module, "PROJECT_CACHE_TTL_SECONDS", 0)
    assert (await query_runs(client)).items == []

    del fake_langsmith.projects["support"]
    assert fake_langsmith.add_project("support").id == await client.get_project_id("support")


async def test_thread_url_uses_the_self_hosted_endpoint(fake_langsmith, client_factory, url):
    project_url = await client_factory(endpoint=f"{url}/api/v1").get_project_url("support")
    project = fake_langsmith.projects["support"]
    assert project_url == f"{url}/o/{fake_langsmith.workspace_id}/projects/p/{project.id}"
    assert build_thread_url(project_url, 'a&b/"#').endswith("peekedConversationId=a%26b%2F%22%23")
