"""Serialization of the messages sent to a target, and parsing of its output."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from monitor.domain.conversation import Message
from monitor.transcripts.message_formats import to_text
from monitor.transcripts.payloads import parse_messages


class AgentResponse(Struct, frozen=True):
    """The agent's response in one turn."""

    #: The new messages, without any history that the agent repeated.
    messages: list[Message]
    #: The target's unparsed return value.
    output: Any

    @property
    def reply_text(self) -> str:
        """The text of all assistant messages."""
        return "\n".join(self._assistant_texts)

    @property
    def final_reply_text(self) -> str:
        """The text of the last assistant message that has any."""
        texts = self._assistant_texts
        return texts[-1] if texts else ""

    @property
    def _assistant_texts(self) -> list[str]:
        return [
            message.text
            for message in self.messages
            if message.role == "assistant" and message.text
        ]


def parse_agent_response(output: Any, user_text: str = "") -> AgentResponse:
    """Extract the new messages from `output`, the target's response to `user_text`.

    If `output` is in no known message format, it is itself the text of the reply.
    """
    messages = parse_messages(output)
    is_message_container = output == [] or (isinstance(output, dict) and "messages" in output)
    if not messages and not is_message_container:
        messages = [Message("assistant", to_text(output))]
    history_count = _count_history_messages(messages, user_text)
    new_messages = [message for message in messages[history_count:] if not _is_blank(message)]
    if all(message.role == "user" for message in new_messages):
        new_messages = []
    return AgentResponse(new_messages, output)


def _count_history_messages(messages: Sequence[Message], user_text: str) -> int:
    """Return the number of leading `messages` that repeat the history, as many agents do.

    The last user message does not always end the history: a critic or supervisor step may write in
    the user's role, and the messages before it still belong to this turn.
    """
    user_indexes = [index for index, message in enumerate(messages) if message.role == "user"]
    for index in reversed(user_indexes):
        if messages[index].text.strip() == user_text:
            return index + 1
    # The agent may have rewritten `user_text`. A repeated history starts with a user message.
    if user_indexes and user_indexes[0] == 0:
        return user_indexes[-1] + 1
    return 0


def _is_blank(message: Message) -> bool:
    has_content = message.text.strip() or message.tool_calls or message.note
    return message.role == "assistant" and not has_content


def to_openai_messages(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """Convert `messages` to OpenAI's chat format, which all agent frameworks accept."""
    openai_messages = []
    for message in messages:
        openai_message: dict[str, Any] = {"role": message.role, "content": message.text}
        if message.role == "tool":
            openai_message |= {"tool_call_id": message.id, "name": message.name}
        if message.tool_calls:
            openai_message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments or "{}"},
                }
                for call in message.tool_calls
            ]
        openai_messages.append(openai_message)
    return openai_messages
