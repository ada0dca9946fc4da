import pytest
from aiolimiter import AsyncLimiter

from monitor.domain.errors import MonitorError
from monitor.judge_deploy.langsmith_prompts import PromptClient
from tests.judge_deploy.helpers import (
    POLICY_HANDLE,
    POLICY_JUDGES,
    TONE_JUDGES,
    UNMANAGED_CHAIN,
    UNMANAGED_PROMPT,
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
from tests.support.langsmith import prompts, rules


def get_repo(fake_langsmith):
    return get_single_resource(fake_langsmith, "repos")


def get_rule(fake_langsmith):
    return get_single_resource(fake_langsmith, "rules")


def get_llm_config(fake_langsmith):
    return get_single_resource(fake_langsmith, "evaluators")["llm_evaluator"]


MANUAL_CHANGES = {
    "prompt edited": lambda server: prompts.add_commit(get_repo(server), UNMANAGED_CHAIN),
    "prompt published": lambda server: get_repo(server).update(is_public=True),
    "prompt archived": lambda server: get_repo(server).update(is_archived=True),
    "prompt described": lambda server: get_repo(server).update(description="Mine"),
    "prompt deleted": lambda server: server.state["repos"].clear(),
    "evaluator renamed": lambda server: get_single_resource(server, "evaluators").update(
        name="Policy"
    ),
    "evaluator unpinned": lambda server: get_llm_config(server).update(commit_hash_or_tag="latest"),
    "evaluator remapped": lambda server: get_llm_config(server).update(variable_mapping={}),
    "evaluator deleted": lambda server: (
        server.state["rules"].clear(),
        server.state["evaluators"].clear(),
    ),
    "rule renamed": lambda server: get_rule(server).update(display_name="Policy"),
    "rule paused": lambda server: get_rule(server).update(is_enabled=False),
    "rule resampled": lambda server: get_rule(server).update(sampling_rate=1),
    "rule filtered": lambda server: get_rule(server).update(filter="eq(is_root, true)"),
    "rule ungrouped": lambda server: get_rule(server).update(group_by=None),
    "rule retaining": lambda server: get_rule(server).update(extend_evaluator_trace_retention=True),
    "rule queueing": lambda server: get_rule(server).update(add_to_annotation_queue_id="queue"),
    "rule detached": lambda server: get_rule(server).update(evaluator_id=None),
    "rule moved": lambda server: get_rule(server).update(session_id=server.projects["sales"].id),
    "rule deleted": lambda server: server.state["rules"].clear(),
}


async def test_manual_changes_are_reverted(fake_langsmith, client):
    write_judge_files(POLICY_JUDGES)
    await plan_and_apply(deployer := build_deployer(client))
    for description, apply_change in MANUAL_CHANGES.items():
        apply_change(fake_langsmith)
        assert (await plan_and_apply(deployer)).changes, description
        assert_deployed(fake_langsmith, POLICY_JUDGES)
        assert not (await deployer.build_plan()).changes, description


async def test_rule_with_deleted_prompt_is_pruned(fake_langsmith, deploy_runner):
    await deploy_runner(POLICY_JUDGES | TONE_JUDGES)
    del fake_langsmith.state["repos"][fake_langsmith.workspace_id, POLICY_HANDLE]
    await deploy_runner(renamed := TONE_JUDGES | {"rules": POLICY_JUDGES["policy"]})
    assert_deployed(fake_langsmith, renamed)


async def test_manual_spend_limit_is_preserved(fake_langsmith, deploy_runner):
    await deploy_runner(POLICY_JUDGES)
    get_rule(fake_langsmith)["spend_limit"] = limit = {"limit_usd": "5", "window": "weekly"}
    await deploy_runner({"policy": build_hosted_judge_config("on_policy")})
    assert (get_rule(fake_langsmith)["sampling_rate"], get_rule(fake_langsmith)["spend_limit"]) == (
        1,
        limit,
    )


async def test_public_prompt_becomes_private_before_commit(fake_langsmith, deploy_runner):
    await deploy_runner(TONE_JUDGES)
    get_repo(fake_langsmith)["is_public"] = True
    fake_langsmith.requests.clear()
    await deploy_runner({"tone": build_judge_config("polite", "A secret?")})
    assert [request.method for request in list_write_requests(fake_langsmith)] == ["PATCH", "POST"]


@pytest.mark.parametrize(("hosted_count", "read_count"), [(0, 4), (rules.MAX_THREAD_RULES, 15)])
async def test_fifty_judges_deploy_within_rate_limits_and_idempotently(
    fake_langsmith, client_factory, hosted_count, read_count
):
    fake_langsmith.rate_limited = True
    for index in range(250):
        prompts.add_prompt(fake_langsmith, f"unmanaged-{index}", UNMANAGED_PROMPT)
    unmanaged_state = copy_remote_state(fake_langsmith)
    judges = {
        f"j{index}": build_judge_config(f"s{index}", rule={"projects": [f"p{index % 2}"]})
        for index in range(50)
    }
    judges |= {f"j{index}": build_hosted_judge_config(f"s{index}") for index in range(hosted_count)}
    write_judge_files(judges)
    await plan_and_apply(build_deployer(client_factory()))
    assert_deployed(fake_langsmith, judges, unmanaged_state)
    assert {request.status for request in fake_langsmith.requests} == {200}

    fake_langsmith.requests.clear()
    await plan_and_apply(build_deployer(client_factory()))
    assert [(request.method, request.status) for request in fake_langsmith.requests] == [
        ("GET", 200)
    ] * read_count


async def test_prompt_calls_are_rate_limited_below_server_limit(
    fake_langsmith, client_factory, monkeypatch
):
    acquired_limiters = []

    async def record_acquire(limiter):
        acquired_limiters.append(limiter)

    monkeypatch.setattr(AsyncLimiter, "acquire", record_acquire)
    await PromptClient(client_factory()).delete_prompt(POLICY_HANDLE)
    [limiter] = acquired_limiters
    request_limit, window_seconds = fake_langsmith.limits["/repos"]
    assert limiter.max_rate * (1 + window_seconds / limiter.time_period) <= request_limit


async def test_listings_are_paginated(fake_langsmith, deploy_runner):
    add_unmanaged_resources(fake_langsmith)
    unmanaged_state, fake_langsmith.max_page = copy_remote_state(fake_langsmith), 2
    await deploy_runner(
        judges := {f"j{index}": build_hosted_judge_config(f"s{index}") for index in range(3)}
    )
    assert not (await deploy_runner()).changes
    assert_deployed(fake_langsmith, judges, unmanaged_state)


async def test_v1_rule_listing_is_used_without_v2(fake_langsmith, deploy_runner):
    fake_langsmith.fault = lambda request: 404 if request.path == "/api/v2/runs/rules" else None
    await deploy_runner(POLICY_JUDGES)
    assert not (await deploy_runner()).changes
    assert_deployed(fake_langsmith, POLICY_JUDGES)


async def test_hosted_judge_defaults_to_monitored_projects(fake_langsmith, deploy_runner):
    await deploy_runner(
        {"policy": build_hosted_judge_config("on_policy", projects=[])}, projects="support,sales"
    )
    assert_deployed(
        fake_langsmith,
        {"policy": build_hosted_judge_config("on_policy", projects=["support", "sales"])},
    )


async def test_judge_can_be_renamed_at_the_rule_limit(fake_langsmith, deploy_runner):
    for index in range(rules.MAX_THREAD_RULES - 1):
        rules.add_rule(fake_langsmith, f"unmanaged {index}", "sales", group_by="thread_id")
    unmanaged_state = copy_remote_state(fake_langsmith)
    await deploy_runner(POLICY_JUDGES)
    await deploy_runner(renamed := {"rules": POLICY_JUDGES["policy"]})
    assert_deployed(fake_langsmith, renamed, unmanaged_state)


async def test_rejected_write_is_explained_and_prevents_pruning(fake_langsmith, deploy_runner):
    await deploy_runner({"tone": build_judge_config("polite"), "old": build_judge_config("dated")})
    with pytest.raises(MonitorError, match=f"create rule {POLICY_HANDLE} .*Unable to parse filter"):
        await deploy_runner(
            {
                "tone": build_judge_config("polite"),
                "policy": build_hosted_judge_config("on_policy", filter="eq("),
            }
        )
    assert prompts.require_workspace_prompt(fake_langsmith, "monitor-acme--old")


async def test_concurrent_prompt_edit_is_a_conflict(fake_langsmith, client, deploy_runner):
    await deploy_runner({"policy": build_judge_config("on_policy")})
    write_judge_files(POLICY_JUDGES)
    plan = await (deployer := build_deployer(client)).build_plan()
    prompts.add_commit(get_repo(fake_langsmith), UNMANAGED_CHAIN)
    with pytest.raises(MonitorError, match="modified after the plan"):
        await anext(deployer.apply_plan(plan))
    await deploy_runner()
    assert_deployed(fake_langsmith, POLICY_JUDGES)
