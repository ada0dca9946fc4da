"""Planning of the writes that make a workspace match a repository.

A plan depends only on the desired and the remote state, and after any prefix of it the next plan
can resume. So a deploy needs no state file, and can be killed at any point.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import replace
from dataclasses import dataclass, field

from msgspec.structs import asdict

from monitor.judge_deploy.core.changes import (
    DeleteResource,
    DeployChange,
    ResourceKind,
    SaveEvaluator,
    SavePrompt,
    SaveRule,
)
from monitor.judge_deploy.core.desired import DesiredJudge
from monitor.judge_deploy.core.manifest import THREAD_VARIABLE, extract_signal_names
from monitor.judge_deploy.core.ownership import (
    DeployedJudge,
    ResourceOwner,
    build_rule_name,
    get_recorded_rule_ids,
)
from monitor.judge_deploy.core.state import (
    SAMPLE_RATE_DIGITS,
    RemoteEvaluator,
    RemoteRule,
    RemoteState,
    RuleSettings,
)

EVALUATOR_VARIABLE_MAPPING = {THREAD_VARIABLE: THREAD_VARIABLE}
#: Deleting up to this many judges is not a mass deletion, provided that at least one is retained.
JUDGE_DELETION_THRESHOLD = 2


@dataclass
class DeployPlan:
    """The changes of a deploy, in three phases: push prompts, attach rules, then prune."""

    #: The managed resources before the deploy, by handle.
    deployed_judges: dict[str, DeployedJudge]
    push_changes: list[DeployChange] = field(default_factory=list)
    attach_changes: list[DeployChange] = field(default_factory=list)
    prune_changes: list[DeployChange] = field(default_factory=list)
    #: Errors for names that unmanaged resources use. If there are any, nothing may be written.
    conflicts: list[str] = field(default_factory=list)
    #: Messages about managed resources that unmanaged ones depend on.
    notes: list[str] = field(default_factory=list)
    #: The number of deployed judges that remain, including renamed ones.
    retained_count: int = 0
    deleted_count: int = 0

    @property
    def changes(self) -> list[DeployChange]:
        return [*self.push_changes, *self.attach_changes, *self.prune_changes]

    @property
    def is_mass_deletion(self) -> bool:
        """Whether so many judges are deleted that the judges directory is probably wrong."""
        if self.retained_count == 0:
            return self.deleted_count > 0
        return self.deleted_count > max(self.retained_count, JUDGE_DELETION_THRESHOLD)


def build_deploy_plan(
    owner: ResourceOwner,
    desired_judges: Sequence[DesiredJudge],
    project_ids: Mapping[str, str],
    remote_state: RemoteState,
) -> DeployPlan:
    """Plan the changes from `remote_state` to `desired_judges`. `project_ids` is keyed by name."""
    plan = DeployPlan(owner.find_deployed_judges(remote_state))
    # The ids of the existing evaluators and rules that a desired judge uses.
    retained_ids: set[str] = set()
    for judge in desired_judges:
        deployed = plan.deployed_judges.get(judge.handle, DeployedJudge())
        plan.push_changes += _plan_prompt(judge, deployed)
        if not judge.projects:
            continue
        plan.attach_changes += _plan_evaluator_and_rules(judge, deployed, project_ids)
        if deployed.primary_evaluator:
            retained_ids.add(deployed.primary_evaluator.id)
        for project in judge.projects:
            if rule := deployed.find_rule(project_ids[project]):
                retained_ids.add(rule.id)
    unmanaged = _select_unmanaged_resources(plan.deployed_judges, remote_state)
    plan.conflicts += _find_name_conflicts(owner, plan.changes, unmanaged)
    _add_prune_changes(plan, {judge.handle for judge in desired_judges}, retained_ids, unmanaged)
    if plan.attach_changes:
        disable_changes = _plan_rule_disabling(plan.deployed_judges, retained_ids)
        plan.attach_changes = [*disable_changes, *plan.attach_changes]
    plan.retained_count, plan.deleted_count = _count_retained_and_deleted(plan, desired_judges)
    return plan


def format_name_conflict(owner: ResourceOwner, kind: ResourceKind, name: str) -> str:
    """Return the error message for an unmanaged resource that has a name the deploy needs."""
    message = (
        f"The {kind} {name} exists, and this repository did not deploy it. Rename the judge, or "
        f"have the {kind}'s owner remove it."
    )
    if kind == "prompt":
        message += f" To adopt it, add the tag {owner.tag}."
    return message


def _plan_prompt(judge: DesiredJudge, deployed: DeployedJudge) -> Iterator[DeployChange]:
    prompt = deployed.prompt
    if not prompt:
        yield SavePrompt("create", "prompt", judge.handle, "", judge)
        return
    content_differences = _list_differences(content=prompt.manifest != judge.manifest)
    metadata_differences = _list_differences(
        description=prompt.description != judge.description,
        public=prompt.is_public,
        archived=prompt.is_archived,
    )
    if content_differences or metadata_differences:
        yield SavePrompt(
            "update",
            "prompt",
            judge.handle,
            ", ".join(content_differences + metadata_differences),
            judge,
            existing_prompt=prompt,
            should_update_metadata=bool(metadata_differences),
        )


def _plan_evaluator_and_rules(
    judge: DesiredJudge, deployed: DeployedJudge, project_ids: Mapping[str, str]
) -> Iterator[DeployChange]:
    evaluator = deployed.primary_evaluator
    if not evaluator:
        yield SaveEvaluator("create", "evaluator", judge.handle, "")
    elif differences := _compare_evaluator(judge, deployed, evaluator):
        yield SaveEvaluator("update", "evaluator", judge.handle, ", ".join(differences))

    recorded_rule_ids = get_recorded_rule_ids(evaluator) if evaluator else set()
    has_unrecorded_rule = False
    for project in judge.projects:
        yield from _plan_rule(judge, deployed, project, project_ids[project])
        rule = deployed.find_rule(project_ids[project])
        has_unrecorded_rule |= rule is None or rule.id not in recorded_rule_ids
    if has_unrecorded_rule:
        yield SaveEvaluator("update", "evaluator", judge.handle, "record its rules")


def _compare_evaluator(
    judge: DesiredJudge, deployed: DeployedJudge, evaluator: RemoteEvaluator
) -> list[str]:
    prompt = deployed.prompt
    is_pinned_to_desired_commit = (
        prompt is not None
        and prompt.manifest == judge.manifest
        and evaluator.prompt_handle == judge.handle
        and evaluator.commit_hash == prompt.commit_hash
    )
    return _list_differences(
        name=evaluator.name != judge.handle,
        prompt=not is_pinned_to_desired_commit,
        variables=evaluator.variable_mapping != EVALUATOR_VARIABLE_MAPPING,
    )


def _plan_rule(
    judge: DesiredJudge, deployed: DeployedJudge, project: str, project_id: str
) -> Iterator[DeployChange]:
    settings = RuleSettings(
        name=build_rule_name(judge.handle, project_id),
        sample_rate=round(judge.sample_rate, SAMPLE_RATE_DIGITS),
        filter=judge.filter,
    )
    rule = deployed.find_rule(project_id)
    if not rule:
        detail = f"in {project}, on {judge.sample_rate * 100:g}% of threads"
        yield SaveRule("create", "rule", judge.handle, detail, project_id, settings)
        return
    evaluator = deployed.primary_evaluator
    actual_settings = asdict(rule.settings)
    differences = _list_differences(
        **{name: actual_settings[name] != value for name, value in asdict(settings).items()},
        evaluator=not evaluator or rule.evaluator_id != evaluator.id,
    )
    if differences:
        detail = f"in {project}: {', '.join(differences)}"
        yield SaveRule("update", "rule", judge.handle, detail, project_id, settings, rule)


def _plan_rule_disabling(
    deployed_judges: Mapping[str, DeployedJudge], retained_ids: set[str]
) -> Iterator[DeployChange]:
    """Disable the rules to be pruned, so that a renamed judge is not billed twice meanwhile."""
    for handle, deployed in deployed_judges.items():
        # If its prompt was deleted manually, a rule cannot run, and LangSmith rejects an update.
        if not deployed.prompt:
            continue
        for rule in deployed.rules:
            if rule.id not in retained_ids and rule.settings.enabled and rule.project_id:
                settings = replace(rule.settings, enabled=False)
                detail = f"{_format_rule_project(rule)}: disable"
                yield SaveRule("update", "rule", handle, detail, rule.project_id, settings, rule)


def _add_prune_changes(
    plan: DeployPlan, desired_handles: set[str], retained_ids: set[str], unmanaged: RemoteState
) -> None:
    """Delete unused resources, dependents first, unless an unmanaged resource depends on them."""
    unmanaged_rules_by_evaluator = {rule.evaluator_id: rule for rule in unmanaged.rules}
    unmanaged_evaluators_by_prompt = {
        evaluator.prompt_handle: evaluator for evaluator in unmanaged.evaluators
    }
    for handle, deployed in plan.deployed_judges.items():
        plan.prune_changes += [
            DeleteResource("delete", "rule", handle, _format_rule_project(rule), rule.id)
            for rule in deployed.rules
            if rule.id not in retained_ids
        ]
        is_prompt_required = handle in desired_handles
        for evaluator in deployed.evaluators:
            if dependent_rule := unmanaged_rules_by_evaluator.get(evaluator.id):
                is_prompt_required = True
                plan.notes.append(
                    f"The unmanaged rule {dependent_rule.settings.name!r} also runs {handle}. "
                    "Its evaluator and prompt are retained while that rule exists."
                )
            elif evaluator.id not in retained_ids:
                plan.prune_changes.append(
                    DeleteResource("delete", "evaluator", handle, "", evaluator.id)
                )
        if is_prompt_required or not deployed.prompt:
            continue
        if dependent_evaluator := unmanaged_evaluators_by_prompt.get(handle):
            plan.notes.append(
                f"{handle} is retained while the unmanaged evaluator "
                f"{dependent_evaluator.name!r} uses it."
            )
        else:
            plan.prune_changes.append(DeleteResource("delete", "prompt", handle, "", handle))


def _select_unmanaged_resources(
    deployed_judges: Mapping[str, DeployedJudge], remote_state: RemoteState
) -> RemoteState:
    managed_handles = {handle for handle, judge in deployed_judges.items() if judge.prompt}
    managed_ids: set[str] = set()
    for judge in deployed_judges.values():
        managed_ids |= {evaluator.id for evaluator in judge.evaluators}
        managed_ids |= {rule.id for rule in judge.rules}
    return RemoteState(
        [prompt for prompt in remote_state.prompts if prompt.handle not in managed_handles],
        [evaluator for evaluator in remote_state.evaluators if evaluator.id not in managed_ids],
        [rule for rule in remote_state.rules if rule.id not in managed_ids],
    )


def _find_name_conflicts(
    owner: ResourceOwner, changes: Sequence[DeployChange], unmanaged: RemoteState
) -> Iterator[str]:
    unmanaged_names = {
        "prompt": {prompt.handle for prompt in unmanaged.prompts},
        "evaluator": {evaluator.name for evaluator in unmanaged.evaluators},
        "rule": {rule.settings.name for rule in unmanaged.rules},
    }
    for change in changes:
        name = change.settings.name if isinstance(change, SaveRule) else change.handle
        if change.action == "create" and name in unmanaged_names[change.kind]:
            yield format_name_conflict(owner, change.kind, name)


def _count_retained_and_deleted(
    plan: DeployPlan, desired_judges: Sequence[DesiredJudge]
) -> tuple[int, int]:
    """Return the numbers of deployed judges that are retained and that are deleted.

    A pruned judge counts as renamed, and so as retained, if a desired judge has any of its
    signals. Each desired judge can be the new name of only one.
    """
    rename_candidates = {
        judge.handle: extract_signal_names(judge.manifest) for judge in desired_judges
    }
    retained_handles = rename_candidates.keys() & plan.deployed_judges.keys()
    pruned_handles = {change.handle for change in plan.prune_changes} - rename_candidates.keys()
    deleted_count = 0
    for handle in sorted(pruned_handles):
        deployed = plan.deployed_judges[handle]
        signal_names = extract_signal_names(deployed.prompt.manifest if deployed.prompt else None)
        matching_handles = [
            candidate_handle
            for candidate_handle, candidate_signal_names in rename_candidates.items()
            if candidate_signal_names & signal_names
        ]
        if matching_handles:
            retained_handles.add(matching_handles[0])
            del rename_candidates[matching_handles[0]]
        # A prompt with no commit is a remnant of an interrupted deploy, and is not counted.
        elif deployed.evaluators or (deployed.prompt and deployed.prompt.commit_hash):
            deleted_count += 1
    return len(retained_handles), deleted_count


def _format_rule_project(rule: RemoteRule) -> str:
    return f"in {rule.project_name or rule.project_id or 'no project'}"


def _list_differences(**flags: bool) -> list[str]:
    """Return the names of the true `flags`, with spaces for underscores."""
    return [name.replace("_", " ") for name, is_different in flags.items() if is_different]
