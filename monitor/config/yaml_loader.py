"""Loading of YAML files into pydantic models, with the line of each error."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct
from pydantic import BaseModel, ValidationError
lazy from ruamel.yaml.composer import MaxDepthExceededError
lazy from ruamel.yaml.error import MarkedYAMLError
lazy from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
lazy from ruamel.yaml.reader import ReaderError

from monitor.config.yaml_locations import LineError, locate_key_path, locate_validation_errors
from monitor.domain.errors import MonitorError
from monitor.text_files import TextFileError, read_text_file
lazy from monitor.config import yaml_dialect

MAX_YAML_BYTES = 2_000_000
#: Counted with aliases expanded, since a few lines of aliases can expand to billions of values.
MAX_YAML_VALUES = 200_000
MAX_YAML_DEPTH = 50

_SYNTAX_HINT = "indent with spaces, and quote text that contains `: ` or starts with punctuation"

#: `Struct` evaluates its annotations, so naming `Node` in one would import ruamel.yaml eagerly.
type _RootNode = Node


class InvalidFileError(MonitorError):
    """One or more errors in users' files. Each of `errors` reads `file:line: cause; fix`."""

    def __init__(self, *errors: str) -> None:
        super().__init__("\n".join(errors))
        self.errors = errors


class _YamlLimitError(Exception):
    """A document exceeds `MAX_YAML_DEPTH` or `MAX_YAML_VALUES`."""


class YamlDocument[Model: BaseModel](Struct, frozen=True):
    """A validated file with its node graph, so that checks across files can cite its lines."""

    path: Path
    content: Model
    root_node: _RootNode

    def get_location(self, *key_path: str | int) -> str:
        """Return `file:line` for `key_path`, or for its nearest ancestor in the file."""
        line, _ = locate_key_path(self.root_node, key_path)
        return f"{self.path}:{line}"


def load_yaml[Model: BaseModel](path: Path, model: type[Model]) -> Model:
    """Load the file at `path` as a `model`. Raises `InvalidFileError` with all of its errors."""
    return load_document(path, model).content


def load_document[Model: BaseModel](
    path: Path, model: type[Model], as_yaml: Callable[[str], str] = str
) -> YamlDocument[Model]:
    """Load the file at `path` as a `model`, keeping its line numbers.

    `as_yaml` converts another format, such as JSON Lines, and must preserve line numbers.
    Raises `InvalidFileError` with all of the file's errors.
    """
    return parse_document(path, as_yaml(_read_file(path)), model)


def parse_document[Model: BaseModel](
    path: Path, text: str, model: type[Model]
) -> YamlDocument[Model]:
    """Parse the YAML `text` as a `model`. `path` only names it in an `InvalidFileError`."""
    root, data, errors = _parse_text(path, text)
    try:
        content = model.model_validate(data)
    except ValidationError as validation_error:
        errors += locate_validation_errors(validation_error, root, model)
    if errors:
        raise InvalidFileError(
            *(f"{path}:{error.line}: {error.message}" for error in sorted(set(errors)))
        )
    return YamlDocument(path, content, root)


def compose_yaml(text: str) -> Node | None:
    """Parse `text` into ruamel.yaml nodes, whose marks are offsets for editing it in place.

    Returns None if `text` has no document. Raises `YAMLError` if it is invalid.
    """
    return yaml_dialect.compose_nodes(text, MAX_YAML_DEPTH)


def _read_file(path: Path) -> str:
    try:
        return read_text_file(path, max_bytes=MAX_YAML_BYTES)
    except TextFileError as error:
        raise InvalidFileError(f"{path}:{error.line or 1}: {error.reason}") from None


def _parse_text(path: Path, text: str) -> tuple[Node, Any, list[LineError]]:
    """Return the root node of `text`, its value, and an error for each duplicate key."""
    line = 1
    try:
        root = compose_yaml(text)
        if root is not None:
            duplicate_key_errors = _normalize_nodes(root)
            return root, yaml_dialect.construct_value(root), duplicate_key_errors
        message = "the file is empty; add content or delete it"
    except MaxDepthExceededError, _YamlLimitError:
        message = (
            f"the file has over {MAX_YAML_DEPTH} levels or {MAX_YAML_VALUES:,} values; simplify it"
        )
    except MarkedYAMLError as error:
        line = _get_syntax_error_line(error)
        cause = ", ".join(part for part in (error.context, error.problem) if part)
        message = f"invalid YAML ({cause}); {_SYNTAX_HINT}"
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        message = "the line contains a control character; remove it, and save the file as UTF-8"
    except ValueError, LookupError, OverflowError:
        message = "a value does not match its `!!` tag, or a number is too long; quote it"
    raise InvalidFileError(f"{path}:{line}: {message}")


def _get_syntax_error_line(error: MarkedYAMLError) -> int:
    # An unclosed quote or bracket is detected far below the line that opens it. The start of a
    # block collection, however, is not where its error is.
    is_in_block = not error.context or "block" in error.context
    mark = error.problem_mark if is_in_block else error.context_mark or error.problem_mark
    return int(mark.line) + 1 if mark else 1


def _normalize_nodes(root: Node) -> list[LineError]:
    """Tag keys and ambiguous scalars as strings, and return an error for each duplicate key.

    Raises `_YamlLimitError` if the document is too deep or too large with its aliases expanded.
    """
    errors = []
    pending_nodes = [(root, 0)]
    value_count = 0
    while pending_nodes:
        node, depth = pending_nodes.pop()
        value_count += 1
        if depth > MAX_YAML_DEPTH or value_count > MAX_YAML_VALUES:
            raise _YamlLimitError
        if isinstance(node, SequenceNode):
            pending_nodes += [(item, depth + 1) for item in node.value]
        elif isinstance(node, MappingNode):
            pending_nodes += [(value, depth + 1) for _, value in node.value]
            errors += _normalize_keys(node)
        elif yaml_dialect.is_ambiguous_scalar(node):
            node.tag = yaml_dialect.STRING_TAG
    return errors


def _normalize_keys(mapping: MappingNode) -> list[LineError]:
    errors = []
    lines_by_key: dict[str, int] = {}
    for key_node, _ in mapping.value:
        if not isinstance(key_node, ScalarNode) or key_node.tag == yaml_dialect.MERGE_TAG:
            continue
        if key_node.tag != yaml_dialect.STRING_TAG:
            key_node.tag = yaml_dialect.STRING_TAG
        key, line = key_node.value, key_node.start_mark.line + 1
        if key in lines_by_key:
            errors.append(LineError(line, f"`{key}` is also on line {lines_by_key[key]}; keep one"))
        lines_by_key[key] = line
    return errors
