"""The LangSmith resources that a repository's judge files specify."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from textwrap import shorten

from msgspec import Struct

from monitor.domain.judge import Judge, JudgeFile
from monitor.judge_deploy.core.manifest import (
    Manifest,
    build_daemon_manifest,
    build_hosted_manifest,
)
from monitor.judge_deploy.core.ownership import ResourceOwner

_MAX_DESCRIPTION_LENGTH = 250


class DesiredJudge(Struct, frozen=True):
    """A judge's prompt. A hosted judge also has an evaluator, and one rule per project."""

    handle: str
    description: str
    manifest: Manifest
    #: The projects in which LangSmith runs the judge. Empty if the daemon runs it.
    projects: tuple[str, ...] = ()
    sample_rate: float = 1.0
    filter: str = ""


class DeployConfig(Struct, frozen=True):
    """The settings that affect the deployed resources."""

    owner: ResourceOwner
    monitored_projects: tuple[str, ...]
    #: Returns a project's `judge_context`, or the top-level one for "".
    get_judge_context: Callable[[str], str]
    #: None for the embedded judge.
    model: str | None
    reasoning_effort: str | None = None

    def build_desired_judge(self, file: JudgeFile) -> DesiredJudge:
        """Build the prompt and rule settings for `file`.

        The prompt includes the judge context of its projects if they all have the same one, and
        otherwise the top-level context.
        """
        contexts = self._get_judge_contexts(file)
        context = contexts.pop() if len(contexts) == 1 else self.get_judge_context("")
        judge = Judge.from_files([file], self.model or "", context)
        handle = self.owner.build_handle(file.name)
        description = shorten(file.description, _MAX_DESCRIPTION_LENGTH)
        if file.rule.runner == "daemon":
            return DesiredJudge(handle, description, build_daemon_manifest(judge))
        return DesiredJudge(
            handle,
            description,
            build_hosted_manifest(judge, self.reasoning_effort),
            projects=self._list_projects(file),
            sample_rate=file.rule.sample_rate or 1,
            filter=file.rule.filter,
        )

    def find_rule_errors(self, files: Sequence[JudgeFile]) -> Iterator[tuple[JudgeFile, str]]:
        """Yield a file and an error message for each hosted rule that LangSmith cannot run."""
        judge_names_by_project_and_signal: dict[tuple[str, str], str] = {}
        for file in files:
            if file.rule.runner == "daemon":
                continue
            projects = self._list_projects(file)
            if not projects:
                yield file, "a hosted judge requires a project; add `projects: [NAME]`"
            if self.model is None:
                fix = "set MONITOR_JUDGE_MODEL to an OpenAI model, or use `runner: daemon`"
                yield file, f"LangSmith cannot run the embedded judge; {fix}"
            if len(self._get_judge_contexts(file)) > 1:
                fix = "create a judge for each project"
                yield file, f"the projects of this judge have different `judge_context`s; {fix}"
            for project, signal in product(projects, file.signals):
                first_name = judge_names_by_project_and_signal.setdefault(
                    (project, signal), file.name
                )
                if first_name != file.name:
                    yield file, f"`{first_name}` also defines `{signal}` in {project}; rename one"

    def _list_projects(self, file: JudgeFile) -> tuple[str, ...]:
        return tuple(dict.fromkeys(file.rule.projects or self.monitored_projects))

    def _get_judge_contexts(self, file: JudgeFile) -> set[str]:
        return {self.get_judge_context(project) for project in self._list_projects(file)}
