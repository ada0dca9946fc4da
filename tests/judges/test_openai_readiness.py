import subprocess
import sys

import pytest

from monitor.config.settings import DEFAULT_MODEL
from monitor.domain.verdict import (
    ProviderConfigurationError,
    ProviderError,
)
from monitor.judges.backends.openai.backend import OpenAIBackend
from tests.judges.helpers import API_KEY, capture_judge_error
from tests.support.openai import (
    FakeOpenAIResponse,
    build_error_response,
)
from tests.support.servers import find_free_port


async def test_readiness_check_detects_invalid_key_and_url_without_a_call(create_backend, provider):
    await create_backend(api_key=f" {API_KEY}\n").check_readiness()
    assert (
        type(await capture_judge_error(create_backend(api_key="sk-private-2").check_readiness()))
        is ProviderConfigurationError
    )
    closed_port_url = f"http://127.0.0.1:{find_free_port()}/v1"
    assert (
        type(await capture_judge_error(create_backend(base_url=closed_port_url).check_readiness()))
        is ProviderError
    )
    assert provider.call_count == 0


async def test_readiness_check_detects_unknown_model(create_backend, provider):
    provider.models = ["gpt-right"]
    await create_backend("gpt-right").check_readiness()
    error = await capture_judge_error(create_backend("gpt-rihgt").check_readiness())
    assert type(error) is ProviderConfigurationError and "MONITOR_JUDGE_MODEL" in str(error)
    assert provider.call_count == 0


async def test_readiness_check_accepts_a_model_that_a_gateway_does_not_list(create_backend, server):
    model_list = FakeOpenAIResponse(200, {"data": [{"id": "another"}]})
    paths = server.serve_responses(model_list, FakeOpenAIResponse(404, b"Not Found"))
    await create_backend("owner/unlisted").check_readiness()
    assert paths == ["/v1/models", "/v1/models/owner/unlisted"]


@pytest.mark.parametrize(
    "response",
    [
        FakeOpenAIResponse(404, b""),
        FakeOpenAIResponse(500, b""),
        build_error_response(401, "Missing scopes: api.model.read"),
    ],
)
async def test_readiness_check_does_not_require_a_model_list(create_backend, server, response):
    paths = server.serve_responses(response)
    await create_backend().check_readiness()
    assert paths == ["/v1/models"]


@pytest.mark.parametrize("api_key", [None, " ", "sk-“pasted”"])
def test_missing_or_malformed_key_is_rejected(api_key):
    with pytest.raises(ProviderConfigurationError, match="OPENAI_API_KEY"):
        OpenAIBackend(DEFAULT_MODEL, api_key=api_key, base_url=None, concurrency=1)


@pytest.mark.parametrize("url", ["127.0.0.1:9/v1", "http://127.0.0.1:x", "http://a:b@127.0.0.1:9"])
def test_invalid_url_is_rejected(url):
    with pytest.raises(ProviderConfigurationError, match="OPENAI_BASE_URL"):
        OpenAIBackend(DEFAULT_MODEL, api_key=API_KEY, base_url=url, concurrency=1)


def test_backend_imports_no_sdk_type_module_and_leaves_them_usable():
    program = (
        "import sys, monitor.judges.backends.openai.backend, openai;"
        "assert 'openai.types.responses' not in sys.modules;"
        "assert (sys.get_lazy_imports(), sys.get_lazy_imports_filter()) == ('normal', None);"
        "assert issubclass(openai.types.Model, openai.BaseModel)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
