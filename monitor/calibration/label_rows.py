"""Validation of the rows of a label file, and lookup of the revision that each one labels."""

from collections.abc import Sequence
from copy import replace

import msgspec

from monitor.calibration.core.checksums import (
    ExportState,
    compute_draw_checksum,
    compute_label_checksum,
)
from monitor.calibration.core.import_plan import TIMESTAMP_TOLERANCE_SECONDS, ImportRow, RowState
from monitor.calibration.core.labels import (
    MAX_QUOTED_NAME_LENGTH,
    Draw,
    InvalidLabelError,
    Label,
    parse_answers,
    parse_labeller,
)
from monitor.calibration.core.spreadsheet_values import is_spreadsheet_rewrite, is_spreadsheet_value
from monitor.calibration.label_export import compute_transcript_digest
from monitor.calibration.label_files import LabelRow
from monitor.calibration.queries import labels
from monitor.calibration.review import sanitize_note
from monitor.config.settings import Settings
from monitor.domain.project import Project
from monitor.domain.session import Session, normalize_thread_id
from monitor.domain.signals import SignalValue, format_signal_value
from monitor.storage import retention
from monitor.storage.database import Connection

#: A longer revision number could overflow an integer column.
MAX_REVISION_DIGITS = 8


def resolve_row(
    tx: Connection,
    settings: Settings,
    selected_projects: Sequence[Project],
    row: LabelRow,
    now: float,
) -> tuple[Project, ImportRow]:
    """Return the project of `row`, and its validated form. Raise InvalidLabelError if invalid."""
    thread_id = row.get_text("thread_id")
    export_state = _decode_field(row, "export_state", ExportState)
    if export_state and is_spreadsheet_rewrite(thread_id, export_state.thread_id):
        thread_id = export_state.thread_id
    else:
        # Without a match, the row was copied to another thread.
        export_state = None
    project, thread_sessions = _find_thread_sessions(
        tx, selected_projects, row, thread_id, is_exact_id=export_state is not None
    )
    session, revision = _resolve_revision(tx, thread_sessions, row)
    draw = _decode_field(row, "draw", Draw)
    checksum = export_state.checksum if export_state else ""
    source = _find_source_label(tx, session.id, revision, row, draw, checksum)
    label = Label(
        session_id=session.id,
        revision=revision,
        labeller=parse_labeller(row.get_text("labeller")),
        signals=_parse_row_answers(row, project, source),
        note=row.get_text("note"),
        at=row.get_timestamp("labelled_at") or now,
        edit_kind=export_state.edit_kind if export_state else "",
    )
    if source:
        # Deleting a column does not edit its values.
        omitted_fields = {"labeller", "note"} - row.fields.keys()
        label = replace(label, **{name: getattr(source, name) for name in omitted_fields})
        draw = draw if "draw" in row.fields else source.draw
    drawn_text = row.get_text("drawn").strip().lower()
    if checksum and drawn_text == ("false" if draw else "true"):
        raise InvalidLabelError("drawn and draw cannot be edited; restore their exported values")
    is_draw_verified = draw is not None and _verify_draw(row, session.thread_id, label, draw)

    state: RowState = "unknown"
    if checksum:
        state = "unedited" if compute_label_checksum(label) == checksum else "edited"
    elif row.get_text("draw").strip() and not is_draw_verified:
        state = "edited"
    note = sanitize_note(tx, label.note, settings.get_project_config(project.name))
    label = replace(label, note=note)
    return project, ImportRow(row.line_number, label, state, checksum, draw, is_draw_verified)


def _find_source_label(
    tx: Connection, session_id: int, revision: int, row: LabelRow, draw: Draw | None, checksum: str
) -> Label | None:
    """Return the stored label from which `row` was exported, if there is one."""
    if not (draw or checksum):
        return None
    candidates = [
        label
        for label in labels.list_session_labels(tx, session_id)
        if label.revision == revision and not label.waiting
        if label.draw == draw or "draw" not in row.fields
    ]
    labeller = row.get_text("labeller").strip()
    matches = [label for label in candidates if compute_label_checksum(label) == checksum]
    matches += [label for label in candidates if draw or label.labeller == labeller]
    return matches[0] if matches else None


def _parse_row_answers(
    row: LabelRow, project: Project, source: Label | None
) -> dict[str, SignalValue]:
    """Parse the row's answers, and keep those of `source` that it repeats or has no column for.

    A repeated answer is not validated, because the judge may have dropped its signal or value.
    """
    kept_answers = {
        name: value
        for name, value in (source.signals if source else {}).items()
        if (row.is_csv and name not in row.answers)
        or format_signal_value(row.answers.get(name, "")) == format_signal_value(value)
    }
    other_answers = {name: value for name, value in row.answers.items() if name not in kept_answers}
    return kept_answers | parse_answers(other_answers, project.signals)


