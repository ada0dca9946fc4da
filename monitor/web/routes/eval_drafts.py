"""The page on which a person edits and downloads eval cases that were drafted from sessions."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Form
from fastapi.responses import RedirectResponse, Response
from msgspec import Struct

from monitor.config.yaml_loader import InvalidFileError
from monitor.domain.project import Project
from monitor.evals.case_loader import validate_case_file
from monitor.evals.core.drafts import REMAINING_TEXT_NOTICE
from monitor.evals.core.suite import MAX_TURNS
from monitor.evals.drafts import draft_case_from_revision
from monitor.evals.suite_files import serialize_draft
from monitor.sessions.listing import load_session_detail
from monitor.web.context import PageContext, PageContextDependency

MAX_DRAFT_BYTES = 1_000_000
#: Also covers the other fields. It equals Starlette's limit for one field.
_MAX_FORM_BYTES = 2**20
_MAX_DISPLAYED_ERRORS = 20

router = APIRouter()


class Draft(Struct, frozen=True):
    """The fields of the draft page's form."""

    cases_yaml: str
    #: Describes the sessions that the cases came from, such as `session 3`.
    origin: str
    file_stem: str


@router.api_route("/sessions/{session_id}/case", methods=["GET", "POST"])
def draft_case(
    page: PageContextDependency,
    session_id: int,
    revision: int | None = None,
    download: bool = False,
) -> Response:
    """Draft an eval case from a session, as a page or, with `download`, as a YAML file."""
    detail = load_session_detail(page.app_context, session_id, revision)
    case = draft_case_from_revision(page.app_context, detail)
    origin = f"session {session_id}"
    if detail.is_earlier_revision:
        origin = f"revision {detail.revision} of {origin}"
    return build_draft_response(page, detail.record.project, [case], origin, case["id"], download)


@router.post("/experiments/draft", max_body_size=_MAX_FORM_BYTES)
def submit_draft(
    page: PageContextDependency,
    cases_yaml: Annotated[str, Form(alias="cases")] = "",
    origin: Annotated[str, Form(max_length=500)] = "",
    file_stem: Annotated[str, Form(alias="name", pattern=r"^[A-Za-z0-9_-]{1,100}$")] = "cases",
    download: Annotated[bool, Form()] = False,
) -> Response:
    """Validate edited cases, and return them as a page or, with `download`, as a YAML file.

    Invalid cases are returned in the page, with their errors. Nothing is stored.
    """
    # Browsers submit every line ending as CRLF.
    draft = Draft(cases_yaml.replace("\r\n", "\n").rstrip("\n") + "\n", origin, file_stem)
    path = Path(f"{file_stem}.yaml")
    try:
        case_ids = validate_case_file(path, draft.cases_yaml)
    except InvalidFileError as error:
        errors = [message.replace(f"{path}:", "line ") for message in error.errors]
        return _render_draft(page, None, draft, errors=errors[:_MAX_DISPLAYED_ERRORS])
    if download:
        return _build_file_response(draft)
    return _render_draft(page, None, draft, case_ids, "The cases are valid.")


@router.get("/experiments/draft")
def redirect_to_runs() -> Response:
    """Handle a later visit to the form's URL, which has no draft."""
    return RedirectResponse("/experiments")


def build_draft_response(
    page: PageContext,
    project: Project,
    cases: Sequence[dict[str, Any]],
    origin: str,
    file_stem: str,
    download: bool,
) -> Response:
    """Return `cases` as a page or, with `download`, as a file. `origin` names their source."""
    draft = Draft(serialize_draft(cases), origin, file_stem)
    if download:
        return _build_file_response(draft)
    is_at_turn_limit = any(len(case.get("turns", ())) == MAX_TURNS for case in cases)
    notice = f"A case replays only the first {MAX_TURNS} user messages." if is_at_turn_limit else ""
    return _render_draft(page, project, draft, [case["id"] for case in cases], notice)


def _build_file_response(draft: Draft) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{draft.file_stem}.yaml"'}
    return Response(draft.cases_yaml, headers=headers, media_type="application/yaml")


def _render_draft(
    page: PageContext,
    project: Project | None,
    draft: Draft,
    case_ids: Sequence[str] = (),
    notice: str = "",
    errors: Sequence[str] = (),
) -> Response:
    case_options = [*("--case", case_id) for case_id in case_ids]
    return page.render_template(
        "evals/draft.html",
        project,
        status_code=400 if errors else 200,
        draft=draft,
        case_count=len(case_ids),
        command=shlex.join(["monitor", "eval", "run", "suite.yaml", *case_options]),
        notice=notice,
        errors=errors,
        max_draft_bytes=MAX_DRAFT_BYTES,
        remaining_text_notice=REMAINING_TEXT_NOTICE,
    )
