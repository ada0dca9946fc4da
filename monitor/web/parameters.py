"""Validation of query parameter names, and the period that links carry from page to page."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl, urlencode

from fastapi import Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute

from monitor.domain.errors import MonitorError

#: `urls.parse_session_filter` validates their parameters, which depend on the project's signals.
SEARCH_PATHS = ("/sessions", "/api/sessions")
PERIOD_PARAMETERS = ("since", "until")
NAVIGATION_COOKIE_NAME = "monitor_navigation"
_SINGLE_VALUE_PARAMETERS = ("project", *PERIOD_PARAMETERS, "page")
_SEGMENT_HINT = " /breakdown gives the rates of each segment, and /sessions filters by one."
#: Browsers treat a leading `//` or `/\` of the path as the start of another host.
_LOCAL_URL_PATTERN = re.compile(r"/(?![/\\])[!-~]*")
_REFERRER_PATTERN = re.compile(rf"https?://(?P<host>[^/]+)(?P<url>{_LOCAL_URL_PATTERN.pattern})")


def list_query_parameters(route: APIRoute) -> list[str]:
    """Return the names of the query parameters that `route` and its dependencies declare."""

    def list_names(dependant: Dependant) -> list[str]:
        names = [parameter.alias for parameter in dependant.query_params]
        return names + [name for child in dependant.dependencies for name in list_names(child)]

    search_names = PERIOD_PARAMETERS if route.path in SEARCH_PATHS else ()
    return list(dict.fromkeys([*list_names(route.dependant), *search_names]))


async def reject_unknown_parameters(request: Request) -> None:
    """Raise MonitorError for a non-empty query parameter that the route would not apply."""
    route: APIRoute = request.scope["route"]
    for name in _SINGLE_VALUE_PARAMETERS:
        if len(values := set(filter(None, request.query_params.getlist(name)))) > 1:
            raise MonitorError(f"{name} takes one value, got {len(values)}. Remove the others.")
    if route.path in SEARCH_PATHS:
        return
    known_names = list_query_parameters(route)
    for name, value in request.query_params.multi_items():
        # Every page accepts `project`, so that the navigation bar keeps it.
        if value.strip(" =") and name not in (*known_names, "project"):
            raise MonitorError(
                f"{route.path} does not support the parameter {name[:50]!r}. Remove it. "
                f"Parameters: {', '.join(known_names) or 'none'}."
                + (_SEGMENT_HINT if name == "segment" else "")
            )


def is_local_url(url: str) -> bool:
    """Return whether `url` is a path on this server, and so a safe target for a redirect."""
    return bool(_LOCAL_URL_PATTERN.fullmatch(url))


def get_referrer_url(request: Request) -> str:
    """Return the path and query of the console page that led to `request`, or ""."""
    match = _REFERRER_PATTERN.fullmatch(request.headers.get("referer", ""))
    return match["url"] if match and match["host"] == request.headers.get("host") else ""


def get_navigation_parameters(request: Request) -> dict[str, str]:
    """Return the `project`, `since` and `until` that links to other pages should keep.

    A page without a period, such as that of one session, passes on the period of its referrer. If
    that has none either, it passes on the one that `store_navigation_parameters` stored last.
    """
    route = request.scope.get("route")
    parameters = dict(request.query_params)
    if not isinstance(route, APIRoute) or "since" not in list_query_parameters(route):
        inherited = dict(parse_qsl(request.cookies.get(NAVIGATION_COOKIE_NAME, "")))
        referrer_parameters = dict(parse_qsl(get_referrer_url(request).partition("?")[2]))
        if referrer_parameters.keys() & PERIOD_PARAMETERS:
            inherited = {"project": inherited.get("project", "")}
        parameters = inherited | referrer_parameters | parameters
    return {name: parameters.get(name, "") for name in ("project", *PERIOD_PARAMETERS)}


def store_navigation_parameters(response: Response, parameters: Mapping[str, str]) -> None:
    """Store the result of `get_navigation_parameters` in a cookie, until the browser closes."""
    response.set_cookie(NAVIGATION_COOKIE_NAME, urlencode(parameters), httponly=True)
