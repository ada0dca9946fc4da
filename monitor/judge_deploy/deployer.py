"""Reconciliation of a LangSmith workspace with the repository's judge files."""

from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from textwrap import shorten
from typing import assert_never

from msgspec import Struct

from monitor.config.settings import Settings
from monitor.config.yaml_loader import InvalidFileError
from monitor.domain.errors import MonitorError
from monitor.judge_deploy.core.changes import (
    DeleteResource,
    DeployChange,
    SaveEvaluator,
    SavePrompt,
    SaveRule,
)
from monitor.judge_deploy.core.desired import DeployConfig, DesiredJudge
from monitor.judge_deploy.core.ownership import DeployedJudge, ResourceOwner
from monitor.judge_deploy.core.plan import DeployPlan, build_deploy_plan, format_name_conflict
from monitor.judge_deploy.core.state import RemotePrompt, RemoteState
from monitor.judge_deploy.langsmith_prompts import PromptClient
from monitor.judge_deploy.langsmith_rules import EvaluatorClient, RuleClient
from monitor.judges.catalog import get_judges_directory
from monitor.judges.loader import DEFAULT_JUDGES_DIRECTORY, load_judge_documents
from monitor.sources.langsmith.client import LangSmithClient
from monitor.sources.langsmith.errors import RequestRejectedError

_MAX_REASON_LENGTH = 300
_FIXES_BY_STATUS_CODE = frozendict(
    {
        401: "Check LANGSMITH_API_KEY.",
        403: "Use a LANGSMITH_API_KEY with permission to change prompts, evaluators and rules.",
        409: "It may have been modified after the plan was built.",
    }
)


class DesiredState(Struct, frozen=True):
    """The judges that the repository deploys."""

    owner: ResourceOwner
    judges: list[DesiredJudge]
    #: For each project with a hosted judge, the `file:line` or the setting that names it.
    project_locations: dict[str, str]


def load_desired_state(settings: Settings, *, allow_wipe: bool = False) -> DesiredState:
    """Load the repository's judges, without shipped judges and shadows. Uses no network.

    Raises `MonitorError` if the files are invalid, or if there are none and not `allow_wipe`.
    """
    if not settings.deploy_id or not settings.deploy_id.strip():
        raise MonitorError(
            "deploy_id is not set. It identifies the LangSmith resources of this repository. "
            'Put deploy_id = "NAME" at the top of monitor.toml, with a name that no other '
            "repository uses, or run `monitor init`."
        )
    judges_directory = get_judges_directory(settings)
    documents = {
        document.content.name: document
        for document in load_judge_documents(judges_directory)
        if document.path.parent == judges_directory and not document.content.shadow
    }
    if not documents and not allow_wipe:
        raise MonitorError(
            f"There are no judges to deploy in {judges_directory or DEFAULT_JUDGES_DIRECTORY}/. "
            "Run this command at the repository root, or set MONITOR_JUDGES_DIR. To delete all "
            "deployed judges, pass --allow-wipe."
        )
    config = DeployConfig(
        owner=ResourceOwner(settings.deploy_id),
        monitored_projects=settings.monitored_projects,
        get_judge_context=lambda project: settings.get_project_config(project).judge_context,
        model=None if settings.is_local_judge else settings.judge_model,
        reasoning_effort=settings.judge_reasoning_effort,
    )
    files = [document.content for document in documents.values()]
    errors = [
        f"{documents[file.name].get_location('rule')}: {message}"
        for file, message in config.find_rule_errors(files)
    ]
    if errors:
        raise InvalidFileError(*errors)

    judges = []
    project_locations: dict[str, str] = {}
    for document in documents.values():
        judge = config.build_desired_judge(document.content)
        judges.append(judge)
        location = "MONITOR_PROJECTS"
        if document.content.rule.projects:
            location = document.get_location("rule", "projects")
        project_locations |= dict.fromkeys(judge.projects, location)
    return DesiredState(config.owner, judges, project_locations)


def validate_deploy_plan(plan: DeployPlan, *, allow_wipe: bool = False) -> None:
    """Raise `MonitorError` for a name conflict, or for a mass deletion without `allow_wipe`."""
    if plan.conflicts:
        raise MonitorError("\n".join([*plan.conflicts, "Nothing was changed."]))
    if plan.is_mass_deletion and not allow_wipe:
        deployed_count = plan.deleted_count + plan.retained_count
        raise MonitorError(
            f"This would delete {plan.deleted_count} of the {deployed_count} deployed judges, so "
            "nothing was changed. Check the judges directory, and that no other repository has "
            "the same deploy_id. To delete them, pass --allow-wipe."
        )


@dataclass
class _ResourceIds:
    """The ids that LangSmith has assigned to one judge's resources. Later writes refer to them."""

    commit_hash: str = ""
    evaluator_id: str | None = None
    rule_ids: set[str] = field(default_factory=set)

    @classmethod
    def from_deployed_judge(cls, judge: DeployedJudge) -> _ResourceIds:
        return cls(
            commit_hash=(judge.prompt.commit_hash or "") if judge.prompt else "",
            evaluator_id=judge.primary_evaluator.id if judge.primary_evaluator else None,
            rule_ids={rule.id for rule in judge.rules},
        )


