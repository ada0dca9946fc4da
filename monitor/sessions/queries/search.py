"""Listing and counting of the sessions that match a filter.

No result depends on how long a query takes. The plan depends on how many documents match the text:

- Up to MAX_LISTED_DOCUMENT_COUNT: their sessions are read by id, and sorted.
- More, or no text: sessions are read newest first, in the periods that the rollups do not rule out,
  until the page is full.
"""

import math
from collections.abc import Iterator, Sequence
from copy import replace
from functools import cached_property
from typing import Any

from sqlalchemy import BigInteger, Connection, Select, any_, false, func, literal, or_, select
from sqlalchemy.dialects.postgresql import ARRAY

from monitor.domain.durations import DAY, HOUR
from monitor.domain.json import encode_json
from monitor.domain.project import Project
from monitor.domain.search_text import parse_query
from monitor.sessions.filters import START_CURSOR, SearchCursor, SessionFilter
from monitor.sessions.queries.predicates import SqlCondition, build_conditions
from monitor.sessions.queries.ranges import count_tallied_matches, iter_candidate_ranges
from monitor.sessions.queries.text import DOCUMENT_SESSION_ID, TextQuery
from monitor.storage import rollups
from monitor.storage.schema import sessions
from monitor.storage.sessions import IS_OPEN
from monitor.storage.text_index import IDS_PER_HOUR, MAX_HOUR, get_document_id

MAX_LISTED_DOCUMENT_COUNT = 10_000
#: The sizes of the batches of sessions that are tested for a common text. If they do not fill
#: the page, the text is rare among recent sessions, and all of its documents are read instead.
PROBE_BATCH_SIZES = (200, 1000, 5000)
#: Counting is slow if it must read the sessions of a period that has more than this many.
MAX_FAST_SCAN_SIZE = 40_000

_SELECT_KEYS = select(sessions.c.ended_at, sessions.c.id)
_NEWEST_FIRST = (sessions.c.ended_at.desc(), sessions.c.id.desc())


