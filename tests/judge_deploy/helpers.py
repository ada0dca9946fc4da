"""Builders of judge files and unmanaged resources, and an independent check of a deploy."""

import copy
import shutil
from pathlib import Path

from monitor.config.settings import Settings
from monitor.config.yaml_dialect import dump_yaml
from monitor.domain.judge import Judge, JudgeFile
from monitor.judge_deploy.deployer import JudgeDeployer, load_desired_state, validate_deploy_plan
from monitor.judges.core.prompt import build_hosted_rubric, build_rubric
from tests.support.langsmith import prompts, rules

JUDGES_DIRECTORY = Path("prompts")
RESOURCE_KINDS = ("repos", "evaluators", "rules")
UNMANAGED_PROMPT = {"id": ["ChatPromptTemplate"], "kwargs": {}}
UNMANAGED_CHAIN = {"id": ["RunnableSequence"], "kwargs": {"first": UNMANAGED_PROMPT}}


def build_judge_config(signal, question="Is it so?", **fields):
    return {"signals": {signal: {"type": "yes_no", "question": question}}, **fields}


def build_hosted_judge_config(signal, question="Is it so?", projects=("support",), **rule):
    return build_judge_config(
        signal, question, rule={"runner": "langsmith", "projects": [*projects], **rule}
    )


TONE_JUDGES = {"tone": build_judge_config("polite")}
POLICY_JUDGES = {"policy": build_hosted_judge_config("on_policy", sample_rate=0.25)}
POLICY_HANDLE = "monitor-acme--policy"


def write_judge_files(judges):
    """Replace the contents of the judges directory with `judges`, which is keyed by name."""
    shutil.rmtree(JUDGES_DIRECTORY, ignore_errors=True)
    JUDGES_DIRECTORY.mkdir()
    for index, (name, content) in enumerate(judges.items()):
        (JUDGES_DIRECTORY / f"{index}.yaml").write_text(dump_yaml({"name": name, **content}))


def build_deployer(client, *, allow_wipe=False, **settings):
    settings = Settings(**{"deploy_id": "acme"} | settings)
    return JudgeDeployer(client, load_desired_state(settings, allow_wipe=allow_wipe))


async def plan_and_apply(deployer, *, allow_wipe=False):
    plan = await deployer.build_plan()
    validate_deploy_plan(plan, allow_wipe=allow_wipe)
    async for _ in deployer.apply_plan(plan):
        pass
    return plan


def list_write_requests(fake_langsmith):
    return [request for request in fake_langsmith.requests if request.method != "GET"]


def copy_remote_state(fake_langsmith):
    with fake_langsmith.lock:
        return {kind: copy.deepcopy(fake_langsmith.state[kind]) for kind in RESOURCE_KINDS}


def get_single_resource(fake_langsmith, kind):
    [resource] = fake_langsmith.state[kind].values()
    return resource


def add_unmanaged_evaluator(fake_langsmith, name, prompt):
    llm = {"prompt_repo_handle": prompt, "commit_hash_or_tag": "latest"}
    return rules.add_evaluator(fake_langsmith, name, llm_evaluator=llm)


def add_unmanaged_resources(fake_langsmith):
    """Add resources that closely resemble those of the deploy id `acme`, but are unmanaged."""
    prompts.add_prompt(fake_langsmith, "tone", UNMANAGED_CHAIN)
    prompts.add_prompt(fake_langsmith, "monitor-acme--notes", UNMANAGED_PROMPT)
    prompts.add_prompt(fake_langsmith, "copy-of-tone", UNMANAGED_PROMPT, tags=["monitor:acme"])
    tagged_fields = {"manifest": UNMANAGED_PROMPT, "tags": ["monitor:acme"]}
    prompts.add_prompt(
        fake_langsmith, "monitor-acme--tone-fork", upstream_repo_id="1", **tagged_fields
    )
    for handle in ("monitor-acme--tone", "monitor-acme--public"):
        prompts.add_prompt(
            fake_langsmith, handle, workspace=prompts.OTHER_WORKSPACE_ID, **tagged_fields
        )
    evaluator = add_unmanaged_evaluator(fake_langsmith, "monitor-acme--notes", "tone")
    rules.add_rule(fake_langsmith, "monitor-acme--tone", "support", evaluator_id=evaluator["id"])
    rules.add_rule(fake_langsmith, "To the queue", "support", add_to_annotation_queue_id="queue")


def assert_deployed(fake_langsmith, judges, unmanaged_state=None):
    """Assert that the workspace is exactly the snapshot `unmanaged_state` plus `judges`."""
    managed_state = copy_remote_state(fake_langsmith)
    for kind, resources in (unmanaged_state or {}).items():
        assert {key: managed_state[kind].pop(key, None) for key in resources} == resources
    repos = {repo["repo_handle"]: repo for repo in managed_state["repos"].values()}
    assert repos.keys() == {f"monitor-acme--{name}" for name in judges}

    expected = []
    for name, content in judges.items():
        file, repo = JudgeFile(name=name, **content), repos[f"monitor-acme--{name}"]
        latest = repo["commits"][-1]
        prompt = latest["manifest"]["kwargs"].get("first", latest["manifest"])
        judge = Judge.from_files([file], "")
        rubric = build_rubric(judge)
        if file.rule.runner == "langsmith":
            rubric = build_hosted_rubric(judge, "monitor.hosted.")
        assert prompt["kwargs"]["messages"][0]["kwargs"]["content"] == rubric
        assert (repo["is_public"], repo["is_archived"]) == (False, False)
        assert repo["description"] == file.description
        if file.rule.runner == "langsmith":
            rule_settings = file.rule.sample_rate or 1, file.rule.filter or None
            pinned_commit = repo["repo_handle"], latest["commit_hash"]
            expected += [
                (project, *pinned_commit, *rule_settings) for project in file.rule.projects
            ]

    actual = []
    for rule in managed_state["rules"].values():
        llm = managed_state["evaluators"][rule["evaluator_id"]]["llm_evaluator"]
        assert llm["variable_mapping"] == {"all_messages": "all_messages"}
        assert (rule["is_enabled"], rule["group_by"]) == (True, "thread_id")
        assert rule["extend_evaluator_trace_retention"] is False
        assert not (rule["add_to_annotation_queue_id"] or rule["extend_only"])
        pinned_commit = llm["prompt_repo_handle"], llm["commit_hash_or_tag"]
        actual.append((rule["session_name"], *pinned_commit, rule["sampling_rate"], rule["filter"]))
    assert sorted(actual) == sorted(expected)
    names = sorted(evaluator["name"] for evaluator in managed_state["evaluators"].values())
    assert names == sorted({handle for _, handle, *_ in expected})
