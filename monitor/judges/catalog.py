"""Each project's current judge, and the backend that runs it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from monitor.config.settings import Settings
from monitor.domain.judge import Judge, JudgeFile
from monitor.domain.signals import Signal
from monitor.domain.verdict import Usage
from monitor.judges.backends.base import Backend, Embedder
from monitor.judges.core.selection import select_judge_files, select_shadow_judge_files
from monitor.judges.loader import (
    DEFAULT_JUDGES_DIRECTORY,
    load_judge_files,
    read_directory_snapshot,
)
from monitor.stats.metrics import validate_floors
lazy from monitor.judges.backends.local.backend import LocalBackend
lazy from monitor.judges.backends.openai.backend import OpenAIBackend
lazy from monitor.judges.backends.openai.connection import ProviderConnection
lazy from monitor.judges.backends.openai.embeddings import OpenAIEmbedder

#: The length of a dozen messages and one or two tool calls.
_TYPICAL_TRANSCRIPT_CHARACTERS = 3000


def get_judges_directory(settings: Settings) -> Path | None:
    """Return `judges_dir` if it is set, else the default directory if it exists, else None."""
    if settings.judges_dir:
        return settings.judges_dir
    return DEFAULT_JUDGES_DIRECTORY if DEFAULT_JUDGES_DIRECTORY.is_dir() else None


def open_backend(settings: Settings, model: str | None = None) -> Backend:
    """Create the backend for `model`, or `settings.judge_model`. The caller must `aclose` it.

    Both backends are slow to import, so only the selected one is imported.
    """
    if model:
        settings = settings.model_copy(update={"judge_model": model})
    if settings.is_local_judge:
        model_name = settings.judge_model.partition(":")[2]
        return LocalBackend(model_name) if model_name else LocalBackend()
    return OpenAIBackend(
        settings.judge_model,
        **_get_connection_options(settings),
        concurrency=settings.judge_concurrency,
        reasoning_effort=settings.judge_reasoning_effort,
        timeout=settings.judge_timeout,
        service_tier=settings.judge_service_tier,
        flex_timeout=settings.judge_flex_timeout,
    )


def open_embedder(settings: Settings, model: str, dimensions: int | None = None) -> Embedder:
    """Create an embedder for `model` at the judge's provider. The caller must `aclose` it."""
    connection = ProviderConnection(
        model, **_get_connection_options(settings), max_connections=settings.judge_concurrency
    )
    return OpenAIEmbedder(connection, settings.judge_timeout, dimensions)


def _get_connection_options(settings: Settings) -> dict[str, Any]:
    azure_api_key = settings.azure_openai_api_key if settings.azure_openai_endpoint else None
    api_key = azure_api_key or settings.openai_api_key
    return {
        "api_key": api_key.get_secret_value() if api_key else None,
        "base_url": settings.openai_base_url,
        "azure_endpoint": settings.azure_openai_endpoint,
        "azure_api_version": settings.openai_api_version,
    }


class ProjectJudges(Struct, frozen=True):
    """The judges that the daemon runs for one project."""

    judge: Judge
    shadow: Judge | None
    #: The fraction of judged live sessions that `shadow` also judges.
    shadow_sample_rate: float


class JudgeCatalog:
    """The loaded judge files, combined into one judge for each project."""

    def __init__(self, settings: Settings, backend: Backend | None) -> None:
        self._settings = settings
        self._directory = get_judges_directory(settings)
        self._snapshot = read_directory_snapshot(self._directory)
        self._files = load_judge_files(self._directory)
        self._judges_by_project: dict[str, ProjectJudges] = {}
        #: None if no project samples any session, so that no model is required.
        self.backend = backend

    def get_project_judges(self, project: str) -> ProjectJudges:
        """Return the active judge and the shadow judge of `project`."""
        # A reload in another thread replaces the dict, and must not receive a stale entry.
        judges_by_project = self._judges_by_project
        if project not in judges_by_project:
            judges_by_project[project] = self._build_project_judges(self._files, project)
        return judges_by_project[project]

    def get_judge(self, project: str) -> Judge:
        return self.get_project_judges(project).judge

    def get_signals(self, project: str) -> dict[str, Signal]:
        return self.get_judge(project).signals

    def estimate_typical_usage(self) -> Usage:
        """Estimate the usage of one call on a transcript of typical length."""
        if self.backend is None:
            return Usage()
        return self.backend.estimate_usage(self.get_judge(""), _TYPICAL_TRANSCRIPT_CHARACTERS)

    def validate_project_floors(self, project: str, judge: Judge) -> None:
        """Raise MonitorError if a floor of `project` is invalid for `judge`."""
        floors = self._settings.get_project_config(project).floors
        validate_floors(floors, judge.signals, is_local_judge=self._settings.is_local_judge)

    def reload_changed_files(self, on_reload: Callable[[str, Judge], object]) -> bool:
        """Reload the judge files if they changed, and return whether they did.

        Calls `on_reload(project, judge)` for each monitored project before the new judges take
        effect. If the files are invalid or `on_reload` raises, the error propagates, the previous
        judges stay in effect, and the next call tries again.
        """
        # A deleted directory is an error. It does not restore the shipped judge.
        directory = self._directory or get_judges_directory(self._settings)
        snapshot = read_directory_snapshot(directory)
        if snapshot == self._snapshot:
            return False
        files = load_judge_files(directory)
        judges_by_project = {
            project: self._build_project_judges(files, project)
            for project in self._settings.monitored_projects
        }
        for project, judges in judges_by_project.items():
            self.validate_project_floors(project, judges.judge)
        for project, judges in judges_by_project.items():
            on_reload(project, judges.judge)
        self._directory = directory
        self._snapshot = snapshot
        self._files = files
        self._judges_by_project = judges_by_project
        return True

    def _build_project_judges(self, files: Sequence[JudgeFile], project: str) -> ProjectJudges:
        model = self.backend.model if self.backend else ""
        judge_context = self._settings.get_project_config(project).judge_context
        judge = Judge.from_files(select_judge_files(files, project), model, judge_context)
        shadow_files, shadow_sample_rate = select_shadow_judge_files(files, project)
        shadow = Judge.from_files(shadow_files, model, judge_context)
        has_shadow = bool(shadow_files) and shadow.version != judge.version
        return ProjectJudges(judge, shadow if has_shadow else None, shadow_sample_rate)
