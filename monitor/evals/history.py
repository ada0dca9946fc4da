"""Lookup of stored eval runs, and selection of a baseline for comparison."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from monitor.context import AppContext
from monitor.domain.errors import MonitorError
from monitor.evals import queries
from monitor.evals.core.results import EvalRun, Experiment
from monitor.evals.export import read_exported_run
from monitor.storage.database import Connection


class RunPage(Struct, frozen=True):
    """Consecutive runs, newest first. Their trials have only a case, a status and a score."""

    runs: list[EvalRun]
    #: The number of newer runs.
    offset: int
    total_count: int
    #: The `before_id` of the previous page. None if that is the first page, or there is none.
    previous_cursor: int | None

    @property
    def next_cursor(self) -> int | None:
        """The `before_id` of the next page, or None if this is the last."""
        has_more = self.offset + len(self.runs) < self.total_count
        return self.runs[-1].experiment.id if has_more else None


def load_run_page(
    context: AppContext, limit: int, suite: str = "", before_id: int | None = None
) -> RunPage:
    """Return up to `limit` runs whose id is less than `before_id`."""
    with context.db.begin_read() as tx:
        run_ids = queries.list_experiment_ids(tx, suite)
        experiments = queries.list_recent_experiments(tx, limit, suite, before_id=before_id)
        runs = queries.load_eval_run_summaries(tx, experiments)
    offset = run_ids.index(experiments[0].id) if experiments else len(run_ids)
    previous_cursor = run_ids[offset - limit - 1] if offset > limit else None
    return RunPage(runs, offset, len(run_ids), previous_cursor)


def list_baseline_choices(context: AppContext, run: EvalRun) -> tuple[list[Experiment], int | None]:
    """Return the suite's other runs, newest first, and the id of the best one to compare with.

    That is the default baseline of `run` or, if it has none, the best of all the others.
    """
    with context.db.begin_read() as tx:
        experiments = queries.list_recent_experiments(tx, None, run.experiment.suite)
        choices = [experiment for experiment in experiments if experiment.id != run.experiment.id]
        best_choice = _select_previous_run(tx, choices, run) or _select_baseline(tx, choices, run)
    return choices, best_choice.id if best_choice else None


def iter_eval_runs(context: AppContext, suite: str = "") -> Iterator[EvalRun]:
    """Yield all stored runs, or those of `suite`, oldest first, without text from production."""
    with context.db.begin_read() as tx:
        for experiment in reversed(queries.list_recent_experiments(tx, None, suite)):
            yield queries.load_eval_run(tx, experiment, include_production_text=False)


def find_exportable_run(context: AppContext, reference: str, suite: str = "") -> EvalRun:
    """Like `find_eval_run`, without text from production: erasure cannot reach an export."""
    run = find_eval_run(context, reference, suite)
    with context.db.begin_read() as tx:
        if queries.get_experiment(tx, run.experiment.id) != run.experiment:
            return run  # It is from an exported file.
        return queries.load_eval_run(tx, run.experiment, include_production_text=False)


def get_run_by_id(context: AppContext, run_id: int) -> EvalRun | None:
    with context.db.begin_read() as tx:
        experiment = queries.get_experiment(tx, run_id)
        return queries.load_eval_run(tx, experiment) if experiment else None


def find_eval_run(
    context: AppContext, reference: str, suite: str = "", baseline_for: EvalRun | None = None
) -> EvalRun:
    """Resolve `reference`: a run id, exported file, label, branch, commit prefix or `latest`.

    If several runs match, return the newest, or the best baseline for the run `baseline_for`.
    Raise MonitorError if none matches.
    """
    if reference.isdecimal() and (run := get_run_by_id(context, int(reference))):
        return run
    if Path(reference).is_file():
        return read_exported_run(Path(reference))
    with context.db.begin_read() as tx:
        candidates = queries.list_recent_experiments(
            tx, None if baseline_for else 1, suite, "" if reference == "latest" else reference
        )
        if baseline_for:
            experiment = _select_baseline(tx, candidates, baseline_for)
        else:
            experiment = candidates[0] if candidates else None
        if experiment:
            return queries.load_eval_run(tx, experiment)
    run_kind = "Baseline run" if baseline_for else "Eval run"
    suite_clause = f" of suite {suite}" if suite else ""
    raise MonitorError(
        f"{run_kind} {reference!r}{suite_clause} not found: it is not a file, or the id, label, "
        f"branch or commit of {'another' if baseline_for else 'a'} run in {context.db}. "
        "List the runs with `monitor eval list`."
    )


def find_run_pair(
    context: AppContext, before_reference: str, after_reference: str, suite: str = ""
) -> tuple[EvalRun, EvalRun]:
    """Return a baseline run and a newer run of the same suite.

    If `before_reference` is empty, the baseline is the best one that precedes the newer run.
    """
    if not suite and (before_reference.isdecimal() or Path(before_reference).is_file()):
        suite = find_eval_run(context, before_reference).experiment.suite
    after = find_eval_run(context, after_reference, suite)
    suite = after.experiment.suite
    before: EvalRun | None
    if before_reference:
        before = find_eval_run(context, before_reference, suite, baseline_for=after)
    else:
        before = _find_previous_run(context, after)
    if before is None or before.experiment == after.experiment:
        raise MonitorError(
            f"Suite {suite} has no other finished run to compare {after.experiment.title} with."
        )
    return before, after


def _find_previous_run(context: AppContext, run: EvalRun) -> EvalRun | None:
    with context.db.begin_read() as tx:
        candidates = queries.list_recent_experiments(tx, None, run.experiment.suite)
        baseline = _select_previous_run(tx, candidates, run)
        return queries.load_eval_run(tx, baseline) if baseline else None


def _select_previous_run(
    tx: Connection, candidates: Sequence[Experiment], run: EvalRun
) -> Experiment | None:
    """Return the best baseline among the `candidates` that are finished and older than `run`."""
    older_candidates = [
        candidate
        for candidate in candidates
        if candidate.ended_at is not None and candidate.sort_key < run.experiment.sort_key
    ]
    return _select_baseline(tx, older_candidates, run)


def _select_baseline(
    tx: Connection, candidates: Sequence[Experiment], run: EvalRun
) -> Experiment | None:
    """Return the best baseline for `run`. The first of `candidates` wins a tie."""
    experiment = run.experiment
    case_ids = {trial.case for trial in run.trials}

    def has_all_cases(candidate: Experiment) -> bool:
        if not candidate.partial:
            return True
        return experiment.partial and case_ids <= queries.list_case_ids(tx, candidate.id)

    best_candidate = None
    best_rank: tuple[bool, ...] = ()
    for candidate in candidates:
        if candidate == experiment:
            continue
        has_same_model = candidate.judge_model == experiment.judge_model
        rank = (candidate.ended_at is not None, has_all_cases(candidate), has_same_model)
        if all(rank):
            return candidate
        if rank > best_rank:
            best_candidate, best_rank = candidate, rank
    return best_candidate
