"""Import of labels from a file. `core.import_plan` has the rules."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

from msgspec import Struct

from monitor.calibration.core.import_plan import (
    ImportMode,
    ImportPlan,
    ImportRow,
    OutcomeKind,
    RowOutcome,
)
from monitor.calibration.core.labels import InvalidLabelError
from monitor.calibration.label_files import read_labels
from monitor.calibration.label_rows import resolve_row
from monitor.calibration.queries import labels
from monitor.context import AppContext
from monitor.domain.project import Project
from monitor.sources.files import InvalidRecord
from monitor.storage import sessions

#: The number of rows per read transaction, and of revisions per write transaction.
IMPORT_BATCH_SIZE = 100

#: By session id and revision.
type _RowsByRevision = dict[tuple[int, int], list[ImportRow]]


class LabelImportResult(Struct, frozen=True):
    """The outcomes of one import, by line number. Each record of the file has at least one."""

    outcomes: list[RowOutcome]

    def count_outcomes(self, kind: OutcomeKind) -> int:
        return sum(outcome.kind == kind for outcome in self.outcomes)


def import_label_file(
    context: AppContext,
    selected_projects: Sequence[Project],
    path: Path,
    *,
    force: bool = False,
    dry_run: bool = False,
) -> LabelImportResult:
    """Import each valid record of `path`. Raise MonitorError if the entire file is unreadable.

    An export without edits or errors reverts the edits that were imported after it. In any other
    file, unedited rows revert nothing, because several people may each edit a copy of one export.
    `force` lets every row replace its label, and `dry_run` stores nothing.
    """
    rows_by_project, outcomes = _read_rows(context, selected_projects, path)
    is_unedited_export = not outcomes and all(
        row.state == "unedited"
        for rows_by_revision in rows_by_project.values()
        for rows in rows_by_revision.values()
        for row in rows
    )
    mode: ImportMode = "force" if force else "undo" if is_unedited_export else "merge"
    for project_id, rows_by_revision in rows_by_project.items():
        for batch in batched(rows_by_revision.items(), IMPORT_BATCH_SIZE, strict=False):
            outcomes += _import_batch(context, project_id, dict(batch), mode, dry_run=dry_run)
    return LabelImportResult(sorted(outcomes, key=lambda outcome: outcome.line_number))


def _read_rows(
    context: AppContext, selected_projects: Sequence[Project], path: Path
) -> tuple[dict[int, _RowsByRevision], list[RowOutcome]]:
    """Return the valid rows of `path` by project id, and an error for each other record."""
    signal_names = dict.fromkeys(name for project in selected_projects for name in project.signals)
    rows_by_project: dict[int, _RowsByRevision] = defaultdict(lambda: defaultdict(list))
    errors = []
    now = context.now()
    for batch in batched(read_labels(path, signal_names), IMPORT_BATCH_SIZE, strict=False):
        with context.db.begin_read() as tx:
            for record in batch:
                if isinstance(record, InvalidRecord):
                    errors.append(RowOutcome(record.position, "error", record.error_message))
                    continue
                try:
                    project, row = resolve_row(tx, context.settings, selected_projects, record, now)
                except InvalidLabelError as error:
                    errors.append(RowOutcome(record.line_number, "error", str(error)))
                else:
                    revision_key = row.label.session_id, row.label.revision
                    rows_by_project[project.id][revision_key].append(row)
    return rows_by_project, errors


def _import_batch(
    context: AppContext, project_id: int, batch: _RowsByRevision, mode: ImportMode, *, dry_run: bool
) -> list[RowOutcome]:
    outcomes = []
    with context.db.lock_project(project_id) as (tx, _):
        now = context.db.now(tx)
        sessions_by_id = sessions.get_sessions_by_id(tx, {session_id for session_id, _ in batch})
        saved_labels = []
        for (session_id, revision), rows in batch.items():
            if session_id not in sessions_by_id:
                message = "the thread was erased during the import"
                outcomes += [RowOutcome(row.line_number, "error", message) for row in rows]
                continue
            session_labels = labels.list_session_labels(tx, session_id)
            stored_labels = [label for label in session_labels if label.revision == revision]
            plan = ImportPlan(rows, stored_labels, mode, now)
            outcomes += plan.outcomes
            if not dry_run:
                saved_labels += plan.saved_labels
                for label in plan.deleted_labels:
                    labels.delete_manual_label(tx, label)
        labels.save_labels(tx, project_id, saved_labels)
    return outcomes
