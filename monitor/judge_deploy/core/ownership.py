"""Marking of the resources that a repository manages, and their recognition in LangSmith."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import sha256

from monitor.judge_deploy.core.state import RemoteEvaluator, RemotePrompt, RemoteRule, RemoteState

_MAX_SLUG_LENGTH = 40
# The keys of an evaluator's metadata.
_DEPLOY_ID_KEY = "monitor_deploy_id"
_PROMPT_KEY = "monitor_prompt"
_RULES_KEY = "monitor_rules"


@dataclass
class DeployedJudge:
    """The managed resources of one judge. Among duplicates, the one to retain comes first."""

    prompt: RemotePrompt | None = None
    evaluators: list[RemoteEvaluator] = field(default_factory=list)
    rules: list[RemoteRule] = field(default_factory=list)

    @property
    def primary_evaluator(self) -> RemoteEvaluator | None:
        return self.evaluators[0] if self.evaluators else None

    def find_rule(self, project_id: str) -> RemoteRule | None:
        """Return the first rule on `project_id`, or None."""
        return next((rule for rule in self.rules if rule.project_id == project_id), None)


class ResourceOwner:
    """The repository with `deploy_id`, as the owner of LangSmith resources."""

    def __init__(self, deploy_id: str) -> None:
        self.id = _build_slug(deploy_id.strip())
        self.tag = f"monitor:{self.id}"
        # A slug never contains `--`, so one owner's prefix is never a prefix of another's.
        self._handle_prefix = f"monitor-{self.id}--"

    def build_handle(self, judge_name: str) -> str:
        """Return the name of the judge's prompt, which is also the name of its evaluator."""
        return self._handle_prefix + _build_slug(judge_name)

    def build_evaluator_metadata(self, handle: str, rule_ids: Iterable[str]) -> dict[str, object]:
        """Return metadata that marks an evaluator as managed, and its rules, which have none."""
        return {_DEPLOY_ID_KEY: self.id, _PROMPT_KEY: handle, _RULES_KEY: sorted(rule_ids)}

    def is_prompt_owner(self, prompt: RemotePrompt) -> bool:
        # A fork may inherit the tag.
        return (
            self.tag in prompt.tags
            and prompt.handle.startswith(self._handle_prefix)
            and not prompt.is_fork
        )

    def get_evaluator_handle(self, evaluator: RemoteEvaluator) -> str | None:
        """Return the handle of the judge of `evaluator`, or None if it is unmanaged."""
        handle = evaluator.metadata.get(_PROMPT_KEY)
        is_managed = evaluator.metadata.get(_DEPLOY_ID_KEY) == self.id
        return handle if is_managed and isinstance(handle, str) else None

    def find_deployed_judges(self, remote_state: RemoteState) -> dict[str, DeployedJudge]:
        """Return the managed resources in `remote_state`, by handle."""
        judges: defaultdict[str, DeployedJudge] = defaultdict(DeployedJudge)
        for prompt in filter(self.is_prompt_owner, remote_state.prompts):
            judges[prompt.handle].prompt = prompt

        handles_by_evaluator_id: dict[str | None, str] = {}
        handles_by_rule_id: dict[str, str] = {}
        # Evaluators that record rules come first, and so do recorded rules.
        evaluators = sorted(
            remote_state.evaluators,
            key=lambda evaluator: (not get_recorded_rule_ids(evaluator), evaluator.id),
        )
        for evaluator in evaluators:
            if handle := self.get_evaluator_handle(evaluator):
                judges[handle].evaluators.append(evaluator)
                handles_by_evaluator_id[evaluator.id] = handle
                handles_by_rule_id |= dict.fromkeys(get_recorded_rule_ids(evaluator), handle)

        rules = sorted(
            remote_state.rules, key=lambda rule: (rule.id not in handles_by_rule_id, rule.id)
        )
        for rule in rules:
            if rule.id in handles_by_rule_id:
                judges[handles_by_rule_id[rule.id]].rules.append(rule)
                continue
            # A deploy can be killed between creating a rule and recording it.
            handle = handles_by_evaluator_id.get(rule.evaluator_id)
            if handle and rule.settings.name == build_rule_name(handle, rule.project_id or ""):
                judges[handle].rules.append(rule)
        return dict(sorted(judges.items()))


def build_rule_name(handle: str, project_id: str) -> str:
    """Return a managed rule's name. Its suffix distinguishes it from a manually created rule."""
    return f"{handle} [{project_id[-8:]}]"


def get_recorded_rule_ids(evaluator: RemoteEvaluator) -> set[str]:
    """Return the ids of the rules that the metadata of `evaluator` marks as managed."""
    rule_ids = evaluator.metadata.get(_RULES_KEY)
    return set(map(str, rule_ids)) if isinstance(rule_ids, list) else set()


def _build_slug(text: str) -> str:
    """Return `text` if it is valid in a handle, or else its valid words followed by its hash."""
    words = re.findall(r"[a-z0-9_]+", text.lower()[:_MAX_SLUG_LENGTH])
    if text == "-".join(words):
        return text
    return "-".join([*words, sha256(text.encode(errors="replace")).hexdigest()[:8]])
