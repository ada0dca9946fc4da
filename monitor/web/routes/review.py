"""The review page, and the submission of labels from a session's page.

The review page never shows the verdict, even after a label is submitted: labellers would learn the
judge's biases, and a label remains editable for some minutes.
"""

from typing import Annotated, Literal

from fastapi import APIRouter, Form
from fastapi.responses import RedirectResponse, Response

from monitor.calibration import review
from monitor.calibration.core.correction import MIN_LABEL_COUNT
from monitor.calibration.core.labels import InvalidLabelError, Label
from monitor.calibration.corrector import compute_corrected_estimates
from monitor.domain.errors import NotFoundError
from monitor.domain.project import Project
from monitor.reports.overview import get_measured_metrics
from monitor.sessions.listing import get_session_project
from monitor.web.context import (
    PageContext,
    PageContextDependency,
    PeriodDependency,
    ProjectNameParameter,
)
from monitor.web.labellers import (
    LabelForm,
    LabelFormDependency,
    LabellerBrowser,
    LabellerBrowserDependency,
)
from monitor.web.periods import QueryPeriod
from monitor.web.urls import build_url

router = APIRouter()


def get_labeller(page: PageContext) -> str:
    """Return the name that this browser last submitted, or an empty string."""
    return LabellerBrowser(page.request).name


@router.get("/review")
def show_next_case(
    page: PageContextDependency,
    period: PeriodDependency,
    browser: LabellerBrowserDependency,
    project_name: ProjectNameParameter = "",
    saved: int | None = None,
    manual: bool = False,
    rejected: Literal["", "erased", "skip"] = "",
) -> Response:
    """Show the browser's case, and the outcome of its last submission.

    `saved` is the id of that session, and `manual` is true if the label could not replace the drawn
    one. `rejected` is the reason why nothing was stored.
    """
    app_context = page.app_context
    project = page.get_project(project_name)
    case = review.claim_next_case(
        app_context, project, period.start, until=period.end, browser_id=browser.id
    )
    # The URL may come from another browser, so only the database can confirm the submission.
    browser_labels = review.list_browser_labels(app_context, saved, browser.id) if saved else []
    saved_labels = [
        label for label in browser_labels if not label.waiting and label.drawn != manual
    ]
    return _render_review_page(
        page,
        project,
        period,
        browser,
        case,
        saved_label=saved_labels[-1] if saved_labels else None,
        rejection_reason=rejected,
    )


@router.get("/review/{session_id}")
def show_browser_case(
    page: PageContextDependency,
    session_id: int,
    period: PeriodDependency,
    browser: LabellerBrowserDependency,
    project_name: ProjectNameParameter = "",
) -> Response:
    """Show the latest case of the session that this browser holds, has labelled or has skipped."""
    for label in reversed(review.list_browser_labels(page.app_context, session_id, browser.id)):
        if label.drawn:
            project = get_session_project(page.app_context, session_id)
            case = review.find_drawn_case(page.app_context, session_id, label.revision)
            saved_label = None if label.waiting else label
            return _render_review_page(page, project, period, browser, case, label=saved_label)
    error = f"Session {session_id} is not a case of this browser, or its thread was erased."
    project = page.get_project(project_name)
    return _render_review_page(page, project, period, browser, None, error=error, status_code=404)


@router.post("/review/{session_id}")
def answer_case(
    page: PageContextDependency,
    session_id: int,
    period: PeriodDependency,
    browser: LabellerBrowserDependency,
    form: LabelFormDependency,
    project_name: ProjectNameParameter = "",
    skip: Annotated[bool, Form()] = False,
) -> Response:
    """Label or skip a drawn case, and redirect to the next one. Show an invalid form again."""

    def redirect_to_queue(name: str | None = None, **outcome: object) -> Response:
        url = build_url("/review", project=project_name, **period.parameters, **outcome)
        return browser.set_cookies(RedirectResponse(url, 303), name)

    app_context = page.app_context
    try:
        project = get_session_project(app_context, session_id)
    except NotFoundError:
        return redirect_to_queue(rejected="erased")
    project_name = project.name
    case_key = app_context, project, session_id, form.revision
    labeller = form.labeller or browser.default_name
    try:
        if skip:
            label = review.skip_case(*case_key, labeller, form.note, browser.id)
        else:
            label = review.submit_label(*case_key, form.answers, labeller, form.note, browser.id)
    except review.SkipRejectedError:
        return redirect_to_queue(rejected="skip")
    except InvalidLabelError as error:
        case = review.find_drawn_case(app_context, session_id, form.revision)
        message = f"Not saved: {error}."
        return _render_review_page(
            page, project, period, browser, case, form=form, error=message, status_code=400
        )
    manual = None if label.drawn else "true"
    return redirect_to_queue(form.labeller, saved=session_id, manual=manual)


@router.post("/sessions/{session_id}/labels")
def label_session(
    page: PageContextDependency,
    session_id: int,
    browser: LabellerBrowserDependency,
    form: LabelFormDependency,
) -> Response:
    """Store a label from the session's page, and redirect to it. Show an invalid form again."""
    app_context = page.app_context
    project = get_session_project(app_context, session_id)
    labeller = form.labeller or browser.default_name
    session_url = build_url(f"/sessions/{session_id}", revision=form.revision)
    try:
        review.label_session(
            app_context,
            project,
            session_id,
            form.revision,
            form.answers,
            labeller,
            form.note,
            browser.id,
        )
    except InvalidLabelError as error:
        return page.render_template(
            "label_error.html", project, 400, form=form, error=str(error), session_url=session_url
        )
    return browser.set_cookies(RedirectResponse(f"{session_url}#labels", 303), form.labeller)


def _render_review_page(
    page: PageContext,
    project: Project,
    period: QueryPeriod,
    browser: LabellerBrowser,
    case: review.ReviewCase | None,
    *,
    label: Label | None = None,
    form: LabelForm | None = None,
    saved_label: Label | None = None,
    rejection_reason: str = "",
    error: str = "",
    status_code: int = 200,
) -> Response:
    """Render `case`, with the values of the invalid `form`, or else of the stored `label`."""
    app_context = page.app_context
    if label:
        name = "" if label.labeller == browser.default_name else label.labeller
        form = LabelForm(label.revision, dict(label.signals), name, label.note)
    corrections = compute_corrected_estimates(app_context, project, period.start, period.end)
    main_metric = next((name for name in get_measured_metrics(project) if name in corrections), "")
    response = page.render_template(
        "review.html",
        project,
        status_code,
        period=period,
        case=case,
        is_outside_period=case
        and not review.is_session_in_period(app_context, case.session_id, period.start, period.end),
        form=form,
        browser=browser,
        label=label,
        is_editable=label and review.is_within_edit_window(label, period.now),
        saved_label=saved_label,
        rejection_reason=rejection_reason,
        error=error,
        edit_window_seconds=review.LABEL_EDIT_WINDOW_SECONDS,
        progress=review.get_review_progress(app_context, project),
        correction=corrections.get(main_metric),
        min_label_count=MIN_LABEL_COUNT,
    )
    return browser.set_cookies(response)
