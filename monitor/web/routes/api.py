"""The JSON API. Route docstrings and parameter descriptions are published at /api/docs.

Generated clients depend on the operation ids and schema names, so both are explicit.
"""

from typing import Annotated

from fastapi import APIRouter, Path, Query
from fastapi.responses import Response
from pydantic import BaseModel, BeforeValidator, ConfigDict

from monitor.calibration import review
from monitor.calibration.report import build_calibration_report
from monitor.calibration.responses import serialize_calibration_report
from monitor.domain.timestamps import format_iso_timestamp
from monitor.reports.overview import build_overview
from monitor.reports.responses import serialize_overview
from monitor.sessions.listing import get_session_project, load_session_detail
from monitor.web.context import (
    TIME_FORMAT_HELP,
    PageContextDependency,
    PeriodDependency,
    ProjectNameParameter,
    build_json_response,
)
from monitor.web.responses import (
    LabelResponse,
    ProjectResponse,
    SessionListResponse,
    serialize_session_with_history,
    serialize_session_with_id,
)
from monitor.web.search import DEFAULT_PAGE_SIZE, search_sessions

MAX_PAGE_SIZE = 200
#: For the OpenAPI document only. `urls.parse_session_filter` parses these parameters, together
#: with one for each of the project's signals.
_FILTER_DESCRIPTIONS = frozendict(
    since=f"Sessions that ended at or after this time. {TIME_FORMAT_HELP}",
    until=f"Sessions that ended before this time. {TIME_FORMAT_HELP}",
    segment="KEY=VALUE, for any metadata key. Can be repeated.",
    resolution="One or more values, such as partial,unresolved. Every signal has such a filter.",
    handed_off="true or false, as counted for containment.",
    automated_resolution="true or false, among judged sessions that had a request.",
    state="open, due, judged, unsampled, excluded, unreadable, failed, or counted.",
    topic="One or more topic ids, or (none). It is `@topic` if a signal is named `topic`.",
    failed_tool="The name of a tool that failed, or (none). Can be repeated.",
    thread="A thread id.",
    q='Words, or "a phrase", in the messages or tool calls, ignoring case and accents.',
)

SessionIdParameter = Annotated[
    int, Path(alias="id", description="The session's `id` in /api/sessions.")
]

router = APIRouter(prefix="/api")


class LabelRequest(BaseModel):
    """A person's answers for one revision of a session."""

    # Pydantic derives the name of the OpenAPI schema from `__qualname__`.
    __qualname__ = "GivenLabel"
    model_config = ConfigDict(extra="forbid", title="GivenLabel")

    revision: int
    signals: dict[str, bool | int | str]
    labeller: str = ""
    note: str = ""


@router.get("/docs", include_in_schema=False)
def show_api_docs(page: PageContextDependency) -> Response:
    return page.render_template("api.html", schema=page.request.app.openapi())


@router.get("/projects", operation_id="projects_api_projects_get")
def list_projects(page: PageContextDependency) -> Response:
    """List each project's `name`, `segments`, `floors` and `signals`, and the time up to which its
    source has been read, `read_until`.
    """
    projects = page.app_context.list_projects()
    return build_json_response({"projects": list(map(ProjectResponse.from_project, projects))})


@router.get("/overview", operation_id="overview_api_overview_get")
def get_overview(
    page: PageContextDependency,
    period: PeriodDependency,
    project_name: ProjectNameParameter = "",
) -> Response:
    """Return a project's figures as in `monitor report --json`, the same figures for the `previous`
    period, for each step of a `series` and for all `segments`, and the daily `spend`.
    """
    overview = build_overview(
        page.app_context, page.get_project(project_name), period.start, period.end
    )
    return build_json_response(serialize_overview(overview))


