"""SQL queries on the `experiments` and `trials` tables."""

import copy
from collections.abc import Iterable, Sequence

import msgspec
from sqlalchemy import func, or_, select

from monitor.domain.json import encode_json
from monitor.evals.core.results import EvalRun, Experiment, Trial
from monitor.storage.database import Connection
from monitor.storage.schema import experiments, trial_texts, trials
from monitor.storage.upserts import insert_missing_rows

#: The largest value of the 32-bit `id` column. PostgreSQL rejects a larger parameter.
_MAX_EXPERIMENT_ID = 2**31 - 1
_MIN_COMMIT_PREFIX_LENGTH = 4
_TRIAL_DECODER = msgspec.json.Decoder(Trial)


def insert_experiment(tx: Connection, experiment: Experiment) -> Experiment:
    """Insert `experiment`, and return a copy with its assigned id."""
    row = msgspec.structs.asdict(experiment)
    del row["id"]
    experiment_id = tx.scalar(experiments.insert().returning(experiments.c.id), row)
    return copy.replace(experiment, id=experiment_id)


def insert_trials(
    tx: Connection, experiment_id: int, indexed_trials: Iterable[tuple[int, Trial]]
) -> None:
    """Insert pairs of an index in the run and a trial. Indexes already stored are skipped."""
    rows = [
        {
            "experiment_id": experiment_id,
            "position": index,
            "case_id": trial.case,
            "status": trial.status,
            "score": trial.score,
            "body": encode_json(trial),
        }
        for index, trial in indexed_trials
    ]
    insert_missing_rows(tx, trials, rows)


def insert_trial_texts(
    tx: Connection, experiment_id: int, linked_trials: Iterable[tuple[int, int, Trial]]
) -> None:
    """Insert triples of an index, a session id and a trial that is erased with that session."""
    rows = [
        {
            "experiment_id": experiment_id,
            "position": index,
            "session_id": session_id,
            "body": encode_json(trial),
        }
        for index, session_id, trial in linked_trials
    ]
    insert_missing_rows(tx, trial_texts, rows)


def mark_experiment_finished(tx: Connection, experiment_id: int, ended_at: float) -> None:
    statement = experiments.update().where(experiments.c.id == experiment_id)
    tx.execute(statement, {"ended_at": ended_at})


def get_experiment(tx: Connection, experiment_id: int) -> Experiment | None:
    if not 0 < experiment_id <= _MAX_EXPERIMENT_ID:
        return None
    row = tx.execute(select(experiments).where(experiments.c.id == experiment_id)).first()
    return Experiment(**row._mapping) if row else None


def list_recent_experiments(
    tx: Connection,
    limit: int | None,
    suite: str = "",
    reference: str = "",
    before_id: int | None = None,
) -> list[Experiment]:
    """Return experiments, newest first. `reference` is a label, branch or commit prefix."""
    columns = experiments.c
    query = select(experiments).order_by(columns.id.desc()).limit(limit)
    if suite:
        query = query.where(columns.suite == suite)
    if reference:
        conditions = [columns.label == reference, columns.branch == reference]
        if len(reference) >= _MIN_COMMIT_PREFIX_LENGTH:
            conditions.append(columns.commit.startswith(reference.lower(), autoescape=True))
        query = query.where(or_(*conditions))
    if before_id is not None:
        query = query.where(columns.id < min(max(before_id, 0), _MAX_EXPERIMENT_ID))
    return [Experiment(**row._mapping) for row in tx.execute(query)]


def list_experiment_ids(tx: Connection, suite: str = "") -> list[int]:
    """Return the ids of all experiments, or those of `suite`, newest first."""
    query = select(experiments.c.id).order_by(experiments.c.id.desc())
    return list(tx.scalars(query.where(experiments.c.suite == suite) if suite else query))


def list_case_ids(tx: Connection, experiment_id: int) -> set[str]:
    return set(tx.scalars(select(trials.c.case_id).where(trials.c.experiment_id == experiment_id)))


def load_eval_run(
    tx: Connection, experiment: Experiment, *, include_production_text: bool = True
) -> EvalRun:
    """Load all stored trials of `experiment`, in plan order."""
    query = select(trials.c.body)
    if include_production_text:
        is_same_trial = (trial_texts.c.experiment_id == trials.c.experiment_id) & (
            trial_texts.c.position == trials.c.position
        )
        query = select(func.coalesce(trial_texts.c.body, trials.c.body)).select_from(
            trials.outerjoin(trial_texts, is_same_trial)
        )
    query = query.where(trials.c.experiment_id == experiment.id).order_by(trials.c.position)
    return EvalRun(experiment, [_TRIAL_DECODER.decode(body) for body in tx.scalars(query)])


def load_eval_run_summaries(
    tx: Connection, selected_experiments: Sequence[Experiment]
) -> list[EvalRun]:
    """Load runs for a listing. Their trials have only a case, a status and a score."""
    trials_by_id: dict[int, list[Trial]] = {
        experiment.id: [] for experiment in selected_experiments
    }
    columns = trials.c["experiment_id", "case_id", "status", "score"]
    query = select(*columns).where(trials.c.experiment_id.in_(trials_by_id))
    for experiment_id, case_id, status, score in tx.execute(query):
        trials_by_id[experiment_id].append(Trial(case=case_id, status=status, score=score))
    return [EvalRun(experiment, trials_by_id[experiment.id]) for experiment in selected_experiments]
