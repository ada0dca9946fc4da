"""Deploys of successive revisions in a shared workspace, interrupted at each write."""

import asyncio
import copy

import pytest

from monitor.judge_deploy.core.manifest import extract_signal_names
from tests.judge_deploy.helpers import (
    add_unmanaged_resources,
    assert_deployed,
    build_deployer,
    build_hosted_judge_config,
    build_judge_config,
    copy_remote_state,
    get_single_resource,
    list_write_requests,
    plan_and_apply,
    write_judge_files,
)
from tests.support.langsmith import rules

FILTER = 'eq(name, "agent")'
REVISIONS = {
    "add": {
        "tone": build_judge_config("polite"),
        "policy": build_hosted_judge_config("on_policy", projects=["support", "sales"]),
    },
    "edit": {
        "tone": build_judge_config("polite", "Was it kind?", description="Manners"),
        "policy": build_hosted_judge_config(
            "on_policy", "Was it allowed?", sample_rate=0.1, filter=FILTER
        ),
    },
    "rename": {
        "manners": build_judge_config("polite"),
        "rules": build_hosted_judge_config("on_policy"),
    },
    "switch runners": {
        "manners": build_hosted_judge_config("polite"),
        "rules": build_judge_config("on_policy"),
    },
    "delete": {"rules": build_judge_config("on_policy")},
}


@pytest.fixture
async def unmanaged_state(fake_langsmith, deploy_runner):
    add_unmanaged_resources(fake_langsmith)
    await deploy_runner(
        {"tone": build_hosted_judge_config("polite"), "policy": build_judge_config("fair")},
        deploy_id="acme-eu",
    )
    fake_langsmith.requests.clear()
    return copy_remote_state(fake_langsmith)


async def kill_deploy_at_write(fake_langsmith, deployer, write_number):
    """Cancel a deploy after write `write_number` takes effect, before its response arrives."""
    fake_langsmith.requests.clear()
    task = asyncio.create_task(plan_and_apply(deployer))

    def cancel_deploy(request):
        if request.method != "GET" and len(list_write_requests(fake_langsmith)) == write_number:
            task.get_loop().call_soon_threadsafe(task.cancel)
            return "half_sent"
        return None

    fake_langsmith.fault = cancel_deploy
    await asyncio.wait([task])
    fake_langsmith.fault = None
    assert task.cancelled()


def assert_nothing_is_judged_twice(fake_langsmith, unmanaged_state):
    judged_signals = []
    for rule_id, rule in fake_langsmith.state["rules"].items():
        if rule["is_enabled"] and rule_id not in unmanaged_state["rules"]:
            manifest = rules.get_evaluator_manifest(
                fake_langsmith, fake_langsmith.state["evaluators"][rule["evaluator_id"]]
            )
            judged_signals += [
                (rule["session_name"], signal) for signal in extract_signal_names(manifest)
            ]
    assert len(judged_signals) == len(set(judged_signals))


async def test_deploy_killed_at_any_write_is_resumed(fake_langsmith, client, unmanaged_state):
    for judges in REVISIONS.values():
        write_judge_files(judges)
        deployer, initial_state = build_deployer(client), copy_remote_state(fake_langsmith)
        fake_langsmith.requests.clear()
        await plan_and_apply(deployer)
        assert_deployed(fake_langsmith, judges, unmanaged_state)
        write_count = len(list_write_requests(fake_langsmith))
        assert write_count >= 3

        for write_number in range(1, write_count + 1):
            fake_langsmith.state.update(copy.deepcopy(initial_state))
            await kill_deploy_at_write(fake_langsmith, deployer, write_number)
            assert_nothing_is_judged_twice(fake_langsmith, unmanaged_state)
            await plan_and_apply(deployer)
            assert_deployed(fake_langsmith, judges, unmanaged_state)
            assert not (await deployer.build_plan()).changes


async def test_remnants_of_killed_deploy_are_pruned_after_revert(
    fake_langsmith, client, deploy_runner, unmanaged_state
):
    await deploy_runner(original_judges := {"tone": build_judge_config("polite")})
    for write_number in range(1, 5):
        write_judge_files(original_judges | {"policy": build_hosted_judge_config("on_policy")})
        await kill_deploy_at_write(fake_langsmith, build_deployer(client), write_number)
        await deploy_runner(original_judges)
        assert_deployed(fake_langsmith, original_judges, unmanaged_state)


@pytest.mark.parametrize("injected_failure", ["half_sent", 503])
async def test_retried_writes_create_no_duplicates(
    fake_langsmith, deploy_runner, unmanaged_state, injected_failure
):
    def fail_first_attempt(request):
        writes = [
            (write.method, write.path, write.body) for write in list_write_requests(fake_langsmith)
        ]
        return (
            injected_failure if request.method != "GET" and writes.count(writes[-1]) == 1 else None
        )

    fake_langsmith.fault = fail_first_attempt
    for judges in REVISIONS.values():
        fake_langsmith.requests.clear()
        await deploy_runner(judges)
        assert_deployed(fake_langsmith, judges, unmanaged_state)


async def test_duplicates_from_concurrent_deploys_are_pruned(fake_langsmith, deploy_runner):
    await deploy_runner(judges := {"policy": build_hosted_judge_config("on_policy")})
    evaluator, rule = (
        get_single_resource(fake_langsmith, "evaluators"),
        get_single_resource(fake_langsmith, "rules"),
    )
    metadata = evaluator["metadata"] | {"monitor_rules": []}
    duplicate_evaluator = rules.add_evaluator(
        fake_langsmith,
        evaluator["name"],
        metadata=metadata,
        llm_evaluator=evaluator["llm_evaluator"],
    )
    for evaluator_id in (evaluator["id"], duplicate_evaluator["id"]):
        rules.add_rule(fake_langsmith, rule["display_name"], "support", evaluator_id=evaluator_id)
    await deploy_runner()
    assert_deployed(fake_langsmith, judges)
    assert get_single_resource(fake_langsmith, "rules")["id"] == rule["id"]
