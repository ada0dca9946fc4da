"""Filters and cursors for session lists."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from monitor.domain.signals import SignalValue
from monitor.domain.tally import FAILED_TOOL_KEY, TOPIC_KEY, UNSET_SEGMENT_VALUE


class SessionFilter(Struct, frozen=True):
    """Search criteria. A session must match every field, and any one of a field's values."""

    #: The range [since, until) of `ended_at`.
    since: float = -math.inf
    until: float = math.inf
    segments: Mapping[str, Sequence[str]] = {}
    signals: Mapping[str, Sequence[SignalValue]] = {}
    states: Sequence[str] = []
    handed_off: bool | None = None
    #: Whether it was resolved and not handed off. Sessions without a request match neither value.
    automated: bool | None = None
    #: An exact thread id.
    thread: str = ""
    #: Words and quoted phrases of the transcript, as `search_text.parse_query` reads them.
    text: str = ""
    #: None matches the sessions without a topic.
    topic_ids: Sequence[int | None] = []
    #: UNSET_SEGMENT_VALUE matches the sessions in which no tool failed.
    failed_tools: Sequence[str] = []

    @property
    def values_by_segment_key(self) -> dict[str, Sequence[str]]:
        """`segments`, with `topic_ids` and `failed_tools` under their reserved keys."""
        values_by_key = dict(self.segments)
        if self.topic_ids:
            values_by_key[TOPIC_KEY] = [
                UNSET_SEGMENT_VALUE if topic_id is None else str(topic_id)
                for topic_id in self.topic_ids
            ]
        if self.failed_tools:
            values_by_key[FAILED_TOOL_KEY] = self.failed_tools
        return values_by_key


class SearchCursor(NamedTuple):
    """A session's sort key. A search continues with the sessions that sort before it."""

    ended_at: float
    id: int


START_CURSOR = SearchCursor(math.inf, 0)
