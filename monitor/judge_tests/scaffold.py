"""Creation of the starter files that `monitor init` adds to a repository."""

import json
import os
import re
import secrets
from collections.abc import Iterator
from pathlib import Path

from monitor import git
from monitor.config.loader import SettingsLoader
from monitor.config.settings_files import CONFIG_PATH
from monitor.domain.errors import MonitorError
from monitor.domain.judge import JudgeFile
from monitor.judge_tests.verdict_cache import CACHE_DIRECTORY
from monitor.judges.loader import (
    DEFAULT_JUDGES_DIRECTORY,
    load_judge_files,
    read_directory_snapshot,
)

SCHEMA_FILE_NAME = "judge.schema.json"
WORKFLOW_PATH = Path(".github/workflows/judges.yml")

_CANDIDATE_DIRECTORIES = (DEFAULT_JUDGES_DIRECTORY, Path("judges"), Path("monitor-judges"))
_TEMPLATES_DIRECTORY = Path(__file__).parent / "templates"
_MAX_DEPLOY_ID_PREFIX_LENGTH = 24


def render_judge_schema() -> str:
    """Return the JSON Schema of judge files, as JSON text."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | JudgeFile.model_json_schema(), indent=2) + "\n"


def scaffold_repository() -> Iterator[str]:
    """Write the starter files that do not exist, and yield messages for the user."""
    settings_loader = SettingsLoader()
    had_config = CONFIG_PATH.exists()
    configured_directory = settings_loader.get_raw_value("judges_dir")
    judges_directory = (
        Path(str(configured_directory)) if configured_directory else _choose_judges_directory()
    )
    deploy_id = _generate_deploy_id()

    for path, text in _render_starter_files(judges_directory, deploy_id).items():
        was_created = _create_file(path, text)
        yield f"Wrote {path}" if was_created else f"Kept  {path}, which already exists"
    if had_config and not settings_loader.get_raw_value("deploy_id"):
        yield f'Add this at the top of {CONFIG_PATH}: deploy_id = "{deploy_id}"'
    if not configured_directory and judges_directory != DEFAULT_JUDGES_DIRECTORY:
        yield (
            f"{DEFAULT_JUDGES_DIRECTORY} contains files that are not valid judges, "
            f"so the judges directory is {judges_directory}."
        )
        if had_config:
            yield f'Add this at the top of {CONFIG_PATH}: judges_dir = "{judges_directory}"'
    yield "\nNext: `monitor judges check`, then with OPENAI_API_KEY set, `monitor judges test`."
    yield f"The top of {WORKFLOW_PATH.name} lists the variables and secrets to set on GitHub."


def _render_starter_files(judges_directory: Path, deploy_id: str) -> dict[Path, str]:
    files = {
        CONFIG_PATH: _render_template(
            "monitor.toml", DEPLOY_ID=deploy_id, JUDGES_DIRECTORY=judges_directory.as_posix()
        )
    }
    # If the repository has judges, an example judge would only add cost.
    if not _has_judge_files(judges_directory):
        files[judges_directory / "tests" / "effort.jsonl"] = _render_template("effort.jsonl")
        files[judges_directory / "effort.yaml"] = _render_template("effort.yaml")
    files[judges_directory / SCHEMA_FILE_NAME] = render_judge_schema()
    # GitHub reads workflows only at the repository root.
    repository_root = git.find_repository_root() or Path.cwd()
    workflow_path = Path(os.path.relpath(repository_root / WORKFLOW_PATH))
    files[workflow_path] = _render_workflow(repository_root)
    return files


def _choose_judges_directory() -> Path:
    """Return the first candidate that is absent or contains only valid judges, or else the last.

    An agent's repository may use the default directory for the agent's prompts.
    """
    for directory in _CANDIDATE_DIRECTORIES:
        try:
            if directory.exists():
                load_judge_files(directory)
        except MonitorError:
            continue
        return directory
    return _CANDIDATE_DIRECTORIES[-1]


def _has_judge_files(directory: Path) -> bool:
    return directory.is_dir() and bool(read_directory_snapshot(directory))


def _generate_deploy_id() -> str:
    words = re.findall("[a-z0-9]+", Path.cwd().name.lower()[:_MAX_DEPLOY_ID_PREFIX_LENGTH])
    return "-".join([*words, secrets.token_hex(4)])


def _render_workflow(repository_root: Path) -> str:
    working_directory = Path(os.path.relpath(Path.cwd(), repository_root))
    return _render_template(
        WORKFLOW_PATH.name,
        WORKING_DIRECTORY=json.dumps(working_directory.as_posix()),
        CACHE_DIRECTORY=json.dumps((working_directory / CACHE_DIRECTORY).as_posix()),
    )


def _render_template(template_name: str, **values: str) -> str:
    """Return the template with each `%NAME%` replaced by its entry in `values`."""
    text = (_TEMPLATES_DIRECTORY / template_name).read_text(encoding="utf-8")
    return re.sub("%([A-Z_]+)%", lambda match: values[match[1]], text)


def _create_file(path: Path, text: str) -> bool:
    """Write `text` to `path` and return True, or return False if `path` exists."""
    if os.path.lexists(path):
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise MonitorError(
            f"Cannot write {path}: {error.strerror}. Check the path and its permissions, "
            "then run `monitor init` again."
        ) from None
    return True
