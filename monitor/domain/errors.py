"""Errors that a user can act on."""

lazy from pydantic import ValidationError


class MonitorError(Exception):
    """An error whose message names the cause and the fix. It is shown without a traceback."""


class NotFoundError(MonitorError):
    """The requested record is not in the database."""


class StoreError(MonitorError):
    """The database is temporarily unavailable. The transaction was rolled back."""


def list_validation_errors(error: ValidationError) -> list[tuple[tuple[str | int, ...], str]]:
    """Return the key path and message of each error, without the input, which may be a secret."""
    return [
        (details["loc"], details["msg"].removeprefix("Value error, "))
        for details in error.errors(include_input=False, include_url=False)
    ]
