"""Loading of suites and case files from YAML, JSON or JSON Lines, and serialization of cases."""

import json
import re
import textwrap
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from monitor.config.yaml_loader import InvalidFileError, YamlDocument, load_document
from monitor.domain.json import is_json_too_deep
from monitor.evals.core.suite import CaseFile, EvalSuite
lazy from monitor.config.yaml_dialect import dump_yaml

#: The indentation of the items of `cases` in the documented suites.
CASE_INDENT = "  "
_JSON_STRING_OR_EXPONENT = re.compile(r'"(?:[^"\\]|\\.)*+"|-?(?<![\d.])[\d.]++[eE][-+]?\d+')


def load_suite(path: Path) -> YamlDocument[EvalSuite]:
    """Load the suite at `path`. Raise InvalidFileError if it is invalid."""
    return load_document(path, EvalSuite, _get_yaml_converter(path))


def load_cases(path: Path) -> YamlDocument[CaseFile]:
    """Load the case file at `path`. Raise InvalidFileError if it is invalid."""
    return load_document(path, CaseFile, _get_yaml_converter(path))


def serialize_case_yaml(case: dict[str, Any]) -> str:
    """Serialize `case` as an item of a YAML list."""
    return dump_yaml([case])


def serialize_draft(cases: Iterable[dict[str, Any]]) -> str:
    """Serialize `cases` as a case file that can also be pasted at the end of a suite's `cases`."""
    return textwrap.indent("".join(map(serialize_case_yaml, cases)), CASE_INDENT)


def _get_yaml_converter(path: Path) -> Callable[[str], str]:
    """Return a function that converts the text of `path` to YAML, preserving line numbers.

    JSON is loaded as YAML so that validation errors can cite a line.
    """
    match path.suffix.lower():
        case ".json":
            return partial(_convert_json, path)
        case ".jsonl" | ".ndjson":
            return partial(_convert_json_lines, path)
        case _:
            return str


def _convert_json_lines(path: Path, text: str) -> str:
    return "\n".join(
        f"- {_convert_json(path, line, line_number)}" if line.strip() else ""
        for line_number, line in enumerate(text.split("\n"), 1)
    )


def _convert_json(path: Path, text: str, first_line_number: int = 1) -> str:
    # Text that exceeds a limit is returned unchanged, because the YAML loader reports its limits.
    if is_json_too_deep(text.encode()):
        return text
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        location = f"{path}:{first_line_number + error.lineno - 1}"
        raise InvalidFileError(f"{location}: invalid JSON ({error.msg}); correct it") from None
    except ValueError:  # An integer has too many digits.
        return text
    return _JSON_STRING_OR_EXPONENT.sub(_convert_json_token, text).replace("\t", " ")


def _convert_json_token(match: re.Match[str]) -> str:
    """Rewrite a JSON string or number so that YAML parses it to the same value.

    YAML would read 1e-05 as a string, an escaped emoji as two surrogates, and U+0085 as a space.
    """
    token = match[0]
    if not token.startswith('"'):
        return f"!!float {token}"
    escaped_text = json.loads(token).encode("unicode_escape").decode().replace('"', r"\"")
    return f'"{escaped_text}"'
