"""Human labels. A label is one person's answers for one revision of a session."""

import re
from collections.abc import Mapping
from copy import replace
from typing import Literal

from msgspec import Struct

from monitor.domain.errors import MonitorError
from monitor.domain.signals import Signal, SignalValue, normalize_name

MAX_NOTE_LENGTH = 2000
MAX_LABELLER_LENGTH = 100
#: Error messages quote at most this many characters of a name from the input.
MAX_QUOTED_NAME_LENGTH = 64
#: Joiners, direction marks and emoji tags. Names contain them, but `str.isprintable` rejects them.
_ALLOWED_FORMAT_CHARACTERS = re.compile("[\u200c-\u200f\U000e0020-\U000e007f]")

#: Whether the import of an edited export "added" a label or "changed" it last, or else "".
type EditKind = Literal["", "added", "changed"]


class InvalidLabelError(MonitorError):
    """A label is invalid, and was not stored."""


class Draw(Struct, frozen=True):
    """The sampling design under which the review queue selected a session.

    The field names are also column names, keys of exported labels and inputs of their checksum.
    """

    at: float
    #: The sampling frame: the judged sessions that ended from `since` to `until`, inclusive.
    since: float
    until: float
    #: The sum of the sampling weights of the frame's sessions that were not yet drawn.
    pool: float
    #: The session's selection probability in this draw: its sampling weight divided by `pool`.
    probability: float


class Label(Struct, frozen=True):
    """A label, a skipped draw or a pending draw. The field names are also column names."""

    session_id: int
    revision: int
    labeller: str
    #: Answers to any of the project's signals. Empty for a skipped or pending draw.
    signals: dict[str, SignalValue]
    note: str
    #: When it was submitted or, for a pending draw, assigned to `labeller`.
    at: float
    #: None for a manual label: a person selected the session, so corrections do not use it.
    draw: Draw | None = None
    #: Whether it is a pending draw: assigned, and neither answered nor skipped.
    waiting: bool = False
    #: The browser that holds the draw or submitted the label. Empty for the API and for files.
    browser_id: str = ""
    #: An import of the unedited export reverts only the labels that have one.
    edit_kind: EditKind = ""

    @property
    def drawn(self) -> bool:
        """Whether the review queue selected the session."""
        return self.draw is not None

    @property
    def is_skipped(self) -> bool:
        return not (self.signals or self.waiting)

    def is_owned_by(self, labeller: str, browser_id: str) -> bool:
        """Compare `browser_id` if there is one, and otherwise the name `labeller`."""
        return self.browser_id == browser_id and (bool(browser_id) or self.labeller == labeller)

    def merge_earlier_label(self, earlier: Label) -> Label:
        """Return a copy in which missing answers and an empty note are taken from `earlier`."""
        return replace(self, signals=earlier.signals | self.signals, note=self.note or earlier.note)


def parse_answers(
    raw_answers: Mapping[str, object], signals: Mapping[str, Signal]
) -> dict[str, SignalValue]:
    """Parse answers from a form, a spreadsheet or JSON, and omit blank ones.

    Raise InvalidLabelError for an unknown signal or an invalid value.
    """
    answers = {}
    for key, raw_value in raw_answers.items():
        text = "" if raw_value is None else str(raw_value).strip()
        if not text:
            continue
        name = normalize_name(key)
        if name not in signals:
            raise InvalidLabelError(
                f"{key[:MAX_QUOTED_NAME_LENGTH]!r} is not a signal; use {', '.join(signals)}"
            )
        try:
            answers[name] = signals[name].parse_value(text)
        except ValueError as error:
            raise InvalidLabelError(f"{name} {error}") from None
    return answers


def parse_labeller(name: str) -> str:
    """Normalize the whitespace in `name`. Raise InvalidLabelError if it is invalid."""
    name = " ".join(name.split())
    if (
        len(name) > MAX_LABELLER_LENGTH
        or not _ALLOWED_FORMAT_CHARACTERS.sub("", name).isprintable()
    ):
        raise InvalidLabelError(
            f"labeller must be at most {MAX_LABELLER_LENGTH} printable characters"
        )
    return name
