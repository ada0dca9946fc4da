"""Judge versions as production would build them, from the working tree or from a git commit."""

from collections.abc import Sequence
from hashlib import blake2b
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct

from monitor import git
from monitor.config.loader import SettingsLoader
from monitor.config.settings import Settings
from monitor.config.settings_files import CONFIG_PATH
from monitor.config.yaml_loader import InvalidFileError, YamlDocument
from monitor.domain.errors import MonitorError
from monitor.domain.judge import Judge, JudgeFile
from monitor.judges.catalog import get_judges_directory, open_backend
from monitor.judges.core.prompt import build_rubric
from monitor.judges.core.selection import select_judge_files, select_shadow_judge_files
from monitor.judges.loader import (
    DEFAULT_JUDGES_DIRECTORY,
    JUDGE_FILE_SUFFIXES,
    load_judge_documents,
)


class JudgeVersion(Struct, frozen=True):
    """A judge, and the settings with which its model is called."""

    judge: Judge
    settings: Settings

    @property
    def cache_key(self) -> str:
        """The judge's version, plus a hash of the unversioned inputs that affect its verdicts.

        These are the reasoning effort and the rendered rubric, which a new release can change.
        """
        inputs = f"{self.settings.judge_reasoning_effort}\n{build_rubric(self.judge)}"
        return f"{self.judge.version}-{blake2b(inputs.encode(), digest_size=4).hexdigest()}"


class JudgeRepository(Struct, frozen=True):
    """The settings and judge files of a repository, including the shipped judges."""

    settings: Settings
    documents: list[YamlDocument[JudgeFile]]

    @classmethod
    def from_working_tree(cls, settings: Settings) -> JudgeRepository:
        return cls(settings, load_judge_documents(get_judges_directory(settings)))

    @classmethod
    def from_git_ref(cls, ref: str, settings: Settings) -> JudgeRepository:
        """Load the judges at `ref`.

        If the commit has a `monitor.toml`, it replaces `settings`, since it may set the model and
        the judge context.
        """
        with TemporaryDirectory() as directory_name:
            try:
                return cls._load_commit(git.resolve_commit(ref), settings, Path(directory_name))
            except git.GitError as error:
                raise MonitorError(
                    f"Cannot read the judges at {ref} ({error}). Set --against to a .yaml file, "
                    "or to a fetched branch, tag or commit."
                ) from None
            except InvalidFileError as error:
                # Cite the files by ref, since the temporary copies are about to be deleted.
                errors = [line.replace(f"{directory_name}/", f"{ref}:") for line in error.errors]
                raise InvalidFileError(*errors) from None

    @classmethod
    def _load_commit(
        cls, commit: str, settings: Settings, temporary_directory: Path
    ) -> JudgeRepository:
        config_content = git.read_file_at_commit(commit, CONFIG_PATH)
        if config_content is not None:
            config_path = temporary_directory / CONFIG_PATH
            config_path.write_bytes(config_content)
            settings = SettingsLoader(config_path=config_path).load_settings(Settings)
        judges_directory = settings.judges_dir or DEFAULT_JUDGES_DIRECTORY
        contents = git.read_directory_at_commit(commit, judges_directory, JUDGE_FILE_SUFFIXES)
        for file_name, content in contents.items():
            (temporary_directory / file_name).write_bytes(content)
        return cls(settings, load_judge_documents(temporary_directory))

    @property
    def files(self) -> list[JudgeFile]:
        return [document.content for document in self.documents]

    def get_default_project(self, file: JudgeFile | None = None) -> str:
        """Return the first project in the rule of `file`, or else the only monitored project.

        Otherwise return "", which represents any project that no rule names.
        """
        if file and file.rule.projects:
            return file.rule.projects[0]
        monitored_projects = self.settings.monitored_projects
        return monitored_projects[0] if len(monitored_projects) == 1 else ""

    def list_call_files(self, file: JudgeFile, project: str) -> list[JudgeFile]:
        """Return the files of the model call that includes `file`, which may be a new file."""
        if file.rule.runner != "daemon":
            return [file]
        shadow_call_files, _ = select_shadow_judge_files(self.files, project)
        if file.shadow and file in shadow_call_files:
            return shadow_call_files
        return substitute_judge_file(self.select_judge_files(project), file)

    def select_judge_files(self, project: str) -> list[JudgeFile]:
        """Return the files that the daemon runs for `project`, without shadows."""
        return select_judge_files(self.files, project)

    def build_judge_version(self, files: Sequence[JudgeFile], project: str) -> JudgeVersion:
        settings = self.settings
        # Only the embedded backend derives its model name, and creating it loads no weights.
        model = open_backend(settings).model if settings.is_local_judge else settings.judge_model
        judge_context = settings.get_project_config(project).judge_context
        return JudgeVersion(Judge.from_files(files, model, judge_context), settings)


def is_version_of(file: JudgeFile, other_file: JudgeFile) -> bool:
    """Return True if the two files have the same name or share a signal."""
    return file.name == other_file.name or not file.signals.keys().isdisjoint(other_file.signals)


def substitute_judge_file(call_files: Sequence[JudgeFile], new_file: JudgeFile) -> list[JudgeFile]:
    """Return `call_files` with `new_file` replacing its other versions, or else appended.

    It takes the index of the first, so that the call has the version hash it would in production.
    """
    replaced_indexes = [
        index for index, file in enumerate(call_files) if is_version_of(file, new_file)
    ]
    files = [file for file in call_files if not is_version_of(file, new_file)]
    files.insert(min(replaced_indexes, default=len(files)), new_file)
    return files
