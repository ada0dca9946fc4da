"""The interface of an agent under test."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

MAX_REPLY_BYTES = 16 * 2**20

#: Sends the conversation so far, and returns the agent's output. Raises TargetError.
type SendMessages = Callable[[list[dict[str, Any]]], Awaitable[Any]]


class TargetError(Exception):
    """The agent crashed, timed out or returned no reply. This fails only the current trial."""


class Agent(Protocol):
    """An agent that can hold several independent conversations concurrently."""

    async def wait_until_ready(self) -> None:
        """Wait until conversations can start. Raise TargetError if the agent failed to load."""

    def open_conversation(self, thread_id: str) -> AbstractAsyncContextManager[SendMessages]:
        """Start a conversation. Leaving the context releases its resources."""

    async def aclose(self) -> None:
        """Release the agent's processes or connections."""


def build_timeout_error(timeout: float) -> TargetError:
    return TargetError(f"the target did not reply within {timeout:g} s")


def build_reply_size_error() -> TargetError:
    return TargetError(f"the reply exceeds {MAX_REPLY_BYTES // 2**20} MiB")
