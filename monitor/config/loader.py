"""Loading of settings, with the file and line, or the variable, of each error."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, override
lazy from importlib.resources.abc import Traversable

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, TomlConfigSettingsSource

from monitor.config.settings_files import (
    CONFIG_PATH,
    DOTENV_PATH,
    EnvironmentVariable,
    load_toml_file,
    read_dotenv_variables,
)
from monitor.config.yaml_loader import InvalidFileError
from monitor.config.yaml_locations import format_validation_error
from monitor.formatting import suggest_name

ENV_PREFIX = "MONITOR_"

#: Kubernetes and other programs set `MONITOR_` variables too, so only a near match is an error.
_VARIABLE_SIMILARITY_CUTOFF = 0.85
#: The variables that Kubernetes sets for each Service whose name starts with `monitor`.
_SERVICE_VARIABLE_PATTERN = re.compile(r"\w+_(SERVICE_(HOST|PORT\w*)|PORT_\d+_(TCP|UDP|SCTP)\w*)")
_SERVICE_ADDRESS_PREFIXES = ("tcp://", "udp://", "sctp://")


class TomlSettingsSource(TomlConfigSettingsSource):
    """`monitor.toml` as a settings source. It cannot set API keys or other tools' variables."""

    @override
    def _read_file(self, file_path: Path | Traversable) -> dict[str, Any]:
        return load_toml_file(Path(str(file_path))).values

    @override
    def __call__(self) -> dict[str, Any]:
        setting_names = _list_toml_settings(self.settings_cls)
        return {key: value for key, value in self.toml_data.items() if key in setting_names}


class SettingsLoader:
    """Validates the environment, and the `.env` and `monitor.toml` in `project_directory`.

    `config_path` replaces that `monitor.toml`. Raises `InvalidFileError` for invalid syntax.
    """

    def __init__(self, project_directory: Path = Path(), config_path: Path | None = None) -> None:
        self._toml_file = load_toml_file(config_path or project_directory / CONFIG_PATH)
        self._dotenv_path = project_directory / DOTENV_PATH
        variables = list(read_dotenv_variables(self._dotenv_path))
        variables += [EnvironmentVariable(name, value, name) for name, value in os.environ.items()]
        self._variables = {
            variable.name.upper(): variable for variable in variables if variable.value
        }

    def load_settings[Model: BaseSettings](self, model: type[Model]) -> Model:
        """Return the settings as a `model`.

        Raises `InvalidFileError` with every error. None quotes a value that may be a secret.
        """
        setting_names = _list_toml_settings(model)
        errors = [*self._find_unknown_keys(model), *self._find_misspelled_variables(setting_names)]
        paths: dict[str, Any] = {"_env_file": self._dotenv_path, "_toml_file": self._toml_file.path}
        try:
            settings = model(**paths)
        except ValidationError as validation_error:
            for error in validation_error.errors(include_url=False):
                location = self.get_location(*error["loc"])
                errors.append(f"{location}: {_format_setting_error(error, setting_names)}")
        if errors:
            raise InvalidFileError(*errors)
        return settings

    def describe_ignored_variables(self, model: type[BaseSettings]) -> list[str]:
        """Return a warning, with the nearest name, for each `MONITOR_` variable that is no setting.

        `load_settings` rejects only a near match, because other programs may use the prefix too.
        """
        setting_names = _list_toml_settings(model)
        return [
            f"{variable.location} is not a setting, and is ignored; the nearest name is "
            f"{ENV_PREFIX}{_find_nearest_setting(name, setting_names).upper()}"
            for name, variable in self._iter_unknown_variables(setting_names)
        ]

    def get_raw_value(self, name: str) -> object:
        """Return the unvalidated value of the setting `name`, or None if it is not set."""
        variable = self._variables.get(f"{ENV_PREFIX}{name.upper()}")
        return variable.value if variable else self._toml_file.values.get(name)

    def get_location(self, *key_path: str | int) -> str:
        """Return the variable that sets `key_path`, or else its file, line and key."""
        keys = [key for key in key_path if isinstance(key, str)]
        variable_names = [
            ENV_PREFIX + "__".join(keys[:key_count]).upper()
            for key_count in range(len(keys), 0, -1)
        ]
        # For a setting with an alias, such as OPENAI_API_KEY, the first key is the variable's name.
        for name in (*variable_names, keys[0]):
            if name in self._variables:
                return self._variables[name].location
        return self._toml_file.get_location(keys)

    def _find_unknown_keys(self, model: type[BaseSettings]) -> Iterator[str]:
        setting_names = _list_toml_settings(model)
        for key in self._toml_file.values:
            if key in setting_names:
                continue
            if key.lower() in model.model_fields and key.lower() not in setting_names:
                fix = f"set {key.upper()} in the environment or in {DOTENV_PATH}"
            else:
                fix = _suggest_key_fix(key, setting_names)
            yield f"{self._toml_file.get_location([key])} is not a setting; {fix}"

    def _find_misspelled_variables(self, setting_names: Sequence[str]) -> Iterator[str]:
        for name, variable in self._iter_unknown_variables(setting_names):
            if suggestion := suggest_name(name, setting_names, cutoff=_VARIABLE_SIMILARITY_CUTOFF):
                fix = f"did you mean {ENV_PREFIX}{suggestion.upper()}?"
                yield f"{variable.location} is not a setting; {fix}"

    def _iter_unknown_variables(
        self, setting_names: Sequence[str]
    ) -> Iterator[tuple[str, EnvironmentVariable]]:
        """Yield each `MONITOR_` variable that sets nothing, with its name as a setting."""
        for variable_name, variable in self._variables.items():
            name = variable_name.removeprefix(ENV_PREFIX).partition("__")[0].lower()
            if (
                variable_name.startswith(ENV_PREFIX)
                and name not in setting_names
                and not _SERVICE_VARIABLE_PATTERN.fullmatch(variable_name)
                and not variable.value.startswith(_SERVICE_ADDRESS_PREFIXES)
            ):
                yield name, variable


def _list_toml_settings(model: type[BaseSettings]) -> list[str]:
    """Return the settings that `monitor.toml` and `MONITOR_` variables can set."""
    return [name for name, field in model.model_fields.items() if not field.validation_alias]


def _find_nearest_setting(name: str, setting_names: Sequence[str]) -> str:
    """Return the most similar of the settings that have the most words in common with `name`."""
    words = set(name.split("_"))
    counts = {setting: len(words & set(setting.split("_"))) for setting in setting_names}
    candidates = [setting for setting, count in counts.items() if count == max(counts.values())]
    return suggest_name(name, candidates, cutoff=0) or candidates[0]


def _format_setting_error(error: ErrorDetails, setting_names: Sequence[str]) -> str:
    if error["type"] == "extra_forbidden":
        # Only a project's table forbids extra keys.
        key = str(error["loc"][-1])
        if key in setting_names:
            return "this setting applies to all projects; move it above the first [table]"
        return f"not a project setting; {_suggest_key_fix(key, setting_names)}"
    if error["loc"] == ("project",):
        return "expected a table for each project; did you mean MONITOR_PROJECTS?"
    return format_validation_error(error)


def _suggest_key_fix(key: str, setting_names: Sequence[str]) -> str:
    suggestion = suggest_name(key, setting_names)
    return f"did you mean {suggestion}?" if suggestion else "remove it"
