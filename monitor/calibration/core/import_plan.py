"""The rules by which the rows of a label file change the stored labels of one revision.

The answers of a drawn label never change: its editor may have seen the verdict, and would correct
only the disagreements. An edited drawn row therefore becomes a manual label.
"""

from collections.abc import Iterable, Sequence
from copy import replace
from typing import Literal

from msgspec import Struct

from monitor.calibration.core.checksums import compute_label_checksum
from monitor.calibration.core.labels import Draw, Label
from monitor.domain.durations import MINUTE
from monitor.domain.signals import format_signal_value

#: A spreadsheet may round a timestamp by this much.
TIMESTAMP_TOLERANCE_SECONDS = 1.0

#: Whether a row differs from its export. It is "unknown" if it has no checksum to compare with.
type RowState = Literal["unedited", "edited", "unknown"]
#: "merge" applies edits and newer rows. "undo" also reverts the edits of earlier imports. "force"
#: lets every row replace its label.
type ImportMode = Literal["merge", "undo", "force"]
#: "kept" means that the stored label is newer than an unedited row.
type OutcomeKind = Literal["imported", "unchanged", "removed", "kept", "error"]
#: The labeller of a manual label, or None for the revision's drawn label.
type _LabelKey = str | None


class ImportRow(Struct, frozen=True):
    """A valid row of a label file."""

    line_number: int
    #: Without a draw. Its `edit_kind` is the exported one.
    label: Label
    state: RowState
    #: The checksum of the label when it was exported, or "".
    exported_checksum: str = ""
    draw: Draw | None = None
    #: Whether the thread, the answers and `draw` are as exported.
    is_draw_verified: bool = False


class RowOutcome(Struct, frozen=True):
    """What an import did with one row, or with a stored label that the row supersedes."""

    line_number: int
    kind: OutcomeKind
    #: Empty for an unchanged label, and for a new label that is not an edit.
    message: str = ""
    #: Whether a drawn label or skip was added. Nothing else can change a corrected rate.
    adds_draw: bool = False


