"""Detection of sub-agents that report to a supervisor in messages with the user's role.

Multi-agent graphs commonly append `HumanMessage(content=..., name="researcher")`.
"""

import re
from collections.abc import Collection
from typing import Any

from msgspec import Struct

from monitor.transcripts.message_formats import ROLE_ALIASES, unwrap_message

_AGENT_NAME = re.compile(
    r"(?:^|[\W_])(?i:agent|assistant|bot|worker|supervisor)(?:$|[\W_\d])|[a-z](?:Agent|Bot|Worker)"
)


class _UserMessage(Struct, gc=False):
    index: int
    name: str
    content: Any
    is_langchain: bool


def relabel_worker_messages(items: list[Any]) -> list[Any]:
    """Return the raw messages of a whole conversation, with sub-agents as the assistant.

    The first message with the user's role identifies the user.
    """
    messages = _list_user_messages(items) if _has_named_user_message(items) else []
    return _relabel_messages(items, messages, messages[0].name) if messages else items


def relabel_run_messages(
    inputs: list[Any], outputs: list[Any] | None
) -> tuple[list[Any], list[Any] | None]:
    """Return the raw messages of a run, with sub-agents as the assistant.

    The last message with the user's role in `inputs` identifies the user.
    """
    if not (_has_named_user_message(outputs or ()) or _has_named_user_message(inputs)):
        return inputs, outputs
    input_messages = _list_user_messages(inputs)
    output_messages = _list_user_messages(outputs or [])
    request = input_messages[-1] if input_messages else _UserMessage(0, "", None, False)
    # The graph may add the user's name to its copy of the request.
    user_name = request.name or next(
        (message.name for message in output_messages if message.content == request.content), ""
    )
    worker_names = set()
    for message in reversed(output_messages):
        if message.name in (user_name, ""):
            break
        worker_names.add(message.name)
    if user_name == request.name:
        inputs = _relabel_messages(inputs, input_messages, user_name, worker_names)
    return inputs, outputs and _relabel_messages(outputs, output_messages, user_name, worker_names)


def _has_named_user_message(items: Collection[Any]) -> bool:
    for item in items:
        if type(item) is dict and len(item) > 2:
            fields = item.get("kwargs", item)
            if type(fields) is dict and fields.get("name") and _has_user_role(unwrap_message(item)):
                return True
        elif type(item) is dict and "data" in item:
            fields = unwrap_message(item)
            if fields.get("name") and _has_user_role(fields):
                return True
    return False


def _has_user_role(fields: dict[str, Any]) -> bool:
    kind = fields.get("role") or fields.get("type")
    return isinstance(kind, str) and ROLE_ALIASES.get(kind.lower()) == "user"


def _list_user_messages(items: list[Any]) -> list[_UserMessage]:
    messages = []
    for index, item in enumerate(items):
        if isinstance(item, list | tuple) and len(item) == 2:
            item = {"role": item[0], "content": item[1]}
        if isinstance(item, dict) and _has_user_role(fields := unwrap_message(item)):
            name = fields["name"] if isinstance(fields.get("name"), str) else ""
            is_langchain = (fields.get("role") or fields["type"]).lower().startswith("human")
            messages.append(_UserMessage(index, name, fields.get("content"), is_langchain))
    return messages


def _relabel_messages(
    items: list[Any],
    messages: list[_UserMessage],
    user_name: str,
    worker_names: Collection[str] = (),
) -> list[Any]:
    relabelled_items = list(items)
    for message in messages:
        name = message.name
        if name in ("", user_name) or ROLE_ALIASES.get(name.lower()) == "user":
            continue
        # If the user has a name, another name may be a second person in a group chat.
        is_only_named_sender = message.is_langchain and not user_name
        if is_only_named_sender or name in worker_names or _AGENT_NAME.search(name):
            item = items[message.index]
            fields = {**item, **unwrap_message(item), "role": "assistant"}
            relabelled_items[message.index] = {
                key: value for key, value in fields.items() if key not in ("lc", "kwargs", "data")
            }
    return relabelled_items
