"""The review queue, and manual labels.

Answers may be strings, as a form submits them ("4", "true"), and blank answers are ignored. A
label that cannot be stored raises `InvalidLabelError`.

A `browser_id` owns the cases and labels of the console. The API has none, so there the `labeller`
name owns them.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from copy import replace
from itertools import count, groupby
from random import Random, SystemRandom

from msgspec import Struct

from monitor.calibration.core.labels import (
    MAX_LABELLER_LENGTH,
    MAX_NOTE_LENGTH,
    Draw,
    InvalidLabelError,
    Label,
    parse_answers,
    parse_labeller,
)
from monitor.calibration.draws import draw_pending_label
from monitor.calibration.queries import labels
from monitor.context import AppContext
from monitor.domain.conversation import Message
from monitor.domain.durations import MINUTE
from monitor.domain.project import Project
from monitor.domain.project_config import ProjectConfig
from monitor.domain.signals import SignalValue
from monitor.sessions.listing import find_session_by_id
from monitor.storage import verdicts
from monitor.storage.database import Connection
from monitor.storage.redaction_key import load_redaction_key
from monitor.transcripts.redaction import Redactor

#: A draw that is pending for longer is reassigned to the next labeller who requests a case.
DRAW_LEASE_SECONDS = 30 * MINUTE
#: How long a drawn label can be edited. After that, its labeller may have seen the verdict.
LABEL_EDIT_WINDOW_SECONDS = 10 * MINUTE

_SYSTEM_RNG = SystemRandom()


class SkipRejectedError(InvalidLabelError):
    """The case has an answer already, or was reassigned to another labeller."""


class ReviewCase(Struct, frozen=True):
    """A conversation to label. It contains nothing from the verdict, so the label is blind."""

    session_id: int
    revision: int
    messages: list[Message]
    draw: Draw


class ReviewProgress(Struct, frozen=True):
    """The number of labels of each kind. The field names are also JSON keys."""

    #: Submitted in the review queue.
    drawn: int = 0
    skipped: int = 0
    #: Assigned to a labeller, and not answered yet.
    waiting: int = 0
    #: Submitted on a session's page, or imported.
    picked: int = 0


def claim_next_case(
    context: AppContext,
    project: Project,
    since: float,
    labeller: str = "",
    rng: Random = _SYSTEM_RNG,
    *,
    until: float = math.inf,
    browser_id: str = "",
) -> ReviewCase | None:
    """Return the caller's case, drawn from the judged sessions that ended in [since, until).

    The same case is returned, for any period, until it is answered or skipped: a labeller who
    could avoid hard cases would bias the sample. Return None if every session is drawn.
    """
    labeller = parse_labeller(labeller)
    while True:
        # The search takes no lock, so that reviewing never blocks scoring.
        with context.db.begin_read() as tx:
            now = context.db.now(tx)
            label = (
                _find_own_draw(tx, project, labeller, browser_id)
                or labels.find_expired_draw(tx, project.id, now - DRAW_LEASE_SECONDS, since, until)
                or draw_pending_label(tx, project, since, until, now, rng)
            )
            if label is None or label.draw is None:
                return None
            stored_label = labels.find_drawn_label(tx, label.session_id, label.revision)
            messages = verdicts.load_transcript(tx, label.session_id, label.revision)
        case = ReviewCase(label.session_id, label.revision, messages or [], label.draw)
        has_recent_lease = (
            stored_label is not None
            and stored_label.is_owned_by(labeller, browser_id)
            and now - stored_label.at < DRAW_LEASE_SECONDS / 2
        )
        if messages and has_recent_lease:
            return case

        with context.db.lock_project(project.id) as (tx, _):
            # Retry if the session was erased or claimed since the search.
            if find_session_by_id(tx, label.session_id) is None:
                continue
            if labels.find_drawn_label(tx, label.session_id, label.revision) != stored_label:
                continue
            if not messages:
                # Retention deleted the transcript. The draw is nonresponse, so it counts as a skip.
                labels.save_labels(tx, project.id, [replace(label, waiting=False)])
                continue
            if _find_own_draw(tx, project, labeller, browser_id) in (None, stored_label):
                label = replace(label, labeller=labeller, browser_id=browser_id, at=now)
                labels.save_labels(tx, project.id, [label])
                return case


def find_drawn_case(context: AppContext, session_id: int, revision: int) -> ReviewCase | None:
    """Return the case of a session's revision, or None if the queue has not drawn it."""
    with context.db.begin_read() as tx:
        for label in labels.list_session_labels(tx, session_id):
            if label.draw and label.revision == revision:
                messages = verdicts.load_transcript(tx, session_id, revision)
                return ReviewCase(session_id, revision, messages or [], label.draw)
    return None


