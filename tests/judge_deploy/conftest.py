import pytest
from aiolimiter import AsyncLimiter

from monitor.sources.langsmith import client as client_module
from monitor.sources.langsmith import errors
from tests.judge_deploy.helpers import build_deployer, plan_and_apply, write_judge_files
from tests.sources.langsmith.conftest import client_factory, fake_langsmith, server, url
from tests.support.in_process import skip_certificate_loading

__all__ = ["client_factory", "fake_langsmith", "server", "url"]


@pytest.fixture(autouse=True)
def certificate_loading_disabled(monkeypatch):
    skip_certificate_loading(monkeypatch)


@pytest.fixture
def client(client_factory, fake_langsmith, monkeypatch):
    """A LangSmith client with no rate limit and no delay between retries."""
    fake_langsmith.add_project("sales")
    monkeypatch.setattr(client_module, "AsyncLimiter", lambda *_: AsyncLimiter(10**6))
    monkeypatch.setattr(errors, "build_backoff_strategy", lambda timeout: lambda state: 0)
    return client_factory()


@pytest.fixture
def deploy_runner(client):
    """Writes `judges` unless it is None, deploys the judges directory, and returns the plan."""

    async def deploy_judges(judges=None, *, allow_wipe=False, **settings):
        if judges is not None:
            write_judge_files(judges)
        deployer = build_deployer(client, allow_wipe=allow_wipe, **settings)
        return await plan_and_apply(deployer, allow_wipe=allow_wipe)

    return deploy_judges
