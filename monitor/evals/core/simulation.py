"""User simulation with the judge's model.

The simulated user is a judge with one yes/no signal: whether the user writes again. The note on
that signal is the user's next message.
"""

from collections.abc import Sequence

from monitor.domain.conversation import Message
from monitor.domain.judge import Judge
from monitor.domain.signals import YesNo
from monitor.domain.verdict import InvalidResponseError, Verdict
from monitor.evals.core.suite import SimulatedUser

_SIGNAL_NAME = "user_writes"
_INSTRUCTIONS = (
    "You play the user in a chat with a service agent, to test it. Write as a real person would: "
    "briefly, one thing at a time, giving details only when asked. Never do the agent's work."
)
_QUESTION = "Do you write again? False once your goal is met, or plainly cannot be."
_NOTE_DESCRIPTION = "your next message as the user, word for word, or nothing if you are done"


def build_simulated_user_judge(user: SimulatedUser, model: str) -> Judge:
    """Build the judge whose verdict contains the next message of `user`."""
    persona = user.persona and f"\nWho you are: {user.persona}"
    return Judge(
        model=model,
        instructions=f"{_INSTRUCTIONS}\nYour goal: {user.goal}{persona}",
        signals={_SIGNAL_NAME: YesNo(type="yes_no", question=_QUESTION)},
        notes={_SIGNAL_NAME: _NOTE_DESCRIPTION},
    )


def filter_user_visible_messages(messages: Sequence[Message]) -> list[Message]:
    """Remove tool calls and tool results. If nothing remains, return a prompt to start the chat."""
    visible_messages = [
        Message(message.role, message.text)
        for message in messages
        if message.role != "tool" and message.text
    ]
    if visible_messages:
        return visible_messages
    return [Message("assistant", note="the chat has just opened, so you must write")]


def extract_next_user_message(verdict: Verdict, *, is_first_turn: bool) -> str | None:
    """Return the user's next message, or None if the user has ended the conversation.

    Raise InvalidResponseError if a message is required and `verdict` has none.
    """
    if not (is_first_turn or verdict.signals[_SIGNAL_NAME]):
        return None
    if text := verdict.notes.get(_SIGNAL_NAME):
        return text
    raise InvalidResponseError(
        "invalid_reply",
        "The simulated user returned an empty message. Script the conversation with `turns`, or "
        "use a larger model than the embedded one.",
    )