class SessionSearch:
    """The matches of `session_filter` in one transaction. Open sessions must be indexed first."""

    def __init__(self, tx: Connection, project: Project, session_filter: SessionFilter) -> None:
        self._tx, self._project, self._filter = tx, project, session_filter
        self._conditions = build_conditions(tx, project, session_filter)
        self._text_query: TextQuery | None = None
        #: Selects few sessions through an index other than the one on time.
        self._narrow_condition: SqlCondition | None = None
        if phrases := parse_query(session_filter.text):
            text_query = TextQuery(tx, project.id, phrases)
            if (ids := text_query.list_document_ids(MAX_LISTED_DOCUMENT_COUNT)) is None:
                self._text_query = text_query
            else:
                session_ids = [document_id % IDS_PER_HOUR for document_id in ids]
                self._narrow_condition = self._build_id_condition(session_ids)
        elif session_filter.text:
            self._narrow_condition = false()
        if self._narrow_condition is None and session_filter.thread:
            self._narrow_condition = sessions.c.thread_id == session_filter.thread
        if self._narrow_condition is None and set(session_filter.states) == {"open"}:
            self._narrow_condition = IS_OPEN & (sessions.c.project_id == project.id)

    def list_keys(
        self, before: SearchCursor, limit: int | None = None, last_key: SearchCursor | None = None
    ) -> list[SearchCursor]:
        """Return the keys of up to `limit` matches in [last_key, before), newest first."""
        last_key = max(last_key or SearchCursor(-math.inf, 0), SearchCursor(self._filter.since, 0))
        if self._narrow_condition is not None:
            return [key for key in self._narrow_keys if last_key <= key < before][:limit]
        if not self._text_query:
            return self._scan_sessions(before, last_key, limit)
        matches: list[SearchCursor] = []
        for batch_size in PROBE_BATCH_SIZES:
            keys = self._scan_sessions(before, last_key, batch_size)
            matches += self._filter_by_text(keys)
            if len(keys) < batch_size or (limit and len(matches) >= limit):
                return matches[:limit]
            before = keys[-1]
        until = min(self._filter.until, math.nextafter(before.ended_at, math.inf))
        query = self._join_documents(last_key.ended_at, until, self._is_short_period)
        return (matches + self._fetch_keys(query, before, last_key, limit))[:limit]

    def count_matches(self, *, allow_slow: bool = True) -> int | None:
        """Return the exact number of matches, or None if that is slow and not `allow_slow`."""
        if self._narrow_condition is not None:
            return len(self._narrow_keys)
        since, until = self._filter.since, self._filter.until
        if tallied := count_tallied_matches(self._tx, self._project, self._filter):
            match_count, remaining_ranges = tallied
            for start, end in remaining_ranges:
                match_count += self._count_rows(self._select_keys(start, end).where(~IS_OPEN))
            open_keys = self._select_keys(since, until, use_time_index=False)
            is_open = IS_OPEN & (sessions.c.project_id == self._project.id)
            return match_count + self._count_rows(open_keys.where(is_open))
        text_query = self._text_query
        is_text_only = self._filter == SessionFilter(since, until, text=self._filter.text)
        is_index_only = text_query and is_text_only and text_query.is_sqlite
        if not (allow_slow or is_index_only or self._is_short_period):
            return None
        if text_query and is_text_only:
            return self._count_documents(text_query)
        ranges = list(iter_candidate_ranges(self._tx, self._project, self._filter, [DAY]))
        if text_query and ranges:
            query = self._join_documents(ranges[-1][0], ranges[0][1], self._is_short_period)
            return self._count_rows(query)
        return sum(self._count_rows(self._select_keys(start, end)) for start, end in ranges)

    @cached_property
    def _narrow_keys(self) -> list[SearchCursor]:
        assert self._narrow_condition is not None
        query = self._select_keys(self._filter.since, self._filter.until, use_time_index=False)
        rows = self._tx.execute(query.where(self._narrow_condition)).all()
        return self._filter_by_text(sorted(map(SearchCursor._make, rows), reverse=True))

    @cached_property
    def _is_short_period(self) -> bool:
        period = SessionFilter(self._filter.since, self._filter.until)
        tallied = count_tallied_matches(self._tx, self._project, period)
        return tallied is not None and tallied[0] <= MAX_FAST_SCAN_SIZE

    def _scan_sessions(
        self, before: SearchCursor, last_key: SearchCursor, limit: int | None
    ) -> list[SearchCursor]:
        """Do as `list_keys` does, ignoring the text."""
        until = min(self._filter.until, math.nextafter(before.ended_at, math.inf))
        remaining = replace(self._filter, since=last_key.ended_at, until=until)
        keys: list[SearchCursor] = []
        for start, end in self._iter_ranges(remaining):
            query = self._select_keys(start, end)
            keys += self._fetch_keys(query, before, last_key, limit and limit - len(keys))
            if len(keys) == limit:
                break
        return keys

    def _iter_ranges(self, session_filter: SessionFilter) -> Iterator[tuple[float, float]]:
        return iter_candidate_ranges(self._tx, self._project, session_filter, rollups.GRAIN_SECONDS)

    def _filter_by_text(self, keys: list[SearchCursor]) -> list[SearchCursor]:
        if not (self._text_query and keys):
            return keys
        keys_by_id = {get_document_id(key.id, key.ended_at): key for key in keys}
        matching_ids = self._text_query.filter_document_ids(list(keys_by_id))
        return [key for document_id, key in keys_by_id.items() if document_id in matching_ids]

    def _count_documents(self, text_query: TextQuery) -> int:
        """Count the whole hours in the index alone, and join only the first and last hour."""
        since, until = self._filter.since, self._filter.until
        # The index files earlier and later times under its first and last hour.
        start = (max(since, 0) // HOUR + 1) * HOUR
        end = min(until, MAX_HOUR * HOUR) // HOUR * HOUR
        if start >= end:
            return self._count_rows(self._join_documents(since, until, True))
        query = text_query.select_documents(start, end - 1, is_short_period=self._is_short_period)
        edges = self._join_documents(since, start, True), self._join_documents(end, until, True)
        return sum(map(self._count_rows, (query, *edges)))

    def _join_documents(self, since: float, until: float, is_short_period: bool) -> Select[Any]:
        """Select the keys of the matches in [since, until), starting from the text index."""
        assert self._text_query
        last_time = math.nextafter(until, -math.inf)
        query = self._text_query.select_documents(since, last_time, is_short_period=is_short_period)
        conditions = self._build_conditions(since, until, not self._text_query.is_sqlite)
        return (
            query.join(sessions, sessions.c.id == DOCUMENT_SESSION_ID)
            .with_only_columns(sessions.c.ended_at, sessions.c.id)
            .where(*conditions)
        )

    def _select_keys(
        self, since: float, until: float, *, use_time_index: bool = True
    ) -> Select[Any]:
        return _SELECT_KEYS.where(*self._build_conditions(since, until, use_time_index))

    def _build_conditions(
        self, since: float, until: float, use_time_index: bool
    ) -> list[SqlCondition]:
        # Adding zero keeps a planner from preferring the index on project and time.
        project_id = sessions.c.project_id if use_time_index else sessions.c.project_id + 0
        ended_at = sessions.c.ended_at if use_time_index else sessions.c.ended_at + 0
        in_period = ended_at >= since, ended_at < until
        return [project_id == self._project.id, *in_period, *self._conditions]

    def _build_id_condition(self, session_ids: Sequence[int]) -> SqlCondition:
        """Pass `session_ids` as one parameter, which is much faster than one for each."""
        if self._tx.dialect.name == "sqlite":
            values = func.json_each(encode_json(session_ids)).table_valued("value")
            return sessions.c.id.in_(select(values.c.value))
        return sessions.c.id == any_(literal(session_ids, ARRAY(BigInteger)))

    def _fetch_keys(
        self, query: Select[Any], before: SearchCursor, last_key: SearchCursor, limit: int | None
    ) -> list[SearchCursor]:
        """Execute `query`, whose range of `ended_at` is within that of the two keys."""
        if before != START_CURSOR:
            query = query.where(
                or_(sessions.c.ended_at != before.ended_at, sessions.c.id < before.id)
            )
        if last_key.id:
            query = query.where(
                or_(sessions.c.ended_at != last_key.ended_at, sessions.c.id >= last_key.id)
            )
        rows = self._tx.execute(query.order_by(*_NEWEST_FIRST).limit(limit)).all()
        return list(map(SearchCursor._make, rows))

    def _count_rows(self, query: Select[Any]) -> int:
        return self._tx.scalars(select(func.count()).select_from(query.subquery())).one()
