"""The forms of a conversation: fetched as `Trace`s, stored as `Turn`s, judged as `Message`s.

The serialized field names of `Turn`, `Message` and `ToolCall` are a stored format.
"""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct, field

from monitor.domain.json import encode_json

Role = Literal["user", "assistant", "tool"]
#: Why a run stopped early without failing: its caller cancelled it, or it paused for input.
StopReason = Literal["", "cancelled", "interrupted"]

# The results of converting a missing value to a string in common languages, in lower case.
_PLACEHOLDER_THREAD_IDS = frozenset(
    {"", "none", "null", "undefined", "nil", "<nil>", "nan", "<na>", "n/a", "[object object]"}
    | {"{}", "[]", "00000000-0000-0000-0000-000000000000"}
)


def parse_thread_id(value: Any) -> str | None:
    """Return `value` as a thread id, or None if it is missing or a placeholder such as "null"."""
    text = value if isinstance(value, str) else encode_json(value)
    return None if text.strip().lower() in _PLACEHOLDER_THREAD_IDS else text


class AgentUsage(Struct, frozen=True, gc=False):
    """The tokens and cost of the monitored agent's own model calls."""

    input_tokens: int = 0
    output_tokens: int = 0
    #: None if the source reports no cost.
    cost_usd: float | None = None


def sum_agent_usage(usages: Iterable[AgentUsage | None]) -> AgentUsage | None:
    """Return the total of the `usages` that are not None, or None if there are none."""
    known_usages = [usage for usage in usages if usage is not None]
    if not known_usages:
        return None
    costs = [usage.cost_usd for usage in known_usages if usage.cost_usd is not None]
    return AgentUsage(
        sum(usage.input_tokens for usage in known_usages),
        sum(usage.output_tokens for usage in known_usages),
        sum(costs) if costs else None,
    )


class ToolCall(Struct, frozen=True, omit_defaults=True):
    """An assistant's request to run a tool."""

    name: str
    arguments: str = ""
    id: str = ""


class Message(Struct, frozen=True, omit_defaults=True):
    """One message of a transcript, in a provider-independent format."""

    role: Role
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    #: For a tool result, the name of the tool.
    name: str = ""
    #: The framework's id for the message, or for a tool result the id of its call.
    id: str = ""
    #: Context that is not part of the text, such as an attachment or a crash after the message.
    note: str = ""
    #: The type of each content block that no reader understood. Set by parsing, and not stored.
    unknown_block_types: tuple[str, ...] = ()
    #: One of those blocks looks like a tool call or result. Set by parsing, and not stored.
    has_unread_tool_blocks: bool = False


class TraceStep(Struct):
    """A tool or model call inside a trace, or a graph node that interrupted it for input."""

    kind: Literal["tool", "model", "pause"]
    name: str
    started_at: float
    inputs: Any = None
    outputs: Any = None
    error: str | None = None
    #: If set, `error` describes a deliberate stop and is not a failure.
    stop_reason: StopReason = ""


class Trace(Struct, kw_only=True):
    """One invocation of the agent, in a source-independent format and not yet redacted."""

    id: str
    thread_id: str | None
    name: str = ""
    started_at: float
    #: None while it is still running.
    ended_at: float | None
    inputs: Any = None
    outputs: Any = None
    error: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)
    #: End-user feedback, such as a thumbs-down, by key.
    ratings: dict[str, float] = field(default_factory=dict)
    steps: list[TraceStep] = field(default_factory=list)
    #: Changes whenever the source's copy does, so that an unchanged trace is not fetched again.
    fingerprint: str = field(default="", name="stamp")
    #: The reason that the source could not return the payload, or empty.
    read_error: str = ""
    #: The turn's messages, if the source provides them. `inputs` and `outputs` are then ignored.
    messages: tuple[Message, ...] = ()
    #: The thread has no earlier trace, so the history in this one is stored nowhere else.
    is_first_in_thread: bool = False
    #: The approximate size of the response, from which a reader chooses its batch size.
    size_bytes: int = 0
    #: The source failed to send part of the payload, so this copy must not replace a complete one.
    is_incomplete: bool = False
    #: If set, `error` describes a deliberate stop and is not a failure.
    stop_reason: StopReason = ""
    #: The total of the trace's model calls, each counted once. None if the source reports none.
    usage: AgentUsage | None = None
    #: As in `Turn`, from a source that has already redacted the payloads.
    value_digests: tuple[str, ...] = ()


class Turn(Struct, kw_only=True, omit_defaults=True):
    """The stored form of a trace: redacted, and without the history that it repeats."""

    messages: tuple[Message, ...] = ()
    #: The name of every tool that ran or was requested, whether or not it is in `messages`.
    tools: tuple[str, ...] = ()
    #: The agent raised an error, returned an error payload, or returned nothing.
    failed: bool = False
    #: The reason that the payload could not be parsed. It names keys, and never values.
    read_error: str = field(default="", name="unreadable")
    metadata: dict[str, str] = field(default_factory=dict)
    tags: tuple[str, ...] = ()
    ratings: dict[str, float] = field(default_factory=dict)
    #: The exchange that precedes `messages` in the trace's history, truncated.
    previous_exchange: tuple[Message, ...] = field(default=(), name="anchor")
    #: The complete history. Only the first turn of a thread stores it.
    initial_history: tuple[Message, ...] = field(default=(), name="opening")
    #: How many leading `messages` may repeat an earlier turn. One trace cannot determine that.
    overlap_count: int = field(default=0, name="carried")
    #: The input that resumed an interrupted run. It belongs after the repeated messages.
    resume_message: Message | None = field(default=None, name="resumed")
    #: How the turn ended, if not with a reply.
    note: str = ""
    usage: AgentUsage | None = None
    #: The number of content blocks that no reader understood. Each leaves a note on its message.
    unknown_block_count: int = 0
    #: An unknown block may be a tool call or result, so `tools` may be incomplete.
    has_unread_tool_blocks: bool = False
    #: The duration of the agent's run. None if it did not finish, or the turn is not from a run.
    reply_seconds: float | None = None
    #: Keyed hashes of the values that were redacted, by which repeats in other turns are found.
    value_digests: tuple[str, ...] = ()

    @property
    def has_prior_user_message(self) -> bool:
        """Whether the history before this turn contains a user message."""
        return any(message.role == "user" for message in self.previous_exchange)