class JudgeDeployer:
    """Plans and applies the changes that bring a workspace to `desired_state`."""

    def __init__(self, client: LangSmithClient, desired_state: DesiredState) -> None:
        self._client = client
        self._desired_state = desired_state
        self._owner = desired_state.owner
        self._prompt_client = PromptClient(client)
        self._evaluator_client = EvaluatorClient(client)
        self._rule_client = RuleClient(client)

    async def build_plan(self) -> DeployPlan:
        """Compare the workspace with the desired state. Sends only read requests."""
        remote_state = RemoteState(
            prompts=await self._fetch_prompts(),
            evaluators=await self._evaluator_client.list_evaluators(),
            rules=await self._rule_client.list_rules(),
        )
        project_ids = {
            name: await self._client.get_project_id(name, location)
            for name, location in self._desired_state.project_locations.items()
        }
        return build_deploy_plan(self._owner, self._desired_state.judges, project_ids, remote_state)

    async def apply_plan(self, plan: DeployPlan) -> AsyncIterator[DeployChange]:
        """Apply the changes of `plan` in order, and yield each one after it is applied.

        The first failure raises `MonitorError`. Pruning comes last, so a failed push or rule
        change deletes nothing.
        """
        ids_by_handle: defaultdict[str, _ResourceIds] = defaultdict(_ResourceIds)
        for handle, deployed_judge in plan.deployed_judges.items():
            ids_by_handle[handle] = _ResourceIds.from_deployed_judge(deployed_judge)
        for change in plan.changes:
            try:
                await self._apply_change(change, ids_by_handle[change.handle])
            except RequestRejectedError as error:
                raise MonitorError(f"Could not {change}: {_format_rejection(error)}") from None
            yield change

    async def _fetch_prompts(self) -> list[RemotePrompt]:
        desired_manifests = {judge.handle: judge.manifest for judge in self._desired_state.judges}
        tagged_prompts = await self._prompt_client.list_prompts_by_tag(self._owner.tag)
        prompts = {prompt.handle: prompt for prompt in tagged_prompts}
        # Untagged prompts matter only if they can conflict with a handle that is to be created.
        if desired_manifests.keys() - prompts.keys():
            all_prompts = await self._prompt_client.list_prompts()
            prompts = {prompt.handle: prompt for prompt in all_prompts} | prompts
        for handle, prompt in prompts.items():
            if not prompt.commit_hash or not self._owner.is_prompt_owner(prompt):
                continue
            # A listing may omit the model, so a difference is confirmed against the full commit.
            desired_manifest = desired_manifests.get(handle, prompt.manifest)
            if not prompt.manifest or prompt.manifest != desired_manifest:
                prompts[handle] = await self._prompt_client.fetch_latest_commit(prompt)
        return list(prompts.values())

    async def _apply_change(self, change: DeployChange, ids: _ResourceIds) -> None:
        match change:
            case SavePrompt():
                ids.commit_hash = await self._push_prompt(change)
            case SaveEvaluator():
                metadata = self._owner.build_evaluator_metadata(change.handle, ids.rule_ids)
                ids.evaluator_id = await self._evaluator_client.save_evaluator(
                    ids.evaluator_id, change.handle, ids.commit_hash, metadata
                )
            case SaveRule():
                assert ids.evaluator_id, "a managed rule always has a managed evaluator"
                rule_id = await self._rule_client.save_rule(
                    change.existing_rule, change.project_id, ids.evaluator_id, change.settings
                )
                ids.rule_ids.add(rule_id)
            case DeleteResource():
                await self._delete_resource(change)

    async def _delete_resource(self, change: DeleteResource) -> None:
        match change.kind:
            case "rule":
                await self._rule_client.delete_rule(change.resource_id)
            case "evaluator":
                await self._evaluator_client.delete_evaluator(change.resource_id)
            case "prompt":
                await self._prompt_client.delete_prompt(change.resource_id)
            case _:
                assert_never(change.kind)

    async def _push_prompt(self, change: SavePrompt) -> str:
        """Create or update the prompt, and return the hash of its latest commit."""
        judge = change.desired_judge
        prompt = change.existing_prompt or await self._prompt_client.create_prompt(
            judge.handle, judge.description, self._owner.tag
        )
        if not self._owner.is_prompt_owner(prompt):
            raise MonitorError(format_name_conflict(self._owner, "prompt", judge.handle))
        # The prompt is made private before the commit, so that new text is never public.
        if change.should_update_metadata or prompt.is_public:
            await self._prompt_client.update_prompt_metadata(prompt, judge.description)
        if prompt.commit_hash and prompt.manifest == judge.manifest:
            return prompt.commit_hash
        return await self._prompt_client.commit_manifest(prompt, judge.manifest)


def _format_rejection(error: RequestRejectedError) -> str:
    # The response body is safe to quote, because a deploy sends no conversation text.
    reason = error.body.get("detail", error.body) if isinstance(error.body, dict) else error.body
    short_reason = shorten(str(reason), _MAX_REASON_LENGTH)
    fix = _FIXES_BY_STATUS_CODE.get(error.status_code, "Correct the judge file or the workspace.")
    return f"LangSmith returned HTTP {error.status_code}, {short_reason!r}. {fix}"