def list_browser_labels(context: AppContext, session_id: int, browser_id: str) -> list[Label]:
    """Return a browser's labels, skips and pending draws of the session, oldest first."""
    with context.db.begin_read() as tx:
        if find_session_by_id(tx, session_id) is None:
            return []
        session_labels = labels.list_session_labels(tx, session_id)
    return [label for label in session_labels if label.browser_id == browser_id]


def is_session_in_period(context: AppContext, session_id: int, since: float, until: float) -> bool:
    with context.db.begin_read() as tx:
        session = find_session_by_id(tx, session_id)
    return session is not None and since <= session.ended_at < until


def is_within_edit_window(label: Label, now: float) -> bool:
    return now - label.at <= LABEL_EDIT_WINDOW_SECONDS


def submit_label(
    context: AppContext,
    project: Project,
    session_id: int,
    revision: int,
    answers: Mapping[str, object],
    labeller: str = "",
    note: str = "",
    browser_id: str = "",
) -> Label:
    """Label a case from `claim_next_case`, and return the stored label.

    The owner's next submission within LABEL_EDIT_WINDOW_SECONDS replaces it. One that comes later,
    or after another labeller has answered or skipped the case, is stored as a manual label.
    """
    signals = _parse_required_answers(answers, project)
    label = Label(session_id, revision, labeller, signals, note, 0, browser_id=browser_id)
    return _save_label(context, project, label, is_from_queue=True)


def skip_case(
    context: AppContext,
    project: Project,
    session_id: int,
    revision: int,
    labeller: str = "",
    note: str = "",
    browser_id: str = "",
) -> Label:
    """Skip a case. The skip is stored, and widens the interval of the corrected rates.

    Raise SkipRejectedError if the skip would replace an answer, or end another labeller's case.
    """
    label = Label(session_id, revision, labeller, {}, note, 0, browser_id=browser_id)
    return _save_label(context, project, label, is_from_queue=True)


def label_session(
    context: AppContext,
    project: Project,
    session_id: int,
    revision: int,
    answers: Mapping[str, object],
    labeller: str = "",
    note: str = "",
    browser_id: str = "",
) -> Label:
    """Store a manual label. It merges with the labeller's earlier one, never with a drawn label."""
    signals = _parse_required_answers(answers, project)
    label = Label(session_id, revision, labeller, signals, note, 0, browser_id=browser_id)
    return _save_label(context, project, label, is_from_queue=False)


def list_session_labels(context: AppContext, session_id: int) -> list[Label]:
    """Return the labels and skips on every revision of the session, oldest first."""
    with context.db.begin_read() as tx:
        return [label for label in labels.list_session_labels(tx, session_id) if not label.waiting]


def get_review_progress(context: AppContext, project: Project) -> ReviewProgress:
    with context.db.begin_read() as tx:
        return ReviewProgress(**labels.count_labels_by_kind(tx, project.id))


def iter_labelled_conversations(
    context: AppContext, project: Project
) -> Iterator[tuple[str, list[Message], dict[str, SignalValue]]]:
    """Yield (id, messages, answers) for each labelled revision that still has a transcript.

    `answers` has the latest answer to each signal. The id is the thread id, with the suffix `#2`,
    `#3` and so on for further revisions or sessions of the same thread.
    """
    counts_by_thread: Counter[str] = Counter()
    with context.db.begin_read() as tx:
        groups = groupby(
            labels.iter_submitted_labels(tx, project.id),
            key=lambda row: (row.thread_id, row.label.session_id, row.label.revision),
        )
        for (thread_id, session_id, revision), rows in groups:
            answers: dict[str, SignalValue] = {}
            for row in rows:
                answers |= row.label.signals
            messages = verdicts.load_transcript(tx, session_id, revision) if answers else None
            if messages:
                counts_by_thread[thread_id] += 1
                number = counts_by_thread[thread_id]
                yield thread_id if number == 1 else f"{thread_id}#{number}", messages, answers


