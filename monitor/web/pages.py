"""The list of console pages.

To add a page, write a module in `routes/` that defines `router`, add its template to `templates/`,
and add an entry to `CONSOLE_PAGES`. The page then has authentication, error handling and a link in
the navigation bar.
"""

from collections.abc import Mapping

from fastapi import APIRouter
from fastapi.routing import APIRoute
from msgspec import Struct

from monitor.domain.errors import MonitorError
from monitor.domain.project import Project
from monitor.web.page_url import PageUrl
from monitor.web.parameters import PERIOD_PARAMETERS, list_query_parameters
from monitor.web.routes import (
    breakdown,
    calibration,
    compare,
    evals,
    incidents,
    overview,
    review,
    sessions,
    topics,
)
from monitor.web.urls import build_url, get_dimension_parameter_name, parse_session_filter


class ConsolePage(Struct, frozen=True):
    """An entry of the navigation bar, and the routes that belong to it."""

    title: str
    #: One path segment, such as `/review`. The entry is also highlighted on the paths below it.
    path: str
    router: APIRouter
    #: The parameters besides the period that apply to any project. None means session filters.
    filter_parameters: tuple[str, ...] | None = ()

    def build_link(self, project_name: str, parameters: Mapping[str, str]) -> str:
        """Return the page's URL, with those of `parameters` that it supports."""
        supported_parameters = {
            name: parameters.get(name)
            for route in self.router.routes
            if isinstance(route, APIRoute) and route.path == self.path
            for name in list_query_parameters(route)
        }
        return build_url(
            self.path, **{"project": None} | supported_parameters | {"project": project_name}
        )

    def build_project_link(
        self, project: Project, target: Project, page_url: PageUrl, navigation: Mapping[str, str]
    ) -> str:
        """Return this page's URL for `target`, with the filters of `page_url` that apply there."""
        link = PageUrl.from_text(self.build_link(target.name, navigation))
        filters = [
            (name, value)
            for name, value in page_url.parameters
            if page_url.path == self.path and self._is_portable(name, value, project, target)
        ]
        return PageUrl(self.path, [*link.parameters, *filters]).build_link()

    def _is_portable(self, name: str, value: str, project: Project, target: Project) -> bool:
        """Return whether the parameter `name` of `project`'s page has a meaning for `target`."""
        if self.filter_parameters is not None:
            return name in self.filter_parameters and (name != "signal" or value in target.signals)
        if name in ("project", *PERIOD_PARAMETERS):
            return False
        if name == get_dimension_parameter_name("topic", project.signals):
            return project.id == target.id  # Topic ids belong to one project.
        try:
            parse_session_filter([(name, value)], target.signals, now=0)
        except MonitorError:
            return False
        return True


#: In the order of the navigation bar.
CONSOLE_PAGES = (
    ConsolePage("Overview", "/", overview.router),
    ConsolePage("Incidents", "/incidents", incidents.router),
    ConsolePage("Topics", "/topics", topics.router),
    ConsolePage("Breakdown", "/breakdown", breakdown.router, ("by",)),
    ConsolePage("Compare", "/compare", compare.router, ("baseline", "candidate", "adjust_for")),
    ConsolePage("Sessions", "/sessions", sessions.router, None),
    ConsolePage("Review", "/review", review.router),
    ConsolePage("Calibration", "/calibration", calibration.router, ("signal",)),
    ConsolePage("Experiments", "/experiments", evals.router),
)
