"""The summary of a session's turns that is stored on the session, and its hand-off status."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from monitor.domain import handoff
from monitor.domain.conditions import ConditionContext
from monitor.domain.conversation import Message, Turn, sum_agent_usage
from monitor.domain.project_config import ProjectConfig
from monitor.domain.session import Session
from monitor.transcripts.failures import find_error_payload
from monitor.transcripts.message_formats import TOOL_FAILED_NOTE

_FAILED_TOOL_NOTE_PREFIXES = (TOOL_FAILED_NOTE, "failed: ")
#: The start of an error message. An article's title, such as "Error codes: a list", does not match.
_ERROR_TEXT_PATTERN = re.compile(
    r"\s*(?:(?:[\w.]{0,60}(?:Error|Exception)|ERROR|error)(?: (?:code:? )?\(?\d+\)?)?(?::| -|$)"
    r"(?! ?(?:[Nn]one|null|[Ff]alse|0)\W*$)"
    r"|HTTP (?:[Ee]rror )?[45]\d\d\b|[45]\d\d (?:Client|Server) Error"
    r"|An error occurred\b|Error (?:executing|invoking|calling) tool|Traceback \(most recent)"
)
#: Selects the tool results that are worth decoding. It omits a status of "failed", which is more
#: often that of a record, such as a payment, than that of the tool.
_ERROR_PAYLOAD_HINT = re.compile(r'"(?:error|exception|(?:success|ok)": ?false)')
_MAX_HINT_OFFSET = 200
#: The largest value of a BIGINT column.
_MAX_TOKEN_COUNT = 2**63 - 1


def record_activity(
    session: Session, context: ConditionContext, messages: Sequence[Message], config: ProjectConfig
) -> Session:
    """Return `session` with the tools, tags, usage, reply time and hand-off status of `context`.

    `messages` is the transcript of `context.turns`.
    """
    turns = context.turns
    usage = sum_agent_usage(turn.usage for turn in turns)
    durations = [turn.reply_seconds for turn in turns if turn.reply_seconds is not None]
    has_unread_tools = any(turn.has_unread_tool_blocks or turn.read_error for turn in turns)
    return replace(
        session,
        tools=sorted(context.tools),
        failed_tools=sorted(collect_failed_tool_names(messages)),
        tags=sorted({tag for turn in turns for tag in turn.tags}),
        has_agent_error=any(turn.failed for turn in turns),
        has_unread_tools=has_unread_tools,
        agent_input_tokens=usage and min(usage.input_tokens, _MAX_TOKEN_COUNT),
        agent_output_tokens=usage and min(usage.output_tokens, _MAX_TOKEN_COUNT),
        agent_cost_usd=usage and usage.cost_usd,
        reply_seconds=round(sum(durations) / len(durations), 3) if durations else None,
        handoff=handoff.detect_handoff(context, config, has_unread_tools),
        handoff_rules=handoff.compute_handoff_rules_hash(config),
    )


def redetect_handoff(session: Session, config: ProjectConfig) -> Session:
    """Return `session` with the hand-off status that `config` gives its stored summary.

    A `metadata:` condition sees only the last value of each key. A session without a summary
    stays handed off if it was, and is otherwise left to the judge if the rules have changed.
    """
    rules_hash = handoff.compute_handoff_rules_hash(config)
    if session.tools is None:
        is_status_valid = session.handoff == "yes" or session.handoff_rules == rules_hash
        status = session.handoff if is_status_valid else "unknown"
    else:
        turn = Turn(
            failed=bool(session.has_agent_error),
            tags=tuple(session.tags or ()),
            metadata=session.metadata,
        )
        context = ConditionContext([turn], set(session.tools), session.ratings)
        status = handoff.detect_handoff(context, config, bool(session.has_unread_tools))
    return replace(session, handoff=status, handoff_rules=rules_hash)


def collect_failed_tool_names(messages: Sequence[Message]) -> set[str]:
    """Return the names of the tools whose results in `messages` are errors."""
    failed_names = set()
    names_by_call_id: dict[str, str] = {}
    for message in messages:
        for call in message.tool_calls:
            names_by_call_id[call.id] = call.name
        is_failure = message.role == "tool" and _is_error_result(message)
        if is_failure and (name := message.name or names_by_call_id.get(message.id)):
            failed_names.add(name)
    return failed_names


def _is_error_result(message: Message) -> bool:
    text = message.text
    if message.note.startswith(_FAILED_TOOL_NOTE_PREFIXES) or _ERROR_TEXT_PATTERN.match(text):
        return True
    return bool(_ERROR_PAYLOAD_HINT.search(text, 0, _MAX_HINT_OFFSET) and find_error_payload(text))
