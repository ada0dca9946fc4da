"""Plans that a deploy rejects, and unmanaged resources that it preserves."""

import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.domain.errors import MonitorError
from monitor.judge_deploy.core.ownership import ResourceOwner, build_rule_name
from monitor.judge_deploy.core.state import RemotePrompt
from tests.judge_deploy.helpers import (
    JUDGES_DIRECTORY,
    POLICY_HANDLE,
    POLICY_JUDGES,
    TONE_JUDGES,
    UNMANAGED_CHAIN,
    add_unmanaged_evaluator,
    assert_deployed,
    build_deployer,
    build_hosted_judge_config,
    build_judge_config,
    copy_remote_state,
    get_single_resource,
    list_write_requests,
    write_judge_files,
)
from tests.support.langsmith import prompts, rules


def build_judge_configs(signals, names=None):
    return {
        name: build_judge_config(signal)
        for name, signal in zip(names or signals, signals, strict=True)
    }


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a", build_judge_configs("x")),
        ("abc", build_judge_configs("xyz")),
        ("abcd", build_judge_configs("a")),
        ("abc", {}),
    ],
)
async def test_mass_deletion_requires_allow_wipe(fake_langsmith, deploy_runner, before, after):
    await deploy_runner(build_judge_configs(before))
    with pytest.raises(MonitorError, match="--allow-wipe"):
        await deploy_runner(after)
    assert_deployed(fake_langsmith, build_judge_configs(before))
    await deploy_runner(allow_wipe=True)
    assert_deployed(fake_langsmith, after)


async def test_missing_judges_directory_deletes_nothing(fake_langsmith, deploy_runner):
    await deploy_runner(TONE_JUDGES)
    shutil.rmtree(JUDGES_DIRECTORY)
    with pytest.raises(MonitorError, match="no judges to deploy in prompts/"):
        await deploy_runner()
    with pytest.raises(MonitorError, match="Cannot read judges from promts"):
        await deploy_runner(judges_dir="promts", allow_wipe=True)
    assert_deployed(fake_langsmith, TONE_JUDGES)


async def test_one_judge_counts_as_at_most_one_rename(deploy_runner):
    await deploy_runner(
        {name: build_judge_config("same", rule={"projects": [name]}) for name in "abcd"}
    )
    with pytest.raises(MonitorError, match="delete 3 of the 4"):
        await deploy_runner({"x": build_judge_config("same")})


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a", {"x": build_judge_config("a", "Reworded?")}),
        ("abcd", build_judge_configs("abcd", names="wxyz")),
        ("abc", build_judge_configs("a")),
        ("abcdef", build_judge_configs("abc")),
    ],
)
async def test_renames_and_small_deletions_do_not_require_allow_wipe(
    fake_langsmith, deploy_runner, before, after
):
    await deploy_runner(build_judge_configs(before))
    await deploy_runner(after)
    assert_deployed(fake_langsmith, after)


async def test_shipped_and_shadow_judges_are_not_deployed(fake_langsmith, deploy_runner):
    shadow = build_judge_config("polite", shadow={"share": 0.1, "replaces": "tone"})
    await deploy_runner(TONE_JUDGES | {"tone-next": shadow})
    assert_deployed(fake_langsmith, TONE_JUDGES)


@pytest.mark.parametrize(
    "add_conflicting_resource",
    [
        lambda server: prompts.add_prompt(server, POLICY_HANDLE),
        lambda server: prompts.add_prompt(server, POLICY_HANDLE, is_archived=True, is_public=True),
        lambda server: prompts.add_prompt(
            server, POLICY_HANDLE, repo_type="skill", tags=["monitor:acme-eu"]
        ),
        lambda server: rules.add_evaluator(server, POLICY_HANDLE),
        lambda server: rules.add_rule(
            server, build_rule_name(POLICY_HANDLE, server.projects["support"].id), "support"
        ),
    ],
)
async def test_name_conflict_prevents_all_writes(
    fake_langsmith, deploy_runner, add_conflicting_resource
):
    add_conflicting_resource(fake_langsmith)
    with pytest.raises(
        MonitorError, match=f"{POLICY_HANDLE}.* exists, and this repository did not"
    ):
        await deploy_runner({"first": build_judge_config("polite")} | POLICY_JUDGES)
    assert not list_write_requests(fake_langsmith)


