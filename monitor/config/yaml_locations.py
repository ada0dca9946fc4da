"""Mapping of key paths and pydantic validation errors to the lines of a YAML file."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
lazy from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from monitor.formatting import suggest_name

type KeyPath = Sequence[str | int]


class LineError(Struct, frozen=True, order=True):
    """An error message, and the 1-based line that it refers to."""

    line: int
    message: str


def locate_key_path(root: Node, key_path: KeyPath) -> tuple[int, list[str]]:
    """Return the 1-based line of `key_path`, and the keys of it that exist in the file.

    Other keys, such as those that pydantic adds for the members of a union, are skipped.
    """
    node = root
    line_index = root.start_mark.line
    existing_keys = []
    for key in key_path:
        if isinstance(node, MappingNode):
            entries = [entry for entry in node.value if entry[0].value == str(key)]
            if not entries:
                continue
            key_node, node = entries[-1]
            line_index = key_node.start_mark.line
        elif isinstance(node, SequenceNode) and key in range(len(node.value)):
            node = node.value[key]
            line_index = node.start_mark.line
        else:
            continue
        existing_keys.append(str(key))
    return line_index + 1, existing_keys


def locate_validation_errors(
    validation_error: ValidationError, root: Node, model: type[BaseModel]
) -> Iterator[LineError]:
    """Yield a message and a line for each error from validating the file `root` as `model`."""
    schema = model.model_json_schema()
    # Unknown keys come first, so that a misspelled key is not also reported as missing.
    errors = sorted(
        validation_error.errors(include_url=False),
        key=lambda error: error["type"] != "extra_forbidden",
    )
    misspelled_paths = set()
    for error in errors:
        key_path = error["loc"]
        if error["type"] == "missing" and key_path in misspelled_paths:
            continue
        if error["type"] == "extra_forbidden":
            allowed_keys = _list_allowed_keys(schema, schema, key_path[:-1])
            suggestion = suggest_name(str(key_path[-1]).lower(), allowed_keys)
            if suggestion:
                misspelled_paths.add((*key_path[:-1], suggestion))
                message = f"unknown key; did you mean `{suggestion}`?"
            else:
                message = f"unknown key; use {', '.join(allowed_keys)}"
        else:
            message = format_validation_error(error)
        if error["type"] == "union_tag_invalid":
            key_path = (*key_path, _get_discriminator(error))
        line, existing_keys = locate_key_path(root, key_path)
        if existing_keys:
            message = f"{'.'.join(existing_keys)}: {message}"
        yield LineError(line, message)


def format_validation_error(error: ErrorDetails) -> str:
    """Describe a pydantic error without quoting the input, which may be a secret."""
    context = error.get("ctx", {})
    actual_type = "null" if error["input"] is None else type(error["input"]).__name__
    match error["type"]:
        case "missing":
            return f"`{error['loc'][-1]}` is missing; add it"
        case "union_tag_not_found":
            return f"`{_get_discriminator(error)}` is missing; add it"
        case "union_tag_invalid":
            return f"unknown value; use one of {context['expected_tags'].replace("'", '')}"
        case "literal_error" | "enum":
            return f"invalid value; expected {context['expected']}"
        case "value_error":
            return str(context["error"])
        case "string_type":
            return f"expected a string, got {actual_type}; write the text in quotes"
        case "string_too_short":
            return "the string is empty; add text"
        case "too_short":
            return f"too few entries; expected at least {context['min_length']}"
        case "list_type" | "tuple_type":
            return f"expected a list, got {actual_type}; write it as [a, b]"
        case "dict_type" | "model_type" | "model_attributes_type":
            return f"expected a mapping, got {actual_type}; write `key: value` entries"
        case _:
            return error["msg"]


def _get_discriminator(error: ErrorDetails) -> str:
    return str(error["ctx"]["discriminator"]).strip("'")


def _list_allowed_keys(root_schema: dict[str, Any], schema: Any, key_path: KeyPath) -> list[str]:
    """Return the keys that the JSON Schema `schema` allows at the pydantic location `key_path`."""
    if not isinstance(schema, dict):
        return []
    if "$ref" in schema:
        definition_name = schema["$ref"].rpartition("/")[2]
        return _list_allowed_keys(root_schema, root_schema["$defs"][definition_name], key_path)
    if members := schema.get("anyOf"):
        return [*_list_allowed_keys(root_schema, member, key_path) for member in members]
    if not key_path:
        return list(schema.get("properties", ()))
    child_schema: object
    if "discriminator" in schema:
        child_schema = {"$ref": schema["discriminator"]["mapping"][key_path[0]]}
    else:
        child_schema = schema.get("properties", {}).get(key_path[0])
    child_schema = child_schema or schema.get("additionalProperties") or schema.get("items")
    return _list_allowed_keys(root_schema, child_schema, key_path[1:])
