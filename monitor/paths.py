"""Data directories, which are at the root of a checkout, and inside the package in a wheel."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parent
_DATA_ROOT = (
    _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "prompts").is_dir() else _PACKAGE_DIRECTORY.parent
)

PROMPTS_DIRECTORY = _DATA_ROOT / "prompts"
MIGRATIONS_DIRECTORY = _DATA_ROOT / "migrations"
