"""The dimensions by which sessions are grouped."""

from typing import Literal, NamedTuple

from monitor.domain.tally import FAILED_TOOL_KEY, TOPIC_KEY

SIGNAL_KEY_PREFIX = "@signal."

#: One value for each dimension of a grouping. A topic's value is its id in decimal.
type CellValues = tuple[str, ...]
#: For each dimension, all the values that a session has.
type SessionValues = tuple[tuple[str, ...], ...]


class Dimension(NamedTuple):
    """A property of a session. Only `failed_tool` can have several values for one session."""

    kind: Literal["metadata", "signal", "topic", "failed_tool"]
    #: The metadata key or the signal name. Otherwise it equals `kind`.
    name: str

    @property
    def key(self) -> str:
        """The unambiguous name. A metadata key cannot start with "@"."""
        if self.kind == "metadata":
            return self.name
        return f"{SIGNAL_KEY_PREFIX}{self.name}" if self.kind == "signal" else f"@{self.kind}"

    @classmethod
    def from_key(cls, key: str) -> Dimension:
        """Invert `key`."""
        if key.startswith(SIGNAL_KEY_PREFIX):
            return cls("signal", key.removeprefix(SIGNAL_KEY_PREFIX))
        return _BUILT_IN_DIMENSIONS.get(key) or cls("metadata", key)


TOPIC_DIMENSION = Dimension("topic", "topic")
FAILED_TOOL_DIMENSION = Dimension("failed_tool", "failed_tool")
_BUILT_IN_DIMENSIONS = frozendict(
    {TOPIC_KEY: TOPIC_DIMENSION, FAILED_TOOL_KEY: FAILED_TOOL_DIMENSION}
)
