"""The dependencies that routes share: the page context and the period."""

from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from fastapi import Depends, Query, Request
from fastapi.responses import HTMLResponse, Response

from monitor.context import AppContext
from monitor.domain.errors import NotFoundError
from monitor.domain.project import Project
from monitor.health.tracker import list_current_conditions
from monitor.notifications.status import list_destination_failures
from monitor.web.page_url import PageUrl
from monitor.web.parameters import (
    get_navigation_parameters,
    get_referrer_url,
    store_navigation_parameters,
)
from monitor.web.periods import QueryPeriod as QueryPeriod
from monitor.web.periods import parse_query_period
from monitor.web.templating import template_environment

TIME_FORMAT_HELP = "A duration before now (24h), an ISO 8601 time or epoch milliseconds."
DEFAULT_PERIOD = "7d"
#: In the project switcher and in error messages.
MAX_LISTED_PROJECT_COUNT = 12


class NoProjectsError(NotFoundError):
    """The database has no projects. Pages respond with instructions for getting started."""


class PageContext:
    """One request and the application context. Routes declare `page: PageContextDependency`."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.app_context: AppContext = request.app.state.app_context
        self._projects: list[Project] = []

    @property
    def is_api_request(self) -> bool:
        """Whether the client expects JSON."""
        path = self.request.url.path
        return path.startswith("/api/") and path != "/api/docs"

    @property
    def url(self) -> PageUrl:
        """The request's path and query. Templates have it as `page_url`."""
        return PageUrl(self.request.url.path, self.request.query_params.multi_items())

    def list_projects(self) -> list[Project]:
        """Return all projects, which are read once per request. Raises `NoProjectsError`."""
        self._projects = self._projects or self.app_context.list_projects()
        if not self._projects:
            raise NoProjectsError(
                "The database has no projects. Create one with `monitor run` or `monitor score`."
            )
        return self._projects

    def get_project(self, name: str = "") -> Project:
        """Return the project called `name`. Raises `NotFoundError` if there is none.

        An empty `name` selects the first monitored project, or else the first stored one.
        """
        projects = self.list_projects()
        accepted_names = (name,) if name else self.app_context.settings.monitored_projects
        for project in projects:
            if project.name in accepted_names:
                return project
        if not name:
            return projects[0]
        project_names = ", ".join(project.name for project in projects[:MAX_LISTED_PROJECT_COUNT])
        if unlisted_count := len(projects[MAX_LISTED_PROJECT_COUNT:]):
            project_names += f" and {unlisted_count:,} more"
        raise NotFoundError(f"Project {name[:200]!r} not found. Projects: {project_names}.")

    def render_template(
        self,
        template_name: str,
        project: Project | None = None,
        status_code: int = 200,
        **variables: Any,
    ) -> HTMLResponse:
        """Render a template with `variables` and those that base.html needs.

        With a `project`, the header lists the other projects, and the page starts with its health
        `conditions`. Without one, rendering does not read the database, so error pages work during
        an outage.
        """
        if project and "conditions" not in variables:
            variables["conditions"] = list_current_conditions(self.app_context, project)
        if "destination_failures" not in variables:
            variables["destination_failures"] = (
                list_destination_failures(self.app_context, project) if project else []
            )
        # The parameters of a failed request may be the cause of its error.
        has_navigation = bool(project) or (status_code == 200 and self.url.path != "/login")
        navigation = self._get_navigation_parameters(project) if has_navigation else {}
        html = template_environment.get_template(template_name).render(
            path=self.request.url.path,
            page_url=self.url,
            navigation=navigation,
            referrer=PageUrl.from_text(get_referrer_url(self.request)),
            query_parameters=self.request.query_params,
            console_pages=self.request.app.state.console_pages,
            is_signed_in=getattr(self.request.state, "is_signed_in", False),
            project=project,
            projects=self.list_projects()[:MAX_LISTED_PROJECT_COUNT] if project else [],
            signals=project.signals if project else {},
            **variables,
        )
        response = HTMLResponse(html, status_code)
        if navigation and status_code == 200:
            store_navigation_parameters(response, navigation)
        return response

    def _get_navigation_parameters(self, project: Project | None) -> dict[str, str]:
        navigation = get_navigation_parameters(self.request)
        if project:
            navigation["project"] = project.name
        elif navigation["project"] and not self.app_context.find_project(navigation["project"]):
            # The cookie can be from the console of another database on the same host.
            navigation["project"] = ""
        return navigation

    def build_error_response(self, status_code: int, title: str, message: str) -> Response:
        """Return `{"error": message}` for an API request, and otherwise an error page."""
        if self.is_api_request:
            return build_json_response({"error": message}, status_code)
        return self.render_template(
            "error.html",
            status_code=status_code,
            referrer_url=get_referrer_url(self.request),
            error_code=status_code,
            title=title,
            message=message,
        )


PageContextDependency = Annotated[PageContext, Depends()]
#: The `project` query parameter, to pass to `PageContext.get_project`.
ProjectNameParameter = Annotated[
    str,
    Query(alias="project", description="A project name. Defaults to the first monitored project."),
]


def _create_period_parser(default_since: str) -> Callable[..., QueryPeriod]:
    since_help = f"{TIME_FORMAT_HELP} Or `all`. Defaults to {default_since}."

    def parse_period(
        page: PageContextDependency,
        since: Annotated[str, Query(description=since_help)] = "",
        until: Annotated[str, Query(description=f"{TIME_FORMAT_HELP} Defaults to now.")] = "",
    ) -> QueryPeriod:
        return parse_query_period(since, until, page.app_context.now(), default_since)

    return parse_period


#: The `since` and `until` parameters. The route must apply both `start` and `end`.
PeriodDependency = Annotated[QueryPeriod, Depends(_create_period_parser(DEFAULT_PERIOD))]
#: Like `PeriodDependency`, for a route that covers all time by default.
AllTimePeriodDependency = Annotated[QueryPeriod, Depends(_create_period_parser("all"))]


def build_json_response(body: object, status_code: int = 200) -> Response:
    """Encode `body` with msgspec, which supports `Struct` values."""
    return Response(msgspec.json.encode(body), status_code, media_type="application/json")