def _find_thread_sessions(
    tx: Connection,
    selected_projects: Sequence[Project],
    row: LabelRow,
    thread_id: str,
    *,
    is_exact_id: bool,
) -> tuple[Project, list[Session]]:
    """Return the project of the row's thread, and the thread's sessions that have a revision."""
    thread_id = normalize_thread_id(thread_id)
    if not thread_id.strip():
        raise InvalidLabelError("thread_id is missing")
    project_name = row.get_text("project").strip()
    candidates = [project for project in selected_projects if project_name in ("", project.name)]
    if not candidates:
        project_names = ", ".join(project.name for project in selected_projects)
        raise InvalidLabelError(
            f"project must be one of {project_names}, not {project_name[:MAX_QUOTED_NAME_LENGTH]!r}"
        )

    for candidate_id in (thread_id, thread_id.strip()):
        matches = []
        for project in candidates:
            thread_sessions = retention.list_thread_sessions(tx, project.id, candidate_id)
            if closed_sessions := [session for session in thread_sessions if session.revision]:
                matches.append((project, closed_sessions))
        if len(matches) > 1:
            raise InvalidLabelError("several projects have this thread; select one with --project")
        if matches:
            return matches[0]
    advice = "check the id, or ingest the conversation first"
    if not is_exact_id and is_spreadsheet_value(thread_id):
        advice = (
            "a spreadsheet may have rewritten it, as 00123 to 123; "
            "restore the id in a column that is formatted as text"
        )
    raise InvalidLabelError(
        f"no closed session has the thread id {thread_id[:MAX_QUOTED_NAME_LENGTH]!r}; {advice}"
    )


def _resolve_revision(
    tx: Connection, thread_sessions: list[Session], row: LabelRow
) -> tuple[Session, int]:
    """Return the session and revision that `row` labels.

    Another database may number revisions differently, so the transcript digest takes precedence.
    """
    session = _select_session(thread_sessions, row.get_timestamp("started_at"))
    revision_text = row.get_text("revision").strip().removesuffix(".0")
    if revision_text and not (
        revision_text.isdecimal() and len(revision_text) <= MAX_REVISION_DIGITS
    ):
        raise InvalidLabelError("revision must be a whole number")
    expected_digest = row.get_text("transcript").strip()

    if session:
        revision = int(revision_text or session.revision)
        # The stored digest is None if retention has deleted the transcript.
        if 1 <= revision <= session.revision and (
            not expected_digest
            or compute_transcript_digest(tx, session.id, revision) in (None, expected_digest)
        ):
            return session, revision
    if expected_digest:
        return _find_revision_by_digest(tx, thread_sessions, expected_digest)
    if session:
        raise InvalidLabelError(f"the session has no revision {revision_text}")
    raise InvalidLabelError(
        "the thread has several sessions; set started_at to the value from `monitor export`"
    )


def _select_session(thread_sessions: list[Session], started_at: float | None) -> Session | None:
    """Return the session that contains `started_at`, or else the only one. None if ambiguous."""
    if started_at is None or len(thread_sessions) == 1:
        unmerged = [session for session in thread_sessions if session.state != "merged"]
        return unmerged[0] if len(unmerged) == 1 else None
    tolerance = TIMESTAMP_TOLERANCE_SECONDS
    containing = [
        session
        for session in thread_sessions
        if session.started_at - tolerance <= started_at <= session.ended_at + tolerance
    ]
    return min(containing, key=lambda session: abs(session.started_at - started_at), default=None)


def _find_revision_by_digest(
    tx: Connection, thread_sessions: list[Session], digest: str
) -> tuple[Session, int]:
    for session in thread_sessions:
        for revision in range(1, session.revision + 1):
            if compute_transcript_digest(tx, session.id, revision) == digest:
                return session, revision
    raise InvalidLabelError("no stored revision of the thread matches the labelled transcript")


def _decode_field[T](row: LabelRow, name: str, field_type: type[T]) -> T | None:
    """Decode a field that an export wrote as JSON. Return None if it is missing or invalid."""
    try:
        return msgspec.json.decode(row.get_text(name), type=field_type, strict=False)
    except msgspec.DecodeError:
        return None


def _verify_draw(row: LabelRow, thread_id: str, label: Label, draw: Draw) -> bool:
    """Return whether `draw` is valid and the row has its checksum.

    An edited or copied row still has a draw, but is not a blind label on a random session.
    """
    is_valid = draw.pool >= 1 and draw.probability > 0
    return is_valid and compute_draw_checksum(thread_id, label.signals, draw) in row.get_text(
        "draw"
    )