@router.get(
    "/sessions",
    operation_id="sessions_api_sessions_get",
    openapi_extra={
        "parameters": [
            {"name": name, "in": "query", "description": description, "schema": {"type": "string"}}
            for name, description in _FILTER_DESCRIPTIONS.items()
        ]
    },
)
def list_sessions(
    page: PageContextDependency,
    project_name: ProjectNameParameter = "",
    limit: Annotated[
        int,
        Query(ge=1, le=MAX_PAGE_SIZE, description=f"The page size, at most {MAX_PAGE_SIZE}."),
        BeforeValidator(lambda text: text or DEFAULT_PAGE_SIZE),
    ] = DEFAULT_PAGE_SIZE,
    before: Annotated[str, Query(description="The pagination cursor. `next` sets it.")] = "",
) -> Response:
    """List the matching `sessions`, newest first, in the format of `monitor export` plus an `id`.

    Follow `next` until it is null. It keeps the period of the first page. `total` is the number of
    matches on all pages, and `searched_back_to` is the time at which the next page starts.
    """
    result = search_sessions(page, page.get_project(project_name), before, limit)
    listing = result.listing
    cursor = listing.next_cursor
    return build_json_response(
        SessionListResponse(
            sessions=[serialize_session_with_id(record) for record in listing.records],
            total=listing.total_count,
            searched_back_to=format_iso_timestamp(cursor.ended_at) if cursor else None,
            next=result.next_url,
        )
    )


@router.get("/sessions/{id}", operation_id="session_api_sessions__id__get")
def get_session(page: PageContextDependency, session_id: SessionIdParameter) -> Response:
    """Return one session, with its `verdicts` for every revision and judge version, and its
    `labels`.
    """
    record = load_session_detail(page.app_context, session_id).record
    labels = review.list_session_labels(page.app_context, session_id)
    return build_json_response(serialize_session_with_history(record, labels))


@router.post("/sessions/{id}/labels", operation_id="label_session_api_sessions__id__labels_post")
def label_session(
    page: PageContextDependency, session_id: SessionIdParameter, body: LabelRequest
) -> Response:
    """Label any session. It was not drawn at random, so corrected rates exclude the label.

    Send `{"revision": 1, "signals": {"resolution": "partial"}}`. `labeller` and `note` are
    optional.
    """
    project = get_session_project(page.app_context, session_id)
    label = review.label_session(
        page.app_context, project, session_id, body.revision, body.signals, body.labeller, body.note
    )
    return build_json_response(LabelResponse.from_label(label))


@router.post("/review", operation_id="draw_case_api_review_post")
def draw_case(
    page: PageContextDependency,
    period: PeriodDependency,
    project_name: ProjectNameParameter = "",
    labeller: Annotated[
        str, Query(description="The labeller's name. Each labeller has one case at a time.")
    ] = "",
) -> Response:
    """Draw a `case` at random: its `session_id`, `revision` and `messages`, without the verdict.
    The same case is returned until it is answered. It is null if no session remains.
    """
    project = page.get_project(project_name)
    case = review.claim_next_case(
        page.app_context, project, period.start, labeller, until=period.end
    )
    return build_json_response({"case": case})


@router.post("/review/{id}", operation_id="answer_case_api_review__id__post")
def answer_case(
    page: PageContextDependency, session_id: SessionIdParameter, body: LabelRequest
) -> Response:
    """Answer a drawn case. The body is the same as for any label. Empty `signals` skip the case.
    `drawn` is false in the response if an earlier answer stands, and this one is kept separately.
    """
    app_context = page.app_context
    project = get_session_project(app_context, session_id)
    if body.signals:
        label = review.submit_label(
            app_context, project, session_id, body.revision, body.signals, body.labeller, body.note
        )
    else:
        label = review.skip_case(
            app_context, project, session_id, body.revision, body.labeller, body.note
        )
    return build_json_response(LabelResponse.from_label(label))


@router.get("/calibration", operation_id="calibration_api_calibration_get")
def get_calibration(
    page: PageContextDependency,
    period: PeriodDependency,
    project_name: ProjectNameParameter = "",
    version: Annotated[
        str, Query(description="A judge version. Defaults to the most recently labelled one.")
    ] = "",
    signal: Annotated[str, Query(description="Limits `disagreements` to this signal.")] = "",
    offset: Annotated[
        int,
        Query(ge=0, description="The number of `disagreements` to skip. A page has 50."),
        BeforeValidator(lambda text: text or 0),
    ] = 0,
) -> Response:
    """Return the period's `summary`, `corrected` rates and business `outcomes`. Over all labels,
    return the `comparisons` of one judge `version` with people, a page of its `disagreements`
    (newest first, of `disagreement_count`), and the number of `labels` of each kind.
    """
    project = page.get_project(project_name)
    report = build_calibration_report(
        page.app_context, project, period.start, version, signal, period.end
    )
    return build_json_response(serialize_calibration_report(report, offset))
