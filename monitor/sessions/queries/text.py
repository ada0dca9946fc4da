"""Queries on the text index. `storage.text_index` describes its documents."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import (
    BigInteger,
    Connection,
    Select,
    and_,
    cast,
    exists,
    func,
    literal,
    literal_column,
    select,
)
from sqlalchemy.dialects.postgresql import TSQUERY

from monitor.domain.durations import HOUR
from monitor.domain.search_text import Phrase
from monitor.sessions.queries.predicates import SqlCondition
from monitor.storage.schema import sessions
from monitor.storage.sessions import IS_OPEN
from monitor.storage.text_index import (
    DOCUMENT_ID,
    IDS_PER_HOUR,
    MAX_HOUR,
    documents,
    format_project_token,
    get_first_document_id,
)

#: FTS5 reads every entry of a prefix before it returns a row, but streams an OR of whole tokens.
#: A prefix of up to this many tokens is therefore replaced by them.
_MAX_EXPANSION_COUNT = 24
#: On PostgreSQL, this many documents estimate a text's frequency. That selects the plan only.
SAMPLE_SIZE = 500
_FREQUENT_QUERY_SHARE = 0.05
_FREQUENT_PHRASE_SHARE = 0.5
#: The expression of the GIN index.
_TSVECTOR: Any = literal_column("array_to_tsvector(string_to_array(body, ' '))")

DOCUMENT_SESSION_ID = DOCUMENT_ID % literal(IDS_PER_HOUR, BigInteger)


class TextQuery:
    """The documents that contain all `phrases`, in one project or in any if `project_id` is None.

    `phrases` must not be empty. Tokens contain no ASCII punctuation, so they need no escaping.
    """

    def __init__(self, tx: Connection, project_id: int | None, phrases: Sequence[Phrase]) -> None:
        self._tx = tx
        self.is_sqlite = tx.dialect.name == "sqlite"
        project_tokens = [] if project_id is None else [format_project_token(project_id)]
        self._is_frequent = False
        self._index_condition: SqlCondition
        if self.is_sqlite:
            parts = [self._format_fts5_phrase(phrase) for phrase in phrases] + project_tokens
            self._index_condition = documents.c.body.match(" AND ".join(parts))
            return
        self._scan_condition = and_(
            *(documents.c.body.like(f"{token} %") for token in project_tokens),
            *map(_build_body_condition, phrases),
        )
        # Any plan but an exact bitmap of the GIN index computes each row's tsvector again.
        tx.exec_driver_sql(
            "SET LOCAL enable_seqscan = off; SET LOCAL jit = off; SET LOCAL work_mem = '64MB'"
        )
        # GIN reads every entry of a token before it returns a row, so frequent ones are omitted.
        match_count, *phrase_counts = self._count_sample_matches(phrases)
        # A search of all projects looks up thread ids, and needs the true list.
        is_frequent = match_count >= SAMPLE_SIZE * _FREQUENT_QUERY_SHARE
        self._is_frequent = is_frequent and project_id is not None
        rare_phrases = [
            phrase
            for phrase, count in zip(phrases, phrase_counts, strict=True)
            if count < SAMPLE_SIZE * _FREQUENT_PHRASE_SHARE
        ]
        lexemes = [f"'{token}'" for token in project_tokens]
        for phrase in rare_phrases or phrases:
            lexemes += [f"'{token}'" for token in phrase.tokens]
            lexemes[-1] += ":*" if phrase.is_prefix else ""
        # The body decides on adjacency, since a tsvector keeps at most 256 positions of a token.
        self._index_condition = and_(
            _TSVECTOR.bool_op("@@")(cast(" & ".join(lexemes), TSQUERY)), self._scan_condition
        )

    def _count_sample_matches(self, phrases: Sequence[Phrase]) -> Sequence[int]:
        """Count the newest SAMPLE_SIZE documents that match the query, and then each phrase."""
        newest_ids = select(DOCUMENT_ID).order_by(DOCUMENT_ID.desc()).limit(SAMPLE_SIZE)
        conditions = self._scan_condition, *map(_build_body_condition, phrases)
        query = select(*(func.count().filter(condition) for condition in conditions))
        first_id = select(func.min(newest_ids.subquery().c.rowid)).scalar_subquery()
        return self._tx.execute(query.where(first_id <= DOCUMENT_ID)).one()

    def list_document_ids(self, max_count: int) -> list[int] | None:
        """Return the ids of all matches, or None if there are, or seem to be, over `max_count`."""
        if self._is_frequent:
            return None
        query = select(DOCUMENT_ID).where(self._index_condition).limit(max_count + 1)
        ids = list(self._tx.scalars(query))
        return ids if len(ids) <= max_count else None

    def filter_document_ids(self, ids: Collection[int]) -> set[int]:
        """Return those of `ids` that match. `ids` must not be empty."""
        if self.is_sqlite:
            # FTS5 would start the query again for each id. Adding zero prevents that.
            in_range = DOCUMENT_ID.between(min(ids), max(ids))
            condition = and_(self._index_condition, in_range, (DOCUMENT_ID + 0).in_(ids))
        else:
            condition = and_(self._scan_condition, DOCUMENT_ID.in_(ids))
        return set(self._tx.scalars(select(DOCUMENT_ID).where(condition)))

    def select_documents(self, since: float, until: float, *, is_short_period: bool) -> Select[Any]:
        """Select the matches in the hours from that of `since` to that of `until`, inclusive."""
        first_id = get_first_document_id(since)
        last_id = get_first_document_id(until) + IDS_PER_HOUR - 1
        if self.is_sqlite:
            conditions = self._index_condition, DOCUMENT_ID.between(first_id, last_id)
        elif is_short_period:
            conditions = self._scan_condition, DOCUMENT_ID.between(first_id, last_id)
        else:
            conditions = self._index_condition, (DOCUMENT_ID + 0).between(first_id, last_id)
        return select(DOCUMENT_ID).select_from(documents).where(*conditions)

    def _format_fts5_phrase(self, phrase: Phrase) -> str:
        *leading_tokens, last_token = phrase.tokens
        last_tokens = self._list_tokens(last_token) if phrase.is_prefix else []
        if len(last_tokens) > _MAX_EXPANSION_COUNT:
            return f'"{" ".join(phrase.tokens)}" *'
        variants = [" ".join([*leading_tokens, token]) for token in last_tokens or [last_token]]
        return "(" + " OR ".join(f'"{variant}"' for variant in variants) + ")"

    def _list_tokens(self, prefix: str) -> list[str]:
        """Return the first _MAX_EXPANSION_COUNT + 1 indexed tokens that begin with `prefix`."""
        self._tx.exec_driver_sql(
            "CREATE VIRTUAL TABLE IF NOT EXISTS temp.session_tokens "
            "USING fts5vocab(main, session_documents, instance)"
        )
        tokens: list[str] = []
        while len(tokens) <= _MAX_EXPANSION_COUNT:
            # No token contains a space, and a space sorts before every character that one can.
            lower_bound = f"{tokens[-1]} " if tokens else prefix
            statement = "SELECT term FROM session_tokens WHERE term >= ? LIMIT 1"
            token = self._tx.exec_driver_sql(statement, (lower_bound,)).scalar()
            if token is None or not token.startswith(prefix):
                break
            tokens.append(token)
        return tokens


def _build_body_condition(phrase: Phrase) -> SqlCondition:
    substring = f" {' '.join(phrase.tokens)}{'' if phrase.is_prefix else ' '}"
    return func.strpos(documents.c.body, substring) > 0


def list_unindexed_session_ids(tx: Connection, project_id: int) -> list[int]:
    """Return the ids of the project's open sessions that have no document."""
    hours = sessions.c.ended_at / HOUR
    if tx.dialect.name == "sqlite":  # Its cast truncates, and it may lack floor().
        hours = func.min(func.max(hours, 0), MAX_HOUR)
    else:
        hours = func.floor(func.least(func.greatest(hours, 0), MAX_HOUR))
    document_id = cast(hours, BigInteger) * literal(IDS_PER_HOUR, BigInteger) + sessions.c.id
    query = select(sessions.c.id).where(
        sessions.c.project_id == project_id, IS_OPEN, ~exists().where(document_id == DOCUMENT_ID)
    )
    return list(tx.scalars(query))
