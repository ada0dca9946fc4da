"""The sessions page, and the page of one session."""

from collections.abc import Mapping, Sequence

from fastapi import APIRouter
from fastapi.responses import RedirectResponse, Response
from msgspec import Struct

from monitor.calibration.review import list_session_labels
from monitor.domain.project import Project
from monitor.domain.search_text import parse_query
from monitor.domain.tally import UNSET_SEGMENT_VALUE
from monitor.sessions.core.lifecycle import get_no_verdict_reason
from monitor.sessions.excerpts import build_excerpts, build_session_title
from monitor.sessions.listing import list_segment_values, load_session_detail
from monitor.sessions.threads import ThreadMatch, find_threads
from monitor.sources.registry import build_thread_url
from monitor.topics.editing import list_topic_names
from monitor.web.context import (
    AllTimePeriodDependency,
    PageContext,
    PageContextDependency,
    ProjectNameParameter,
)
from monitor.web.filters import format_label, format_state
from monitor.web.parameters import get_navigation_parameters, get_referrer_url
from monitor.web.routes.review import get_labeller
from monitor.web.search import get_search_parameters, search_sessions
from monitor.web.urls import (
    FILTERABLE_STATES,
    build_sessions_url,
    build_url,
    get_dimension_parameter_name,
    get_signal_parameter_name,
)

router = APIRouter()


class FilterMenu(Struct, frozen=True):
    """A `<select>` element of the filter form."""

    parameter: str
    label: str
    #: The label of each value.
    options: Mapping[str, str]
    selected_value: str


class FilterChip(Struct, frozen=True):
    """An active filter that no menu can display."""

    parameter: str
    value: str
    #: The URL of the same search without this filter.
    removal_url: str


@router.get("/sessions")
def list_sessions(
    page: PageContextDependency,
    period: AllTimePeriodDependency,
    project_name: ProjectNameParameter = "",
    before: str = "",
) -> Response:
    """List the sessions that match the query string, starting after the cursor `before`."""
    project = page.get_project(project_name)
    result = search_sessions(page, project, before)
    session_filter, listing = result.session_filter, result.listing
    parameters = get_search_parameters(page)
    thread_matches = []
    if session_filter.text and not before:
        thread_matches = find_threads(
            page.app_context, project, session_filter.text, include_partial=not listing.next_cursor
        )
    if thread_matches and thread_matches[0].is_exact and not listing.records:
        return RedirectResponse(_build_thread_url(thread_matches[0]), 302)
    topic_names = list_topic_names(page.app_context, project)
    # A menu displays one value, so a repeated parameter is displayed as chips instead.
    menus = [
        menu
        for menu in _build_menus(project, parameters, topic_names)
        if len(parameters.get(menu.parameter, [])) <= 1
    ]
    return page.render_template(
        "sessions.html",
        project,
        session_filter=session_filter,
        listing=listing,
        menus=menus,
        chips=_build_chips(parameters, menus),
        segments=list_segment_values(
            page.app_context, project, session_filter.since, session_filter.until
        ),
        topic_names=topic_names,
        is_filtered=bool(parameters.keys() - {"project"}),
        period=period,
        result=result,
        count_url=build_url(
            "/api/sessions", **{**parameters, "limit": 1, "before": result.cursor_text}
        ),
        phrases=parse_query(session_filter.text),
        thread_links=[(match, _build_thread_url(match)) for match in thread_matches],
        build_session_title=build_session_title,
        build_excerpts=build_excerpts,
    )


def _build_thread_url(match: ThreadMatch) -> str:
    """Return the URL of a thread's only session, or else of the list of its sessions."""
    if len(match.sessions) == 1:
        return f"/sessions/{match.sessions[0].id}"
    return build_sessions_url(match.project, thread=match.thread_id)


@router.get("/sessions/{session_id}")
def show_session(
    page: PageContextDependency, session_id: int, revision: int | None = None
) -> Response:
    """Show a session at `revision`, which defaults to the latest one."""
    detail = load_session_detail(page.app_context, session_id, revision)
    record = detail.record
    return page.render_template(
        "session.html",
        record.project,
        detail=detail,
        record=record,
        session=record.session,
        request_text=build_session_title(detail.messages),
        search_url=_build_search_url(page, record.project),
        labels=list_session_labels(page.app_context, session_id),
        topic_names=list_topic_names(page.app_context, record.project),
        labeller=get_labeller(page),
        no_verdict_reason=get_no_verdict_reason(record.session),
        thread_url=build_thread_url(record.project, record.session),
    )


def _build_search_url(page: PageContext, project: Project) -> str:
    """Return the URL of the search that led to this page, or else of all sessions of `project`."""
    if (referrer_url := get_referrer_url(page.request)).startswith("/sessions?"):
        return referrer_url
    period = get_navigation_parameters(page.request)
    return build_sessions_url(project, since=period["since"], until=period["until"])


def _build_menus(
    project: Project,
    parameters: Mapping[str, list[str]],
    topic_names: Mapping[int, str],
) -> list[FilterMenu]:
    def build_menu(parameter: str, label: str, options: Mapping[str, str]) -> FilterMenu:
        """Add the URL's value to `options` if it is absent, so that submitting preserves it."""
        selected_value = parameters.get(parameter, [""])[-1]
        if selected_value and selected_value not in options:
            default_label = ", ".join(map(format_label, selected_value.split(",")))
            options = {selected_value: default_label, **options}
        return FilterMenu(parameter, label, options, selected_value)

    menus = []
    if topic_names:
        sorted_names = sorted(topic_names.items(), key=lambda item: item[1].casefold())
        topic_options = {str(topic_id): name for topic_id, name in sorted_names}
        parameter = get_dimension_parameter_name("topic", project.signals)
        label = "Topic" if parameter == "topic" else "Discovered topic"
        menus.append(build_menu(parameter, label, topic_options | {UNSET_SEGMENT_VALUE: "None"}))
    for name, signal in project.signals.items():
        if name != "handed_off":
            options = {signal.format_value(value): format_label(value) for value in signal.values}
            menus.append(build_menu(get_signal_parameter_name(name), format_label(name), options))
    menus.append(build_menu("handed_off", "Handed off", {"true": "Yes", "false": "No"}))
    state_options = {state: format_state(state) for state in ("counted", *FILTERABLE_STATES)}
    menus.append(build_menu("state", "State", state_options))
    return menus


def _build_chips(
    parameters: Mapping[str, list[str]], menus: Sequence[FilterMenu]
) -> list[FilterChip]:
    """Return a chip for each value in `parameters` that the other controls omit."""
    displayed_names = {"project", "since", "until", *(menu.parameter for menu in menus)}
    if len(parameters.get("q", [])) <= 1:
        displayed_names.add("q")
    chips = []
    for name, values in parameters.items():
        if name in displayed_names:
            continue
        for value in values:
            remaining_values = [other_value for other_value in values if other_value != value]
            removal_url = build_url("/sessions", **{**parameters, name: remaining_values})
            chips.append(FilterChip(name, value, removal_url))
    return chips
