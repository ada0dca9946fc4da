import json
from pathlib import Path

import pytest

from monitor.cli.judges import run_test_command
from monitor.config.settings import load_settings
from tests.sources.langsmith.conftest import server
from tests.support.in_process import skip_certificate_loading
from tests.support.openai import FakeOpenAI

__all__ = ["server"]


@pytest.fixture
def fake_openai(server, isolated_environment, monkeypatch):
    """A model that answers `angry: true` if the transcript contains "Grr"."""

    def detect_anger(request):
        return {"angry": "Grr" in request.text} if "angry" in request.schema["required"] else {}

    provider = FakeOpenAI(answer=detect_anger)
    # Looked up at each request, since a test may wrap it.
    server.app = lambda *arguments: provider.app(*arguments)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    skip_certificate_loading(monkeypatch)
    return provider


@pytest.fixture
def judge_test_runner(fake_openai, capsys):
    """Runs `monitor judges test` in process, and returns its parsed JSON or its text."""

    async def run_command(
        *paths, project=None, against=None, labels=False, fresh=False, as_json=True
    ):
        options = {"use_console_labels": labels, "skip_cache": fresh, "as_json": as_json}
        capsys.readouterr()
        passed = await run_test_command(
            load_settings(), [*map(Path, paths)], project=project, against=against, **options
        )
        output = capsys.readouterr().out
        if not as_json:
            return output
        assert json.loads(output)["passed"] == passed
        return json.loads(output)

    return run_command