async def test_prompt_created_after_planning_is_not_modified(fake_langsmith, client):
    write_judge_files(POLICY_JUDGES)
    plan = await (deployer := build_deployer(client)).build_plan()
    prompts.add_prompt(fake_langsmith, POLICY_HANDLE, UNMANAGED_CHAIN)
    before = copy_remote_state(fake_langsmith)
    with pytest.raises(MonitorError, match="did not deploy it"):
        await anext(deployer.apply_plan(plan))
    assert copy_remote_state(fake_langsmith) == before


async def test_evaluator_used_by_unmanaged_rule_is_retained(fake_langsmith, deploy_runner):
    await deploy_runner(TONE_JUDGES | POLICY_JUDGES)
    unmanaged_resource = rules.add_rule(
        fake_langsmith,
        POLICY_HANDLE,
        "support",
        evaluator_id=get_single_resource(fake_langsmith, "evaluators")["id"],
    )
    assert not (await deploy_runner()).changes
    assert "also runs" in (await deploy_runner(TONE_JUDGES)).notes[0]
    assert get_single_resource(fake_langsmith, "rules") == unmanaged_resource
    assert rules.get_evaluator_manifest(
        fake_langsmith, get_single_resource(fake_langsmith, "evaluators")
    )
    assert not (await deploy_runner()).changes

    fake_langsmith.state["rules"].clear()
    await deploy_runner()
    assert_deployed(fake_langsmith, TONE_JUDGES)


async def test_prompt_used_by_unmanaged_evaluator_is_retained(fake_langsmith, deploy_runner):
    await deploy_runner(TONE_JUDGES | POLICY_JUDGES)
    unmanaged_resource = add_unmanaged_evaluator(fake_langsmith, "Unmanaged", POLICY_HANDLE)
    assert "'Unmanaged' uses it" in (await deploy_runner(TONE_JUDGES)).notes[0]
    assert get_single_resource(fake_langsmith, "evaluators") == unmanaged_resource
    assert rules.get_evaluator_manifest(fake_langsmith, unmanaged_resource)


@pytest.mark.parametrize(
    ("files", "settings", "fix"),
    [
        (TONE_JUDGES, {"deploy_id": " "}, "deploy_id = .* monitor.toml"),
        (POLICY_JUDGES, {"judge_model": "local"}, r"0.yaml:\d+: .*embedded judge"),
        ({"a": build_hosted_judge_config("s", projects=[])}, {}, r"add `projects: \[NAME\]`"),
        (
            {"a": build_hosted_judge_config("s", projects=["suport"])},
            {},
            r"mean 'support'\? Correct prompts/0.yaml",
        ),
        (
            {"a": build_hosted_judge_config("s"), "b": build_hosted_judge_config("s")},
            {},
            "`a` also defines `s` in support",
        ),
        (
            {"a": build_hosted_judge_config("s", projects=["support", "sales"])},
            {"project": {"sales": {"judge_context": "No refunds."}}},
            "create a judge for each project",
        ),
    ],
)
async def test_undeployable_configuration_is_rejected_with_fix(
    fake_langsmith, deploy_runner, files, settings, fix
):
    with pytest.raises(MonitorError, match=fix):
        await deploy_runner(files, **settings)
    assert not list_write_requests(fake_langsmith)


_NAMES = st.text("ab-_ Aé/", min_size=1, max_size=5) | st.text(min_size=1, max_size=200)


@given(st.lists(st.tuples(_NAMES.map(str.strip), _NAMES), min_size=2, max_size=8, unique=True))
def test_handles_are_valid_distinct_and_have_one_owner(pairs):
    handles = {ResourceOwner(deploy_id).build_handle(name): deploy_id for deploy_id, name in pairs}
    assert len(handles) == len(pairs)
    all_tags = [ResourceOwner(deploy_id).tag for deploy_id, _ in pairs]
    for handle, deploy_id in handles.items():
        assert re.fullmatch(r"[a-z][a-z0-9_-]{,110}", handle)
        owners = {
            other_id
            for other_id, _ in pairs
            if ResourceOwner(other_id).is_prompt_owner(RemotePrompt(handle, all_tags))
        }
        assert owners == {deploy_id}
