from pathlib import Path

import pytest

from monitor.cli.judges import run_deploy_command
from monitor.config.settings import load_settings
from monitor.domain.errors import MonitorError
from monitor.judge_deploy.service import deploy_judges
from tests.judge_deploy.helpers import (
    POLICY_JUDGES,
    TONE_JUDGES,
    assert_deployed,
    build_judge_config,
    list_write_requests,
    write_judge_files,
)
from tests.support.in_process import invoke_cli

JUDGES = POLICY_JUDGES | TONE_JUDGES


@pytest.fixture(autouse=True)
def repository(fake_langsmith, url, monkeypatch):
    monkeypatch.setenv("LANGSMITH_ENDPOINT", url)
    monkeypatch.setenv("LANGSMITH_API_KEY", fake_langsmith.api_key)
    Path("monitor.toml").write_text('deploy_id = "acme"\n')
    write_judge_files(JUDGES)


async def run_deploy(*, dry_run=False):
    return await run_deploy_command(load_settings(), dry_run=dry_run, allow_wipe=False)


def test_dry_run_prints_plan_and_exits_1_on_drift(fake_langsmith):
    output = invoke_cli("judges", "deploy", "--dry-run", expected_exit_code=1)
    assert "create rule monitor-acme--policy (in support, on 25% of threads)" in output
    assert not list_write_requests(fake_langsmith)
    assert sorted(path.name for path in Path().iterdir()) == ["monitor.toml", "prompts"]


async def test_no_drift_after_deploy(fake_langsmith, capsys):
    assert await run_deploy()
    assert_deployed(fake_langsmith, JUDGES)
    fake_langsmith.requests.clear()
    assert await run_deploy(dry_run=True)
    assert await run_deploy()
    assert not list_write_requests(fake_langsmith)
    assert capsys.readouterr().out.count("Nothing to change.") == 2


async def test_rejected_plan_is_printed_before_the_error(capsys):
    await run_deploy()
    write_judge_files({"other": build_judge_config("unrelated")})
    with pytest.raises(MonitorError, match="delete 2 of the 2"):
        await run_deploy(dry_run=True)
    assert "delete prompt monitor-acme--tone" in capsys.readouterr().out


async def test_failed_deploy_reports_applied_change_count(fake_langsmith, capsys):
    fake_langsmith.fault = lambda request: (
        403 if (request.method, request.path) == ("POST", "/api/v1/runs/rules") else None
    )
    assert not await run_deploy()
    output = capsys.readouterr()
    assert "Stopped after 3 of 5 changes" in output.out
    assert "LANGSMITH_API_KEY with permission to change" in output.err


async def test_setting_ignored_by_server_fails_the_deploy(fake_langsmith, capsys):
    def ignore_retention(request):
        request.json.pop("extend_evaluator_trace_retention", None)

    fake_langsmith.fault = ignore_retention
    assert not await run_deploy()
    assert "(in support: extends retention)" in capsys.readouterr().out


async def test_use_case_returns_result_and_prints_nothing(capsys):
    applied_changes = []
    result = await deploy_judges(load_settings(), on_change=applied_changes.append)
    assert (result.status, result.applied_count, result.is_in_sync) == ("applied", 5, True)
    assert applied_changes == result.plan.changes
    assert capsys.readouterr().out == ""
