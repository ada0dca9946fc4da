"""The experiments pages: eval runs, their cases and their comparisons."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import Response
from msgspec import Struct

from monitor.domain.errors import NotFoundError
from monitor.evals import history, summaries
from monitor.evals.core.comparison import DEGRADED_SCORE_DROP, compare_eval_runs
from monitor.evals.core.results import CaseResult, EvalRun, Experiment, Trial
from monitor.web.context import PageContext, PageContextDependency
from monitor.web.pagination import PageNumberDependency, Pagination
from monitor.web.routes import eval_drafts

RUNS_PER_PAGE = 50
CASES_PER_PAGE = 100
#: The baseline menu has up to this many recent runs, and as many labelled ones.
MAX_MENU_RUNS = 100

router = APIRouter()
# First, so that `/experiments/draft` is not read as a run id.
router.include_router(eval_drafts.router)


class CaseColumn(Struct, frozen=True):
    """One run's result for a case, and the trial to display."""

    experiment: Experiment
    result: CaseResult
    trial: Trial


@router.get("/experiments")
def list_runs(
    page: PageContextDependency,
    suite: str = "",
    before: int | None = None,
    compared_run_id: Annotated[int | None, Query(alias="compare")] = None,
) -> Response:
    """List the runs whose id is less than `before`, newest first.

    With `compare`, each run has a link to its comparison with the run of that id.
    """
    if compared_run_id is not None:
        suite = suite or _get_run(page, compared_run_id).experiment.suite
    # PostgreSQL rejects NUL in text.
    run_page = history.load_run_page(
        page.app_context, RUNS_PER_PAGE, suite.replace("\0", ""), before
    )
    return _render_eval_page(
        page,
        "evals/list.html",
        run_page=run_page,
        suite=suite,
        compared_run_id=compared_run_id,
        database=page.app_context.db,
    )


@router.get("/experiments/compare")
def compare_runs(
    page: PageContextDependency, page_number: PageNumberDependency, before: int, after: int
) -> Response:
    """Compare the runs whose ids are `before` and `after`. The older one is the baseline."""
    runs = [_get_run(page, run_id) for run_id in (before, after)]
    comparison = compare_eval_runs(*sorted(runs, key=lambda run: run.experiment.sort_key))
    case_count = len(comparison.case_comparisons)
    return _render_eval_page(
        page,
        "evals/compare.html",
        comparison=comparison,
        is_swapped=comparison.before.id != before,
        degraded_points=round(100 * DEGRADED_SCORE_DROP),
        pagination=Pagination.from_count(case_count, page_number, CASES_PER_PAGE),
    )


@router.get("/experiments/{run_id}")
def show_run(
    page: PageContextDependency, page_number: PageNumberDependency, run_id: int
) -> Response:
    """Show a run, with its passed cases last."""
    run = _get_run(page, run_id)
    choices, baseline_id = history.list_baseline_choices(page.app_context, run)
    cases = sorted(run.cases, key=lambda case: case.status == "passed")
    return _render_eval_page(
        page,
        "evals/run.html",
        run=run,
        cases=cases,
        pagination=Pagination.from_count(len(cases), page_number, CASES_PER_PAGE),
        baseline_id=baseline_id,
        menu_experiments=_select_menu_experiments(choices, baseline_id),
        other_run_count=len(choices),
    )


@router.get("/experiments/{run_id}/case")
def show_case(
    page: PageContextDependency,
    run_id: int,
    case_id: Annotated[str, Query(alias="case")],
    repeat: int = 0,
    before: int | None = None,
) -> Response:
    """Show one trial of a case. If `before` is a run id, also show the case in that run."""
    run_ids = [run_id] if before is None else [before, run_id]
    runs = [_get_run(page, column_run_id) for column_run_id in run_ids]
    columns = [
        CaseColumn(run.experiment, result, _select_trial(result, repeat))
        for run in runs
        for result in run.cases
        if result.id == case_id
    ]
    if not columns:
        raise NotFoundError(f"Case {case_id[:50]!r} not found in eval run {run_id}.")
    return _render_eval_page(
        page, "evals/case.html", case_id=case_id, run_id=run_id, before=before, columns=columns
    )


def _select_menu_experiments(
    choices: Sequence[Experiment], baseline_id: int | None
) -> list[Experiment]:
    """Return the newest of `choices`, the newest run of each label, and the baseline."""
    ids_by_label: dict[str, int] = {}
    for experiment in choices:
        if experiment.label and len(ids_by_label) < MAX_MENU_RUNS:
            ids_by_label.setdefault(experiment.label, experiment.id)
    selected_ids = {baseline_id, *ids_by_label.values()}
    return [
        experiment
        for index, experiment in enumerate(choices)
        if index < MAX_MENU_RUNS or experiment.id in selected_ids
    ]


def _get_run(page: PageContext, run_id: int) -> EvalRun:
    run = history.get_run_by_id(page.app_context, run_id)
    if run is None:
        raise NotFoundError(f"Eval run {run_id} not found.")
    return run


def _select_trial(result: CaseResult, repeat: int) -> Trial:
    """Return the trial numbered `repeat`, or the worst trial if there is none."""
    return next((trial for trial in result.trials if trial.repeat == repeat), result.worst_trial)


def _render_eval_page(page: PageContext, template_name: str, **variables: object) -> Response:
    return page.render_template(
        template_name, project=None, status_code=200, summaries=summaries, **variables
    )
