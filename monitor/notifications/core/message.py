"""A notification, independent of its destination."""

from typing import Any, Literal

from msgspec import Struct, field

type DestinationKind = Literal["slack", "webhook"]
type MessageType = Literal[
    "incident.opened", "incident.worsened", "incident.ended", "digest", "test"
]


class MessageSection(Struct, frozen=True):
    #: May be empty.
    heading: str
    lines: list[str]


class Notification(Struct, frozen=True):
    """The outbox stores it as JSON. All text is plain, and may contain untrusted names."""

    #: The `webhook-id` of every attempt.
    id: str
    type: MessageType
    #: The time of the event.
    timestamp: float
    project: str
    title: str
    sections: list[MessageSection]
    #: A page of the console.
    url: str
    #: Additional fields of a webhook's `data`.
    details: dict[str, Any] = field(default_factory=dict)
