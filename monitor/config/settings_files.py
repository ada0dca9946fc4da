"""Parsing of `monitor.toml` and `.env`, with line numbers for error messages."""

import io
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream
from msgspec import Struct

from monitor.config.yaml_loader import InvalidFileError
from monitor.text_files import TextFileError, read_text_file

CONFIG_PATH = Path("monitor.toml")
DOTENV_PATH = Path(".env")

_SETTING_LINE_PATTERN = re.compile(
    r"\s*(\w+\s+)?(MONITOR|LANGSMITH|LANGCHAIN|(AZURE_)?OPENAI)_", re.IGNORECASE
)
_LINE_SUFFIX_PATTERN = re.compile(r"-line-(\d+)")
_TOML_SYNTAX_HINT = (
    "write `key = value` once for each key, with only ASCII spaces, "
    "and with strings and durations in straight quotes"
)


class EnvironmentVariable(Struct, frozen=True):
    name: str
    value: str
    #: `.env:line: NAME`, or only the name for a variable of the process.
    location: str


class TomlFile(Struct, frozen=True):
    path: Path
    text: str
    values: dict[str, Any]

    def get_location(self, keys: Sequence[str]) -> str:
        """Return `file:line: dotted.key` for the key path `keys`."""
        return f"{self.path}:{_find_key_line(self.text, keys)}: {'.'.join(keys)}"


def load_toml_file(path: Path) -> TomlFile:
    """Parse `path`. A missing file is empty. Raises `InvalidFileError`."""
    text = _read_optional_file(path)
    try:
        return TomlFile(path, text, tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        # An error at the end of the text is reported on the last line, not after it.
        line = min(error.lineno, len(text.splitlines()))
        message = f"{path}:{line}: invalid TOML ({error.msg}); {_TOML_SYNTAX_HINT}"
    except RecursionError:
        # Raised by tomllib, which has no option for a nesting limit.
        message = f"{path}:1: a value is nested too deeply; simplify it"
    except ValueError:
        message = f"{path}:1: invalid TOML (an integer has too many digits); shorten it"
    raise InvalidFileError(message)


def read_dotenv_variables(path: Path) -> Iterator[EnvironmentVariable]:
    """Yield the variables in `path`, if it exists.

    Raises `InvalidFileError` for a malformed line that appears to set one of our settings.
    python-dotenv skips such a line, which would silently leave the default in effect.
    """
    for binding in parse_stream(io.StringIO(_read_optional_file(path))):
        text, start_line = binding.original
        # A binding's text includes the blank lines before it.
        line = start_line + text.removesuffix(text.lstrip()).count("\n")
        if binding.error and _SETTING_LINE_PATTERN.match(text):
            raise InvalidFileError(
                f"{path}:{line}: invalid syntax; write NAME=value, and close any quote"
            )
        if binding.key:
            location = f"{path}:{line}: {binding.key}"
            yield EnvironmentVariable(binding.key, binding.value or "", location)


def _read_optional_file(path: Path) -> str:
    if not path.is_file():
        return ""
    try:
        return read_text_file(path)
    except TextFileError as error:
        raise InvalidFileError(str(error)) from None


def _find_key_line(text: str, keys: Sequence[str]) -> int:
    """Return the line of the key path `keys`, or else of its nearest ancestor, or else 1.

    tomllib keeps no positions. So this appends `-line-N` to every occurrence of the last key,
    parses the text again, and reads N from the key that is at the path.
    """
    key_pattern = re.compile(rf"(?<![\w-]){re.escape(keys[-1])}(?=[\"']?\s*[=.\]])")
    annotated_text = "\n".join(
        key_pattern.sub(rf"\g<0>-line-{line_number}", line)
        for line_number, line in enumerate(text.split("\n"), 1)
    )
    try:
        entries: list[tuple[str, Any]] = [("", tomllib.loads(annotated_text))]
    except ValueError:
        entries = []
    for key in keys:
        tables = [value for _, value in entries if isinstance(value, dict)]
        entries = [
            (annotated_key, value)
            for table in tables
            for annotated_key, value in table.items()
            if _LINE_SUFFIX_PATTERN.sub("", annotated_key) == key
        ]
    line_numbers = [*_LINE_SUFFIX_PATTERN.findall(annotated_key) for annotated_key, _ in entries]
    if line_numbers:
        return min(map(int, line_numbers))
    return _find_key_line(text, keys[:-1]) if len(keys) > 1 else 1
