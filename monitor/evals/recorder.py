"""Incremental storage of a run, so that an interrupted run keeps its finished trials."""

import copy
import time
from collections.abc import Sequence

from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.evals import queries
from monitor.evals.core.results import Experiment, Trial
from monitor.evals.core.withholding import withhold_text
from monitor.evals.planner import EvalPlan
from monitor.evals.sources import lock_source_sessions
from monitor.git import get_git_checkout
from monitor.storage.database import Connection
from monitor.storage.redaction_key import load_redaction_key
from monitor.transcripts.redaction import Redactor


class EvalRecorder:
    """Writes one run to the database. All methods block, and the caller must `close` it."""

    def __init__(self, settings: Settings, plan: EvalPlan) -> None:
        self._plan = plan
        self._cases_by_id = {planned_case.id: planned_case for planned_case in plan.cases}
        self._db = AppContext.from_settings(settings).db
        self._checkout = get_git_checkout(plan.document.path.parent)
        #: None until `create_experiment` is called.
        self.experiment: Experiment | None = None
        with self._db.begin_read() as tx:
            self.redactor = Redactor(
                load_redaction_key(tx), settings.redact_patterns, settings.redact_exempt
            )

    def create_experiment(self, label: str, judge_model: str, started_at: float) -> None:
        """Store the run's metadata."""
        experiment = Experiment(
            suite=self._plan.name,
            label=label,
            commit=self._checkout.commit,
            branch=self._checkout.branch,
            dirty=self._checkout.dirty,
            judge_model=judge_model,
            partial=self._plan.is_partial,
            cases=len(self._plan.cases),
            repeats=self._plan.repeat_count,
            started_at=started_at,
        )
        with self._db.begin_write() as tx:
            self.experiment = queries.insert_experiment(tx, experiment)

    def save_trials(
        self, indexed_trials: Sequence[tuple[int, Trial]], *, is_last_batch: bool
    ) -> None:
        """Store pairs of an index and a trial. If `is_last_batch`, mark the run as finished."""
        assert self.experiment, "create_experiment must be called first"
        with self._db.begin_write() as tx:
            self._insert_trials(tx, self.experiment.id, indexed_trials)
            if is_last_batch:
                ended_at = time.time()
                queries.mark_experiment_finished(tx, self.experiment.id, ended_at)
                self.experiment = copy.replace(self.experiment, ended_at=ended_at)

    def close(self) -> None:
        self._db.close()

    def _insert_trials(
        self, tx: Connection, experiment_id: int, indexed_trials: Sequence[tuple[int, Trial]]
    ) -> None:
        """Insert trials. The text of a case with a `source` is stored only with that session."""
        storable_trials = []
        production_trials = []
        for index, trial in indexed_trials:
            planned_case = self._cases_by_id[trial.case]
            case = planned_case.case
            if case.source:
                production_trials.append((index, case.source, trial))
                trial = withhold_text(
                    trial, self._plan.suite, case, planned_case.checklist, self.redactor
                )
            storable_trials.append((index, trial))
        queries.insert_trials(tx, experiment_id, storable_trials)
        if production_trials:
            session_ids = lock_source_sessions(tx, (source for _, source, _ in production_trials))
            linked_trials = [
                (index, session_ids[source], trial)
                for index, source, trial in production_trials
                if source in session_ids
            ]
            queries.insert_trial_texts(tx, experiment_id, linked_trials)
