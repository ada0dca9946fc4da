"""Lookup of a judge file by its `name`, as the daemon identifies it, or by its file stem."""

from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from monitor.config.settings import Settings
from monitor.config.yaml_loader import InvalidFileError, YamlDocument, load_document
from monitor.domain.judge import JudgeFile
from monitor.formatting import suggest_name
from monitor.judges.loader import (
    DEFAULT_JUDGES_DIRECTORY,
    EVAL_JUDGES_SUBDIRECTORY,
    format_duplicate_name_error,
    list_judge_paths,
)
from monitor.paths import PROMPTS_DIRECTORY


class JudgeLookup:
    """Resolves judge names, case-insensitively.

    The search order is `prompts/` in `suite_directory`, the judges directory, then the shipped
    judges. In each of them, `evals/` comes first. Within one directory, a judge's `name` takes
    precedence over a file stem.
    """

    def __init__(self, settings: Settings, suite_directory: Path | None = None) -> None:
        roots = [settings.judges_dir or DEFAULT_JUDGES_DIRECTORY, PROMPTS_DIRECTORY]
        if suite_directory is not None:
            roots.insert(0, suite_directory / DEFAULT_JUDGES_DIRECTORY)
        self._indexes = [
            _DirectoryIndex(directory, is_shipped=root == PROMPTS_DIRECTORY)
            for root in roots
            for directory in (root / EVAL_JUDGES_SUBDIRECTORY, root)
        ]
        self._files_by_name: dict[str, JudgeFile] = {}
        self._files_by_path: dict[Path, JudgeFile] = {}

    def load_judge_file(self, name: str, location: str) -> JudgeFile:
        """Return the judge called `name`. A judge's name and its stem return the same object.

        Raises InvalidFileError if the judge's file is invalid, or if `name` is unknown or
        ambiguous. `location` is the `file:line` that refers to `name`, for the error message.
        """
        name = name.lower()
        if name not in self._files_by_name:
            path = self._resolve_path(name, location)
            if path not in self._files_by_path:
                self._files_by_path[path] = load_document(path, JudgeFile).content
            self._files_by_name[name] = self._files_by_path[path]
        return self._files_by_name[name]

    def list_names(self) -> list[str]:
        """Return every name and file stem that `load_judge_file` accepts, sorted."""
        return sorted({name for index in self._indexes for name in index.list_names()})

    def _resolve_path(self, name: str, location: str) -> Path:
        for index in self._indexes:
            if path := index.find_path(name):
                return path
        known_names = self.list_names()
        suggestion = suggest_name(name, known_names)
        fix = f"did you mean `{suggestion}`?" if suggestion else f"use {', '.join(known_names)}"
        raise InvalidFileError(f"{location}: there is no judge `{name}`; {fix}")


class _JudgeHeader(BaseModel):
    """The `name` alone, so that an invalid judge is reported when used, and never skipped."""

    name: str


class _DirectoryIndex:
    """The judge files directly in one directory. They are read on first use."""

    def __init__(self, directory: Path, *, is_shipped: bool) -> None:
        self._directory = directory
        self._is_shipped = is_shipped

    def list_names(self) -> list[str]:
        return [*self._headers_by_name, *(path.stem.lower() for path in self._paths)]

    def find_path(self, name: str) -> Path | None:
        """Return the file whose `name` or stem is `name`. Raises InvalidFileError if ambiguous."""
        stem_path = next((path for path in self._paths if path.stem.lower() == name), None)
        headers = self._headers_by_name.get(name, [])
        if not headers or any(header.path == stem_path for header in headers):
            return stem_path
        if len(headers) > 1:
            first_location, location = (header.get_location("name") for header in headers[:2])
            raise InvalidFileError(format_duplicate_name_error(name, location, first_location))
        return headers[0].path

    @cached_property
    def _paths(self) -> list[Path]:
        try:
            return list_judge_paths(self._directory)
        except OSError:
            return []

    @cached_property
    def _headers_by_name(self) -> dict[str, list[YamlDocument[_JudgeHeader]]]:
        if self._is_shipped:
            return {}  # A shipped judge's name equals its stem, so there is no need to parse it.
        headers = defaultdict(list)
        for path in self._paths:
            # `prompts/` may also contain YAML files that are not judges.
            with suppress(InvalidFileError):
                header = load_document(path, _JudgeHeader)
                headers[header.content.name.lower()].append(header)
        return dict(headers)
