"""Export of labels to a file."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from monitor.calibration.core.checksums import (
    ExportState,
    compute_digest,
    compute_draw_checksum,
    compute_label_checksum,
)
from monitor.calibration.label_files import ANSWERS_KEY, build_csv_rows
from monitor.calibration.queries import labels
from monitor.context import AppContext
from monitor.domain.project import Project
from monitor.domain.timestamps import format_iso_timestamp
from monitor.sessions.export import serialize_csv_row
from monitor.storage import verdicts
from monitor.storage.database import Connection
from monitor.transcripts.redaction import PLACEHOLDER_PATTERN


def serialize_labels(
    context: AppContext, selected_projects: Sequence[Project], *, as_csv: bool
) -> Iterator[bytes]:
    """Return the lines of a JSON Lines or CSV file with every label of `selected_projects`."""
    rows = [row for project in selected_projects for row in export_label_rows(context, project)]
    if not as_csv:
        return (msgspec.json.encode(row) + b"\n" for row in rows)
    signal_names = [name for project in selected_projects for name in project.signals]
    # A label can have an answer to a signal that the project has since removed.
    signal_names += [name for row in rows for name in row[ANSWERS_KEY]]
    return map(serialize_csv_row, build_csv_rows(rows, dict.fromkeys(signal_names)))


def export_label_rows(context: AppContext, project: Project) -> Iterator[dict[str, Any]]:
    """Yield every label and skipped draw. A correction uses only the labels that have a `draw`."""
    with context.db.begin_read() as tx:
        for submitted in labels.iter_submitted_labels(tx, project.id):
            label = submitted.label
            draw_json = None
            if label.draw:
                checksum = compute_draw_checksum(submitted.thread_id, label.signals, label.draw)
                draw_json = msgspec.to_builtins(label.draw) | {"seal": checksum}
            state = ExportState(submitted.thread_id, compute_label_checksum(label), label.edit_kind)
            yield {
                "project": project.name,
                "thread_id": submitted.thread_id,
                "started_at": format_iso_timestamp(submitted.session_started_at),
                "revision": label.revision,
                "transcript": compute_transcript_digest(tx, label.session_id, label.revision),
                "labeller": label.labeller,
                "labelled_at": format_iso_timestamp(label.at),
                "note": label.note,
                "drawn": label.drawn,
                "draw": draw_json,
                "export_state": msgspec.to_builtins(state),
                ANSWERS_KEY: label.signals,
            }


def compute_transcript_digest(tx: Connection, session_id: int, revision: int) -> str | None:
    """Hash a stored transcript, without redaction placeholders, which differ between databases."""
    messages = verdicts.load_transcript(tx, session_id, revision)
    if not messages:
        return None
    return compute_digest(
        [(message.role, PLACEHOLDER_PATTERN.sub("", message.text)) for message in messages]
    )
