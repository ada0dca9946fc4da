"""The stored types of an incident. Field names are stored keys.

Only `IncidentEvent.note` and `author` are free text from a person. No field has conversation text
or a thread id.
"""

from math import inf
from typing import Literal

from msgspec import Struct

from monitor.health.core.conditions import ConditionKind, Severity

type SymptomKind = Literal["drop", "decline", "floor"] | ConditionKind
type EndReason = Literal["recovered", "accepted", "floor_changed"]
type IncidentState = Literal["open", "acknowledged", "ended"]
type EventKind = Literal[
    "recorded", "opened", "updated", "worsened", "acknowledged", "noted", "accepted", "ended"
]

_NOTIFIED_EVENT_KINDS: frozenset[EventKind] = frozenset({"opened", "worsened", "ended"})


class Symptom(Struct, frozen=True):
    """One drop, floor breach or health condition within an incident."""

    kind: SymptomKind
    severity: Severity
    started_at: float
    #: A short phrase, such as "Resolution fell from 75.0% to 54.2%".
    summary: str
    #: The cause and the fix, for a health condition.
    detail: str = ""
    #: Empty for a health condition.
    metric: str = ""
    #: The baseline or the floor, and the observed mean, in the metric's own units.
    expected: float | None = None
    level: float | None = None
    #: For a drop that fell further: `level` before that was detected, and the mean since.
    earlier_level: float | None = None
    deepened_level: float | None = None
    #: False for a drop that only imported history shows, or that had ended when it was found.
    is_live: bool = True
    #: Set while it is no longer detected, and no data shows that it has ended.
    undetected_since: float | None = None
    ended_at: float | None = None
    end_reason: EndReason | None = None

    @property
    def key(self) -> tuple[SymptomKind, str]:
        """An incident has at most one symptom with each key."""
        return self.kind, self.metric

    @property
    def is_drop(self) -> bool:
        return self.kind in ("drop", "decline")

    def overlaps(self, since: float, until: float | None) -> bool:
        """Return whether it overlaps [since, until). An `until` of None is unbounded."""
        return since < (self.ended_at or inf) and self.started_at < (until or inf)


class SegmentCause(Struct, frozen=True):
    """A segment that explains the proportion `share` of a drop."""

    key: str
    value: str
    share: float
    #: The metric in this segment. `before` is None for a new segment.
    before: float | None = None
    during: float | None = None


class TopicCause(Struct, frozen=True):
    """A topic that explains the proportion `share` of a drop. `name` has no customer text."""

    id: int
    name: str
    share: float
    before: float | None = None
    during: float | None = None
    #: True if the topic did not fall, but already scored worse and has grown.
    is_mix_shift: bool = False


class FailureCause(Struct, frozen=True):
    """The failure reason that grew most, with its proportion of judged sessions."""

    reason: str
    before: float
    during: float


class Impact(Struct, frozen=True):
    """The size and the probable causes of the fall in an incident's main metric."""

    metric: str = ""
    #: The estimated number of unresolved sessions above the usual. None if there is no evidence.
    extra_unresolved_count: int | None = None
    #: The most probable first, with at most one for each key.
    segments: tuple[SegmentCause, ...] = ()
    topic: TopicCause | None = None
    failure: FailureCause | None = None
    #: A sentence, if a change of traffic mix explains the fall.
    mix: str = ""


class Incident(Struct, frozen=True):
    """The symptoms of one project that have a common cause."""

    #: A UUID version 7.
    id: str
    project_id: int
    #: The time at which it was first stored. `started_at` is earlier.
    opened_at: float
    #: The most important first. Never empty.
    symptoms: tuple[Symptom, ...]
    impact: Impact = Impact()
    #: The end of its last symptom. The `ended` event is later.
    ended_at: float | None = None
    end_reason: EndReason | None = None
    acknowledged_at: float | None = None
    acknowledged_by: str = ""
    #: The time of the `worsened` event for a further fall. There is at most one.
    worsened_at: float | None = None
    #: How often it has opened again soon after its end.
    reopen_count: int = 0

    @property
    def title(self) -> str:
        return self.symptoms[0].summary

    @property
    def started_at(self) -> float:
        return min(symptom.started_at for symptom in self.symptoms)

    @property
    def severity(self) -> Severity:
        """The highest severity that any symptom has had."""
        is_critical = any(symptom.severity == "critical" for symptom in self.symptoms)
        return "critical" if is_critical else "warning"

    @property
    def is_live(self) -> bool:
        """False if it was only found in history. Then it sends no notification."""
        return any(symptom.is_live for symptom in self.symptoms)

    @property
    def state(self) -> IncidentState:
        if self.ended_at is not None:
            return "ended"
        return "open" if self.acknowledged_at is None else "acknowledged"

    @property
    def path(self) -> str:
        """The path of its page in the console."""
        return f"/incidents/{self.id}"


class IncidentEvent(Struct, frozen=True):
    """One entry of an incident's timeline."""

    #: A UUID version 7.
    id: str
    #: 1, 2, 3 and so on within a project, in commit order. Use it as a cursor.
    sequence: int
    kind: EventKind
    at: float
    #: One sentence that says what changed.
    message: str
    #: The incident directly after the event.
    incident: Incident
    author: str = ""
    note: str = ""

    @property
    def should_notify(self) -> bool:
        return self.kind in _NOTIFIED_EVENT_KINDS and self.incident.is_live
