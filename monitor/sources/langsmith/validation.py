"""Validation of the LangSmith settings, with messages that say how to fix them."""

import re
from collections.abc import Sequence

import httpx2

from monitor.formatting import find_similar_names
from monitor.sources.base import PermanentSourceError
from monitor.sources.langsmith.errors import ENDPOINT_HINT

_MAX_PORT = 65_535
_MAX_LISTED_PROJECTS = 10


def validate_endpoint(endpoint: str) -> str:
    """Return `endpoint` without surrounding whitespace or a trailing slash.

    Raises `PermanentSourceError` unless it is an HTTP or HTTPS URL.
    """
    endpoint = endpoint.strip().rstrip("/")
    try:
        url = httpx2.URL(endpoint)
        if url.scheme in ("http", "https") and url.host and (url.port or 0) <= _MAX_PORT:
            return endpoint
    except httpx2.InvalidURL:
        pass
    raise PermanentSourceError(f"The LangSmith endpoint is not an http(s) URL. {ENDPOINT_HINT}")


def validate_header_value(setting_name: str, value: str) -> str:
    """Return `value` stripped. Raises `PermanentSourceError` unless it is visible ASCII."""
    value = value.strip()
    if not re.fullmatch(r"[!-~]+", value):
        raise PermanentSourceError(
            f"{setting_name} is empty, or contains whitespace, non-ASCII or non-printable "
            "characters. Copy it again from LangSmith's settings page."
        )
    return value


def build_unknown_project_error(
    name: str, existing_names: Sequence[str], setting_name: str
) -> PermanentSourceError:
    """Build the error for a project `name`, taken from `setting_name`, that does not exist."""
    if similar_names := find_similar_names(name, existing_names):
        hint = f"Did you mean {' or '.join(map(repr, similar_names))}?"
    elif existing_names:
        listed_names = sorted(existing_names)[:_MAX_LISTED_PROJECTS]
        hint = f"Its projects include {', '.join(map(repr, listed_names))}."
    else:
        hint = "It has no projects yet."
    return PermanentSourceError(
        f"This LangSmith workspace has no project named {name!r}. {hint} Correct "
        f"{setting_name}, or set LANGSMITH_WORKSPACE_ID if it is in another workspace."
    )
