"""The write operations of a deploy plan."""

from typing import Literal

from msgspec import Struct

from monitor.judge_deploy.core.desired import DesiredJudge
from monitor.judge_deploy.core.state import RemotePrompt, RemoteRule, RuleSettings

type ResourceKind = Literal["prompt", "evaluator", "rule"]


class DeployChange(Struct, frozen=True):
    """One write to LangSmith. `str()` gives its line in the printed plan."""

    action: Literal["create", "update", "delete"]
    kind: ResourceKind
    #: The handle of the judge that the resource belongs to.
    handle: str
    #: For display: the rule's project, or the fields that differ.
    detail: str

    def __str__(self) -> str:
        summary = f"{self.action} {self.kind} {self.handle}"
        return f"{summary} ({self.detail})" if self.detail else summary


class SavePrompt(DeployChange, frozen=True):
    desired_judge: DesiredJudge
    existing_prompt: RemotePrompt | None = None
    #: Whether the description, visibility or archived flag differs.
    should_update_metadata: bool = False


class SaveEvaluator(DeployChange, frozen=True):
    """Pins the evaluator to its prompt's latest commit, and records the ids of its rules."""


class SaveRule(DeployChange, frozen=True):
    project_id: str
    settings: RuleSettings
    existing_rule: RemoteRule | None = None


class DeleteResource(DeployChange, frozen=True):
    #: For a prompt, its handle.
    resource_id: str
