"""Settings for API calls, which do not depend on the working directory."""

import os
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from monitor.api.errors import InvalidArgumentError
from monitor.api.logs import redirect_logs
from monitor.config.settings import LOCAL_MODEL_PREFIX, Settings
from monitor.config.settings import load_settings as load_file_settings
from monitor.config.settings_files import CONFIG_PATH, DOTENV_PATH
from monitor.domain.errors import list_validation_errors
from monitor.formatting import suggest_name
from monitor.judges.loader import DEFAULT_JUDGES_DIRECTORY
from monitor.paths import PROMPTS_DIRECTORY
lazy from monitor.storage.engine import parse_database_url


def load_settings(project_directory: str | os.PathLike[str] = ".", **overrides: Any) -> Settings:
    """Load the settings that the `monitor` command would use in `project_directory`.

    `overrides` take precedence over the environment, `.env` and `monitor.toml`. Their names are
    those of docs/reference/settings.md, or a variable's in lower case, such as `openai_api_key`.
    Relative paths are resolved against `project_directory`.

    Raises InvalidArgumentError for an invalid argument, and InvalidFileError for an invalid file
    or environment variable.
    """
    directory = Path(project_directory).expanduser().absolute()
    if not directory.is_dir():
        raise InvalidArgumentError(f"project_directory: {directory} is not a directory.")
    with redirect_logs():
        settings = load_file_settings(directory)
        if overrides:
            settings = _load_with_overrides(directory, overrides)
    return _resolve_paths(settings, directory)


def resolve_settings(settings: Settings | None) -> Settings:
    """Return `settings`, or for None those of the working directory."""
    if settings is None:
        return load_settings()
    if not isinstance(settings, Settings):
        raise InvalidArgumentError(
            f"settings: expected the result of load_settings, got {type(settings).__name__}."
        )
    return settings


def _load_with_overrides(directory: Path, overrides: dict[str, Any]) -> Settings:
    paths: dict[str, Any] = {
        "_env_file": directory / DOTENV_PATH,
        "_toml_file": directory / CONFIG_PATH,
    }
    for name in overrides:
        if name not in Settings.model_fields:
            suggestion = suggest_name(name, Settings.model_fields)
            fix = f"Did you mean {suggestion}?" if suggestion else "See docs/reference/settings.md."
            raise InvalidArgumentError(f"{name} is not a setting. {fix}")
    try:
        return Settings(**paths, **overrides)
    except ValidationError as error:
        messages = [
            f"{'.'.join(map(str, key_path)).lower()}: {message}"
            for key_path, message in list_validation_errors(error)
        ]
        raise InvalidArgumentError("\n".join(messages)) from None


def _resolve_paths(settings: Settings, directory: Path) -> Settings:
    judges_directory = directory / (settings.judges_dir or DEFAULT_JUDGES_DIRECTORY)
    if not settings.judges_dir and not judges_directory.is_dir():
        # None would select the `prompts/` of the working directory, which may be another project's.
        judges_directory = PROMPTS_DIRECTORY
    updates: dict[str, Any] = {"judges_dir": judges_directory}

    if settings.database_url.strip().lower().startswith("sqlite"):
        url = parse_database_url(settings.database_url)
        url = url.set(database=str(directory / str(url.database)))
        updates["database_url"] = url.render_as_string(hide_password=False)

    model_name = settings.judge_model.partition(":")[2]
    is_other_directory = directory != Path.cwd()
    if settings.is_local_judge and model_name and is_other_directory:
        model_path = directory / model_name
        if model_path.exists():
            updates["judge_model"] = f"{LOCAL_MODEL_PREFIX}:{model_path}"
    return settings.model_copy(update=updates)
