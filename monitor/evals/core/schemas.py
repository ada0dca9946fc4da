"""JSON Schema validation. `jsonschema` is slow to import, so import this module lazily."""

from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable


def validate_schema(schema: dict[str, Any]) -> None:
    """Raise ValueError if `schema` is not a valid JSON Schema."""
    try:
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"invalid JSON Schema: {error.message}") from None


def find_schema_violation(schema: dict[str, Any], value: Any) -> str:
    """Describe the most relevant violation of `schema`. Return "" if `value` is valid."""
    # An empty registry prevents the validator from fetching a remote `$ref`.
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    try:
        violation = best_match(validator.iter_errors(value))
    except Unresolvable as error:
        return f"the reference {error.ref} cannot be resolved within the schema"
    except RecursionError:
        # A cyclic `$ref` recurses without limit, whatever the depth of `value`.
        return "the reply is nested too deeply, or the schema has a cyclic reference"
    return f"{violation.json_path}: {violation.message}" if violation else ""
