"""Building blocks for the pydantic models that validate judge files."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

NonEmptyText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class StrictModel(BaseModel):
    """An immutable model that rejects unknown keys. Field docstrings go into its JSON Schema."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


def build_validation_error(*key_path: str | int, message: str) -> ValidationError:
    """Build an error at `key_path` inside the validated value, so that its line can be reported."""
    return ValidationError.from_exception_data(
        "judge",
        [{"type": "value_error", "loc": key_path, "input": None, "ctx": {"error": message}}],
    )
