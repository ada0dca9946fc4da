"""Splitting of a thread into sessions, based only on the timestamps of its turns."""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import NamedTuple

from monitor.domain.project_config import ProjectConfig


class SessionSpan(NamedTuple):
    """The time range of a session. It is a tuple so that spans sort by start time."""

    started_at: float
    #: The start of the last turn. The session has the turns that start from `started_at` to here.
    last_turn_at: float
    ended_at: float
    closes_at: float
    #: How many times the user returned after the session had closed.
    returns: int


def split_into_sessions(
    turns: Iterable[tuple[float, float | None]], config: ProjectConfig
) -> list[SessionSpan]:
    """Group the turns of one thread into sessions, in time order.

    `turns` are (start, end) pairs in any order. The end is None for a turn that is still running.
    """
    spans: list[SessionSpan] = []
    for start, end in sorted(turns, key=itemgetter(0)):
        if end is None:
            end = start
            closes_at = start + max(config.max_turn, config.inactivity)
        else:
            end = max(start, end)  # A clock can be set back during a turn.
            closes_at = end + config.inactivity
        if spans and _can_extend_span(spans[-1], start, config):
            span = spans[-1]
            is_return = start - span.ended_at > config.inactivity
            spans[-1] = SessionSpan(
                started_at=span.started_at,
                last_turn_at=start,
                ended_at=max(span.ended_at, end),
                closes_at=max(span.closes_at, closes_at),
                returns=span.returns + is_return,
            )
        else:
            spans.append(SessionSpan(start, start, end, closes_at, returns=0))
    return spans


def _can_extend_span(span: SessionSpan, turn_start: float, config: ProjectConfig) -> bool:
    return (
        turn_start - span.ended_at <= config.max_gap_seconds
        and turn_start - span.started_at <= config.max_session_age
    )


def match_stored_spans(
    stored: Sequence[SessionSpan], spans: Sequence[SessionSpan]
) -> list[int | None]:
    """Return, for each of `spans`, the index in `stored` that it continues, or None if it is new.

    Both are in time order. When a late turn merges two sessions, the earlier one continues and
    the later one is left unmatched.
    """
    matches: list[int | None] = []
    index = 0
    for span in spans:
        while index < len(stored) and stored[index].last_turn_at < span.started_at:
            index += 1
        if index < len(stored) and stored[index].started_at <= span.last_turn_at:
            matches.append(index)
            index += 1
        else:
            matches.append(None)
    # A conversation whose timestamps were rewritten, as in an edited file, keeps its session.
    unmatched_indexes = iter(sorted(set(range(len(stored))).difference(matches)))
    return [next(unmatched_indexes, None) if match is None else match for match in matches]
