import math
from pathlib import Path

import pytest

from monitor.daemon.lease import LeaderLease
from monitor.domain.durations import HOUR
from monitor.domain.errors import MonitorError
from monitor.domain.periods import Period
from monitor.judges.startup import open_judges
from monitor.paths import PROMPTS_DIRECTORY
from monitor.scoring.comparison import compare_judge_versions
from monitor.scoring.rejudge import RejudgeJob, rejudge_projects

SHIPPED_YAML = (PROMPTS_DIRECTORY / "support.yaml").read_text()
STRICT_YAML = SHIPPED_YAML.replace("instructions: |\n", "instructions: |\n  Be harsh.\n", 1)
SHADOW_YAML = STRICT_YAML.replace(
    "name: support", "name: next\nshadow: {share: 0.5, replaces: support}", 1
)


def write_judge_file(name, text):
    Path("prompts").mkdir(exist_ok=True)
    Path("prompts", name).write_text(text)


@pytest.fixture
def pipeline(pipeline):
    def build_answer(request):
        return {"resolution": "unresolved"} if "Be harsh" in str(request.messages[0]) else {}

    pipeline.openai.answer = build_answer
    for index in range(40):
        pipeline.add_turn(f"t{index}", HOUR + index)
    return pipeline


def get_resolution_rate(pipeline):
    return pipeline.build_report().summary.metrics["resolution"].value


async def enqueue_rejudge(pipeline):
    async with pipeline.open_connections() as (judges, _, _):
        job = RejudgeJob(pipeline.app_context, judges, pipeline.project, -math.inf)
        estimate = job.estimate_cost()
        job.enqueue_sessions()
    return estimate.call_count


async def test_shadow_is_excluded_from_rates_and_its_verdicts_are_reused(pipeline):
    write_judge_file("next.yaml", SHADOW_YAML)
    await pipeline.run_once()
    (comparison,) = compare_judge_versions(pipeline.app_context, pipeline.project, -math.inf)
    difference = comparison.differences[0]
    assert get_resolution_rate(pipeline) == 1
    assert 10 <= comparison.session_count == pipeline.openai.call_count - 40 <= 30
    assert (difference.current_estimate.value, difference.other_estimate.value) == (1, 0)
    assert difference.p_value < 0.01

    Path("prompts/next.yaml").unlink()
    write_judge_file("support.yaml", STRICT_YAML)
    assert await enqueue_rejudge(pipeline) == 40 - comparison.session_count
    assert pipeline.build_report().summary.judged_count == 40
    await pipeline.run_once()
    assert (get_resolution_rate(pipeline), pipeline.openai.call_count) == (0, 80)
    assert {len(record.verdicts) for record in pipeline.list_records()} == {2}
    assert await enqueue_rejudge(pipeline) == 0


async def test_rejudge_enqueues_failed_sessions_and_those_closed_with_judging_disabled(pipeline):
    pipeline.update_settings(sample_rate=0)
    await pipeline.run_once()
    pipeline.update_settings(sample_rate=1)
    pipeline.openai.faults.append("refusal")
    assert await enqueue_rejudge(pipeline) == 40
    await pipeline.run_once()
    assert pipeline.list_session_states().count("failed") == await enqueue_rejudge(pipeline) == 1
    await pipeline.run_once()
    assert set(pipeline.list_session_states()) == {"judged"}


async def test_langsmith_judge_is_not_run_by_the_daemon(pipeline):
    write_judge_file("support.yaml", SHIPPED_YAML + "\nrule: {runner: langsmith}\n")
    await pipeline.run_once()
    assert (pipeline.build_report().summary.session_count, pipeline.openai.call_count) == (40, 0)


async def test_command_with_different_settings_does_not_change_a_running_daemons_project(pipeline):
    pipeline.update_settings(floors={"resolution": 0.5})
    async with pipeline.open_connections():
        LeaderLease(pipeline.app_context, pipeline.project).acquire_lease()
    pipeline.update_settings(floors={}, judge_model="gpt-5-mini")
    assert pipeline.app_context.configure_project("support", {}).floors == {"resolution": 0.5}
    async with open_judges(pipeline.settings, ["support"]) as judges:
        with pytest.raises(MonitorError, match="A daemon is judging support"):
            RejudgeJob(pipeline.app_context, judges, pipeline.project, -math.inf)


async def test_invalid_files_keep_the_previous_judge(pipeline):
    async with pipeline.open_connections() as (judges, _, _):
        reloaded_judges = {}
        initial_version = judges.get_judge("support").version
        assert not judges.reload_changed_files(reloaded_judges.__setitem__)
        write_judge_file("support.yaml", "name: support\nsignals: [")
        with pytest.raises(MonitorError, match=r"support.yaml:\d"):
            judges.reload_changed_files(reloaded_judges.__setitem__)
        assert judges.get_judge("support").version == initial_version
        assert not reloaded_judges
        write_judge_file("support.yaml", STRICT_YAML)
        assert judges.reload_changed_files(reloaded_judges.__setitem__)
        assert judges.get_judge("support").version != initial_version
        assert reloaded_judges == {"support": judges.get_judge("support")}


@pytest.mark.parametrize("is_confirmed", [True, False])
async def test_rejudge_enqueues_sessions_only_if_confirmed(pipeline, is_confirmed, capsys):
    await pipeline.run_once()
    write_judge_file("support.yaml", STRICT_YAML)
    estimates = []
    judged_projects = []

    def confirm_estimate(estimate):
        estimates.append(estimate)
        return is_confirmed

    async def judge_queue(_, project):
        judged_projects.append(project.name)
        return True

    capsys.readouterr()
    assert await rejudge_projects(
        pipeline.app_context,
        None,
        Period(),
        confirm_estimate=confirm_estimate,
        judge_queue=judge_queue,
    )
    assert capsys.readouterr().out == ""
    [estimate] = estimates
    assert (estimate.project_name, estimate.call_count) == ("support", 40)
    assert judged_projects == (["support"] if is_confirmed else [])
    queued_count = sum(session.priority is not None for session in pipeline.list_sessions())
    assert queued_count == (40 if is_confirmed else 0)
