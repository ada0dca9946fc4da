"""Appending of a case to a YAML suite.

The case is inserted as text. Loading and dumping the file, even in ruamel.yaml's round-trip mode,
would normalize its indentation and line endings.
"""

import re
import shutil
import textwrap
from pathlib import Path
from typing import Any

from monitor.config.yaml_loader import InvalidFileError, YamlDocument, compose_yaml, load_document
from monitor.domain.errors import MonitorError
from monitor.evals.core.suite import CaseFile, EvalSuite
from monitor.evals.suite_files import CASE_INDENT, load_cases, load_suite, serialize_case_yaml

_YAML_SUFFIXES = (".yaml", ".yml")


def append_case(path: Path, case: dict[str, Any]) -> None:
    """Append `case` to the suite at `path`, preserving its comments, layout and line endings.

    Raise MonitorError, and leave the file unchanged, if the suite already has a case with that id
    or its `cases` is not a YAML block list.
    """
    document = load_suite(path)
    included_paths = (path.parent / name for name in document.content.include)
    case_documents: list[YamlDocument[EvalSuite] | YamlDocument[CaseFile]] = [document]
    case_documents += map(load_cases, filter(Path.is_file, included_paths))
    for case_document in case_documents:
        for index, existing_case in enumerate(case_document.content.cases):
            if existing_case.id == case["id"]:
                location = case_document.get_location("cases", index)
                raise MonitorError(f"This session is already a case, at {location}.")
    if path.suffix.lower() not in _YAML_SUFFIXES:
        raise _build_unsupported_format_error(path)

    resolved_path = path.resolve()
    temporary_path = resolved_path.with_name(f".{resolved_path.name}.new")
    try:
        # Bytes, because text mode would translate the line endings.
        text = resolved_path.read_bytes().decode()
        temporary_path.write_bytes(_insert_list_item(text, serialize_case_yaml(case)).encode())
        shutil.copymode(resolved_path, temporary_path)
        if not _is_suite_with_extra_case(temporary_path, document.content):
            raise _build_unsupported_format_error(path)
        temporary_path.replace(resolved_path)
    except OSError as error:
        raise MonitorError(
            f"Cannot write {path}: {error.strerror}. Check the file permissions."
        ) from None
    finally:
        temporary_path.unlink(missing_ok=True)


def _build_unsupported_format_error(path: Path) -> MonitorError:
    return MonitorError(
        f"Cannot add a case to {path}: --to requires a YAML suite that lists `cases` with dashes. "
        "Omit --to, and paste the case into the file."
    )


def _is_suite_with_extra_case(path: Path, original_suite: EvalSuite) -> bool:
    """Return whether `path` is valid, and differs from `original_suite` only by its last case."""
    try:
        suite = load_document(path, EvalSuite).content
    except InvalidFileError:
        return False
    return suite.model_copy(update={"cases": suite.cases[:-1]}) == original_suite


def _insert_list_item(text: str, item: str) -> str:
    """Insert the YAML list item `item` at the end of the top-level `cases` list in `text`."""
    newline = "\r\n" if "\r\n" in text else "\n"
    if not text.endswith("\n"):
        text += newline
    root = compose_yaml(text)
    entries = root.value if root else []
    keys = [key_node.value for key_node, _ in entries]
    if "cases" not in keys:
        section = f"cases:\n{textwrap.indent(item, CASE_INDENT)}"
        return text + section.replace("\n", newline)

    cases_index = keys.index("cases")
    key_node, list_node = entries[cases_index]
    section_end = len(text)
    if cases_index + 1 < len(entries):
        next_key_node, _ = entries[cases_index + 1]
        section_end = next_key_node.start_mark.index
    head, tail = text[:section_end], text[section_end:]
    first_dash = re.search(r"^( *)-", head[key_node.end_mark.index :], re.MULTILINE)
    indent = first_dash[1] if first_dash else CASE_INDENT

    if not list_node.value:  # Remove an empty `[]`.
        head = head[: list_node.start_mark.index].rstrip(" ") + head[list_node.end_mark.index :]
    # Blank lines and unindented comments before the next key belong to that key.
    head_lines = head.splitlines(keepends=True)
    while not head_lines[-1].strip() or head_lines[-1].startswith(("#", "...")):
        tail = head_lines.pop() + tail
    return "".join(head_lines) + textwrap.indent(item, indent).replace("\n", newline) + tail
