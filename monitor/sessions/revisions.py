"""Facts that the session row does not store for a transcript, computed from the stored turns.

The row describes the last closed revision only. These functions apply the current settings.
"""

from bisect import bisect_right
from collections.abc import Sequence
from copy import replace

from monitor.domain.conversation import Message
from monitor.domain.project_config import ProjectConfig
from monitor.domain.session import Session
from monitor.sessions.core import lifecycle
from monitor.storage.turns import SessionTurns
from monitor.transcripts.assembly import assemble_transcript

#: How many turn counts with the right number of messages are compared with a transcript.
_MAX_CANDIDATE_COUNT = 5


def summarize_turns(session: Session, stored: SessionTurns, config: ProjectConfig) -> Session:
    """Return `session` with the metadata, tools, usage and rule hand-off of `stored`."""
    closed_session, _ = lifecycle.close_session(
        session, "", stored.turns, stored.preceding_turns, config, 1.0
    )
    return replace(closed_session, state="open", draw=None, topic_id=None)


def summarize_revision(
    session: Session, stored: SessionTurns, messages: Sequence[Message], config: ProjectConfig
) -> Session | None:
    """Return `summarize_turns` for the leading turns whose transcript is `messages`.

    Returns None if there are none, because a turn has since been changed, inserted or deleted.
    """

    def assemble_leading_turns(turn_count: int) -> list[Message]:
        return assemble_transcript(stored.turns[:turn_count], stored.preceding_turns)

    turn_counts = range(1, len(stored.turns) + 1) if messages else range(0)
    max_turn_count = bisect_right(
        turn_counts, len(messages), key=lambda count: len(assemble_leading_turns(count))
    )
    for turn_count in reversed(turn_counts[:max_turn_count][-_MAX_CANDIDATE_COUNT:]):
        if assemble_leading_turns(turn_count) == messages:
            ended_at = max(stored.end_times[:turn_count])
            leading_turns = replace(stored, turns=stored.turns[:turn_count])
            revision = replace(session, ended_at=ended_at, returns=0)
            return summarize_turns(revision, leading_turns, config)
    return None


def explain_exclusion(session: Session, stored: SessionTurns, config: ProjectConfig) -> str:
    """Return which of the current rules excludes `session`, or "" if it is not excluded."""
    if session.state != "excluded":
        return ""
    context = lifecycle.build_condition_context(stored.turns, stored.preceding_turns)
    if any(turn.read_error for turn in stored.turns) and not context.tools:
        return ""  # Retention has deleted the turns, or they were unreadable.
    return lifecycle.get_exclusion_reason(config, context) or "No current rule would exclude it."