class ImportPlan:
    """The writes that import the rows of one revision, and the outcome of each row."""

    def __init__(
        self, rows: Sequence[ImportRow], stored: Iterable[Label], mode: ImportMode, now: float
    ) -> None:
        self._mode = mode
        self._now = now
        self._labels: dict[_LabelKey, Label] = {
            None if label.drawn else label.labeller: label for label in stored
        }
        self._changed_keys: set[_LabelKey] = set()
        #: The earlier rows of the file that address each label, merged into one.
        self._rows_by_key: dict[_LabelKey, ImportRow] = {}
        self.outcomes: list[RowOutcome] = []
        self.deleted_labels: list[Label] = []
        # Edits come first, so that an unedited row for the same label cannot revert them.
        for row in sorted(rows, key=lambda row: row.state == "unedited"):
            self.outcomes.append(self._apply_row(row))
        self._revert_added_labels([row for row in rows if row.exported_checksum or row.draw])

    @property
    def saved_labels(self) -> list[Label]:
        return [label for key, label in self._labels.items() if key in self._changed_keys]

    def _apply_row(self, row: ImportRow) -> RowOutcome:
        key = None if self._addresses_drawn_label(row) else row.label.labeller
        if key is not None and not row.label.signals:
            return RowOutcome(row.line_number, "error", "the row has no answer to any signal")
        if earlier_row := self._rows_by_key.get(key):
            if outcome := _check_duplicate_row(row, earlier_row):
                return outcome
            merged_label = row.label.merge_earlier_label(earlier_row.label)
            self._rows_by_key[key] = replace(earlier_row, label=merged_label)
        else:
            self._rows_by_key[key] = row
        stored = self._labels.get(key)
        if stored is None or stored.waiting:
            return self._add_label(key, row)
        return self._update_label(key, row, stored)

    def _addresses_drawn_label(self, row: ImportRow) -> bool:
        stored = self._labels.get(None)
        if stored is not None and stored.draw != row.draw:
            return False
        if stored is None or stored.waiting:
            return row.is_draw_verified
        has_same_answers = row.is_draw_verified or row.label.signals == stored.signals
        return row.state == "unedited" or (
            has_same_answers and row.label.labeller == stored.labeller
        )

    def _add_label(self, key: _LabelKey, row: ImportRow) -> RowOutcome:
        if key is None:
            self._save_label(key, replace(row.label, draw=row.draw))
            return RowOutcome(row.line_number, "imported", adds_draw=True)
        if row.state != "edited" and not row.draw:
            self._save_label(key, row.label)
            return RowOutcome(row.line_number, "imported")
        label = row.label
        if row.state == "edited":
            label = replace(label, at=self._now, edit_kind="added")
        self._save_label(key, label)
        message = f"added a {_format_label_name(label)} ({_format_answers(label)})"
        return RowOutcome(row.line_number, "imported", message + self._describe_effect(row))

    def _update_label(self, key: _LabelKey, row: ImportRow, stored: Label) -> RowOutcome:
        label = replace(row.label, draw=stored.draw, browser_id=stored.browser_id)
        if row.state == "unknown":
            label = label.merge_earlier_label(stored)
        if compute_label_checksum(label) == compute_label_checksum(stored):
            return RowOutcome(row.line_number, "unchanged")
        name = _format_label_name(stored)
        changes = _format_changes(stored, label)
        if stored.drawn and (label.signals, label.labeller) != (stored.signals, stored.labeller):
            return _reject_row(row, f"the {name} was changed in the review queue after the export")
        if not self._can_replace_label(row, stored):
            return _reject_row(
                row,
                f"the {name} was saved later than this row, or separately from it",
                f"pass --force to apply the row ({changes})",
            )
        if row.state == "edited":
            label = replace(label, at=self._now, edit_kind=stored.edit_kind or "changed")
        if stored.drawn:
            label = replace(label, at=stored.at)
        self._save_label(key, label)
        effect = "; corrected rates do not change" if stored.drawn else self._describe_effect(row)
        return RowOutcome(row.line_number, "imported", f"changed the {name} ({changes}){effect}")

    def _can_replace_label(self, row: ImportRow, stored: Label) -> bool:
        if self._mode == "force":
            return True
        row_age = stored.at - row.label.at
        match row.state:
            case "edited" if row.draw and not stored.drawn:
                return stored.edit_kind == "added"
            case "edited":
                is_current = row.exported_checksum == compute_label_checksum(stored)
                return is_current or bool(stored.edit_kind)
            case "unedited":
                is_newer = row_age < -TIMESTAMP_TOLERANCE_SECONDS
                return is_newer or (self._mode == "undo" and bool(stored.edit_kind))
        # A spreadsheet may save a time without its seconds.
        return row_age < (TIMESTAMP_TOLERANCE_SECONDS if row.label.at % MINUTE else MINUTE)

    def _revert_added_labels(self, exported_rows: Sequence[ImportRow]) -> None:
        """Remove or report each label that an imported edit added, and that the file lacks."""
        if not exported_rows:
            return
        line_number = exported_rows[0].line_number
        labellers = {row.label.labeller for row in exported_rows}
        for key, label in self._labels.items():
            if key is None or key in self._rows_by_key or label.edit_kind != "added":
                continue
            description = (
                f"the {_format_label_name(label)} ({_format_answers(label)}), "
                "which the import of an edited file added"
            )
            # A label under another name may be a second person's opinion.
            if self._mode == "force" or (self._mode == "undo" and key in labellers):
                self.deleted_labels.append(label)
                outcome = RowOutcome(line_number, "removed", f"removed {description}")
            else:
                message = f"kept {description}; pass --force to remove it"
                outcome = RowOutcome(line_number, "kept", message)
            self.outcomes.append(outcome)

    def _describe_effect(self, row: ImportRow) -> str:
        drawn = self._labels.get(None)
        if row.draw and drawn and drawn.signals:
            return f"; corrected rates still use the drawn label ({_format_answers(drawn)})"
        return "; corrected rates do not use picked labels"

    def _save_label(self, key: _LabelKey, label: Label) -> None:
        self._labels[key] = label
        self._changed_keys.add(key)


def _check_duplicate_row(row: ImportRow, earlier_row: ImportRow) -> RowOutcome | None:
    """Return the outcome of a second row for one label, or None if the two do not conflict."""
    label, earlier = row.label, earlier_row.label
    if compute_label_checksum(label) == compute_label_checksum(earlier):
        return None
    is_compatible = (
        label.merge_earlier_label(earlier).signals == (earlier.merge_earlier_label(label).signals)
        and len({label.note, earlier.note} - {""}) < 2
    )
    if is_compatible and row.state == earlier_row.state == "unknown":
        return None
    return _reject_row(
        row,
        f"line {earlier_row.line_number} sets the same label differently",
        "" if row.state == "unedited" else "remove one row, or give it another labeller",
    )


def _reject_row(row: ImportRow, reason: str, advice: str = "") -> RowOutcome:
    """Report a row that was not applied. That is an error unless it is known to have no edit."""
    kind: OutcomeKind = "kept" if row.state == "unedited" else "error"
    return RowOutcome(
        row.line_number, kind, "; ".join(filter(None, (f"not applied: {reason}", advice)))
    )


def _format_label_name(label: Label) -> str:
    kind = "drawn label" if label.drawn else "picked label"
    return f"{kind} of {label.labeller!r}" if label.labeller else f"{kind} without a labeller"


def _format_answers(label: Label) -> str:
    return ", ".join(
        f"{name} {format_signal_value(value)}" for name, value in sorted(label.signals.items())
    )


def _format_changes(old: Label, new: Label) -> str:
    """List the differences. A note may quote the conversation, so its text is omitted."""
    changes = []
    for name in sorted(old.signals | new.signals):
        values = [label.signals.get(name, "(blank)") for label in (old, new)]
        if values[0] != values[1]:
            changes.append(f"{name} {' -> '.join(map(format_signal_value, values))}")
    if old.note.split() != new.note.split():
        changes.append("note replaced" if new.note else "note removed")
    return ", ".join(changes)