def sanitize_note(tx: Connection, note: str, config: ProjectConfig) -> str:
    """Validate `note`, and redact it, because labellers quote the conversation."""
    note = note.replace("\r\n", "\n").strip()
    if not note:
        return ""
    if len(note) > MAX_NOTE_LENGTH:
        raise InvalidLabelError(
            f"note must be at most {MAX_NOTE_LENGTH:,} characters, not {len(note):,}"
        )
    redact_text = Redactor(load_redaction_key(tx), config.redact_patterns, config.redact_exempt)
    # Placeholders can be longer than the text that they replace.
    return redact_text(note)[:MAX_NOTE_LENGTH]


def _parse_required_answers(
    answers: Mapping[str, object], project: Project
) -> dict[str, SignalValue]:
    signals = parse_answers(answers, project.signals)
    if not signals:
        raise InvalidLabelError(
            f"a label needs an answer to at least one of {', '.join(project.signals)}"
        )
    return signals


def _save_label(
    context: AppContext, project: Project, label: Label, *, is_from_queue: bool
) -> Label:
    """Validate and timestamp `label`, and store it as a drawn label or a manual one."""
    with context.db.lock_project(project.id) as (tx, _):
        _validate_revision(tx, project, label.session_id, label.revision)
        label = replace(
            label,
            labeller=parse_labeller(label.labeller),
            note=sanitize_note(tx, label.note, context.settings.get_project_config(project.name)),
            at=context.db.now(tx),
        )
        if is_from_queue:
            label = _attach_draw(tx, label)
        if not label.drawn:
            label = _merge_manual_label(tx, label)
        labels.save_labels(tx, project.id, [label])
    return label


def _attach_draw(tx: Connection, label: Label) -> Label:
    """Return `label` with its case's draw, or unchanged if an earlier answer must remain."""
    stored = labels.find_drawn_label(tx, label.session_id, label.revision)
    if stored is None:
        raise InvalidLabelError(
            f"the queue did not draw session {label.session_id}; label it on the session's page"
        )
    is_owner = stored.is_owned_by(label.labeller, label.browser_id)
    if stored.waiting:
        # The name is optional in each API request, so a missing one matches any other.
        has_browser = bool(stored.browser_id or label.browser_id)
        is_unnamed_request = not has_browser and "" in (stored.labeller, label.labeller)
        if label.is_skipped and not (is_owner or is_unnamed_request):
            raise SkipRejectedError(
                f"session {label.session_id} was reassigned to another labeller; "
                "continue with the next case"
            )
        return replace(label, draw=stored.draw)
    removes_answers = label.is_skipped and not stored.is_skipped
    if is_owner and is_within_edit_window(stored, label.at) and not removes_answers:
        return replace(label, at=stored.at, draw=stored.draw)
    if label.is_skipped:
        raise SkipRejectedError(
            f"session {label.session_id} is skipped or labelled already; "
            "continue with the next case"
        )
    return label


def _merge_manual_label(tx: Connection, label: Label) -> Label:
    """Merge `label` with the manual label of the same name, unless another browser submitted that.

    In that case, add a number to the name of `label`, so that both labels are kept.
    """
    name = label.labeller
    numbers = count(2)
    while stored := labels.find_manual_label(tx, label.session_id, label.revision, label.labeller):
        if not label.browser_id or stored.browser_id in ("", label.browser_id):
            return label.merge_earlier_label(stored)
        suffix = f" ({next(numbers)})"
        label = replace(label, labeller=name[: MAX_LABELLER_LENGTH - len(suffix)].rstrip() + suffix)
    return label


def _validate_revision(tx: Connection, project: Project, session_id: int, revision: int) -> None:
    session = find_session_by_id(tx, session_id)
    if session is None or session.project_id != project.id:
        raise InvalidLabelError(
            f"{project.name} has no session {session_id}; it may have been erased"
        )
    if not 1 <= revision <= session.revision:
        raise InvalidLabelError(
            f"session {session_id} has no revision {revision}; one is created each time it closes"
        )


def _find_own_draw(
    tx: Connection, project: Project, labeller: str, browser_id: str
) -> Label | None:
    """Return the pending draw that the caller holds."""
    pending_labels = labels.list_pending_labels(tx, project.id)
    return next(
        (label for label in pending_labels if label.is_owned_by(labeller, browser_id)), None
    )
