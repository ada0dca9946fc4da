"""The exceptions that only the Python API raises."""

from monitor.domain.errors import MonitorError


class InvalidArgumentError(MonitorError, ValueError):
    """An argument has an invalid value or type. The message names the parameter."""


class InvalidConversationError(InvalidArgumentError):
    """The messages are not a conversation that can be judged."""
