"""The stored state of a session."""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Literal

from msgspec import Struct, field

from monitor.domain.boundaries import SessionSpan
from monitor.domain.conversation import AgentUsage
from monitor.domain.handoff import HandoffStatus
from monitor.domain.signals import SignalValue
from monitor.domain.tally import TOPIC_KEY, TallyKey, build_tally_keys, normalize_segment_value
from monitor.domain.usage_tally import build_usage_counts

#: PostgreSQL cannot index a much longer value.
MAX_THREAD_ID_LENGTH = 500
#: The priority of a live session is its closing time. This offset queues history after them.
HISTORY_PRIORITY_OFFSET = 1e11

SessionState = Literal[
    "open", "due", "judged", "unsampled", "excluded", "unreadable", "failed", "merged"
]
#: Live sessions are judged first and paced. The others use the remaining budget.
#: A backfill's new sessions are "held" open until the user confirms its cost.
SessionOrigin = Literal["live", "held", "backfill", "file"]

#: States that are excluded from every rate.
UNCOUNTED_STATES: tuple[SessionState, ...] = ("open", "merged")
CLOSED_STATES: tuple[SessionState, ...] = (
    "due",
    "judged",
    "unsampled",
    "excluded",
    "unreadable",
    "failed",
)


class Session(Struct, frozen=True):
    """A row of the `sessions` table. The field names are its column names."""

    id: int
    project_id: int
    thread_id: str
    origin: SessionOrigin
    started_at: float
    last_turn_at: float
    ended_at: float
    closes_at: float
    #: How many times the user returned after the session had closed.
    returns: int
    state: SessionState = "open"
    #: The reason that there is no verdict, if `state` does not imply it.
    reason: str = ""
    #: How many different transcripts it has closed with.
    revision: int = 0
    #: A hash of the transcript of the latest revision.
    digest: str = ""
    characters: int = 0
    #: The random number that is compared with the sampling `probability`.
    draw: float | None = None
    probability: float = 0.0
    handoff: HandoffStatus = "unknown"
    #: A hash of the rules behind `handoff`, so that a rule change is not reported as a drop.
    handoff_rules: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    ratings: dict[str, float] = field(default_factory=dict)
    judge_version: str = ""
    #: The latest verdict on the latest revision. It counts only while the state is "judged".
    signals: dict[str, SignalValue] | None = None
    #: The sort key in the judge's queue, lowest first, or None if it is not queued.
    priority: float | None = None
    #: The earliest time that a worker may claim it: the end of a lease or of a retry delay.
    due_at: float = 0.0
    lease: str | None = None
    #: The counts of invalid responses, of provider errors, and of workers that died with a lease.
    attempts: int = 0
    waits: int = 0
    crashes: int = 0
    # A summary of the turns, which retention keeps. Each field is None before the session first
    # closes, and if release 0.1.0 deleted its text.
    #: The sorted names of the tools that it called, and of those that failed at least once.
    tools: list[str] | None = None
    failed_tools: list[str] | None = None
    tags: list[str] | None = None
    has_agent_error: bool | None = None
    #: A turn was unreadable or had unread tool blocks, so `tools` may be incomplete.
    has_unread_tools: bool | None = None
    #: The agent's own usage. These are also None if the source does not report them.
    agent_input_tokens: int | None = None
    agent_output_tokens: int | None = None
    agent_cost_usd: float | None = None
    #: The mean duration of the agent's turns.
    reply_seconds: float | None = None
    #: The discovered topic, or None if it is not assigned to one.
    topic_id: int | None = None

    @property
    def agent_usage(self) -> AgentUsage | None:
        if self.agent_input_tokens is None or self.agent_output_tokens is None:
            return None
        return AgentUsage(self.agent_input_tokens, self.agent_output_tokens, self.agent_cost_usd)

    @property
    def span(self) -> SessionSpan:
        return SessionSpan(
            self.started_at, self.last_turn_at, self.ended_at, self.closes_at, self.returns
        )

    @property
    def current_signals(self) -> Mapping[str, SignalValue] | None:
        """The signal values that count in the rates, or None unless the state is "judged"."""
        return self.signals if self.state == "judged" else None

    @property
    def tally_keys(self) -> list[TallyKey]:
        """The keys under which the session is counted in the rollups."""
        if self.state in UNCOUNTED_STATES:
            return []
        return build_tally_keys(
            self.state,
            self.handoff,
            self.probability,
            self.judge_version,
            self.current_signals,
            self.handoff_rules,
            self.reason,
            (self.priority or 0.0) >= HISTORY_PRIORITY_OFFSET,
        )

    @property
    def tally_counts(self) -> dict[TallyKey, int]:
        """The session's contribution to a tally: 1 for each of `tally_keys`, and its usage."""
        counts = dict.fromkeys(self.tally_keys, 1)
        if counts and self.state != "excluded":
            tokens = self.agent_input_tokens, self.agent_output_tokens
            counts |= build_usage_counts((self.agent_cost_usd, *tokens, self.reply_seconds))
        return counts

    def get_segment_value(self, key: str) -> str:
        """Return the value under which the rollups of the metadata `key` or TOPIC_KEY count it."""
        if key == TOPIC_KEY:
            return normalize_segment_value(None if self.topic_id is None else str(self.topic_id))
        return normalize_segment_value(self.metadata.get(key))

    @property
    def is_handed_off(self) -> bool | None:
        """Whether it was handed off, or None if that depends on a verdict that is missing."""
        if self.handoff in ("yes", "exempt"):
            return self.handoff == "yes"
        judged_handoff = (self.current_signals or {}).get("handed_off")
        return None if judged_handoff is None and self.handoff != "no" else bool(judged_handoff)


def normalize_thread_id(thread_id: str) -> str:
    """Return the stored form of `thread_id`. A long id is truncated, and kept unique by a hash."""
    if len(thread_id) <= MAX_THREAD_ID_LENGTH:
        return thread_id
    suffix = f"~{hash_text(thread_id)}"
    return thread_id[: MAX_THREAD_ID_LENGTH - len(suffix)] + suffix


def hash_text(text: str) -> str:
    """Return a 16-digit hexadecimal hash of `text`. It is stored, so it must not change."""
    return blake2b(text.encode(), digest_size=8).hexdigest()
