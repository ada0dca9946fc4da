"""The records of a file, and their positions in it."""

from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

type PositionUnit = Literal["line", "item"]


class Record(Struct, frozen=True):
    """A decoded line, array item or CSV row."""

    #: A line number or an array index, from 1.
    position: int
    position_unit: PositionUnit
    value: Any
    #: The reason that the record is malformed, or empty. `value` may then be partial or None.
    error_message: str = ""


class InvalidRecord(Struct, frozen=True):
    """A line or array item that could not be parsed."""

    path: Path
    position: int
    error_message: str
    position_unit: PositionUnit = "line"

    @property
    def location(self) -> str:
        """The path and position, in the form that editors and terminals link."""
        return format_location(self.path, self.position, self.position_unit)

    def __str__(self) -> str:
        return f"{self.path}, {self.position_unit} {self.position}: {self.error_message}"


def format_location(path: Path, position: int, unit: PositionUnit) -> str:
    """Return a location in the form that editors and terminals link."""
    return f"{path}:{position}" if unit == "line" else f"{path}, {unit} {position}"
