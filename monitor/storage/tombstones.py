"""Queries on the records that keep erased threads out. Ids are stored only as hashes."""

from collections.abc import Collection
from hashlib import sha256

from sqlalchemy import Connection, select

from monitor.storage.schema import forgotten, forgotten_keys, forgotten_runs
from monitor.storage.upserts import insert_missing_rows

#: The `project_id` of a tombstone that applies to every project, including future ones.
ALL_PROJECTS = 0

_SELECT_ANY_TOMBSTONE = select(forgotten.c.project_id).limit(1)


def has_tombstones(tx: Connection) -> bool:
    return tx.execute(_SELECT_ANY_TOMBSTONE).first() is not None


def insert_thread_tombstones(tx: Connection, project_id: int, thread_ids: Collection[str]) -> None:
    rows = [{"project_id": project_id, "thread_hash": key} for key in _index_by_hash(thread_ids)]
    if rows:
        insert_missing_rows(tx, forgotten, rows)


def find_erased_threads(
    tx: Connection, project_id: int | None, thread_ids: Collection[str]
) -> set[str]:
    """Return those of `thread_ids` that are erased from the project, or for None from any."""
    ids_by_hash = _index_by_hash(thread_ids)
    query = select(forgotten.c.thread_hash).where(forgotten.c.thread_hash.in_(list(ids_by_hash)))
    if project_id is not None:
        query = query.where(forgotten.c.project_id.in_((project_id, ALL_PROJECTS)))
    return {ids_by_hash[thread_hash] for thread_hash in tx.scalars(query)}


def insert_run_tombstones(tx: Connection, run_ids: Collection[str]) -> None:
    if run_ids:
        rows = [{"run_hash": run_hash} for run_hash in _index_by_hash(run_ids)]
        insert_missing_rows(tx, forgotten_runs, rows)


def find_erased_runs(tx: Connection, run_ids: Collection[str]) -> set[str]:
    """Return those of `run_ids` that are erased. Run ids are unique across projects."""
    ids_by_hash = _index_by_hash(run_ids)
    query = select(forgotten_runs).where(forgotten_runs.c.run_hash.in_(list(ids_by_hash)))
    return {ids_by_hash[run_hash] for run_hash in tx.scalars(query)}


def insert_thread_key(tx: Connection, thread_key: str) -> None:
    """Record that an erased id was a value of the metadata key `thread_key`."""
    insert_missing_rows(tx, forgotten_keys, [{"thread_key": thread_key}])


def list_thread_keys(tx: Connection) -> list[str]:
    return list(tx.scalars(select(forgotten_keys)))


def _index_by_hash(ids: Collection[str]) -> dict[str, str]:
    return {sha256(value.encode(errors="replace")).hexdigest(): value for value in ids}
