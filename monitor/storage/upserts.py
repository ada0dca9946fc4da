"""Bulk `INSERT ... ON CONFLICT` statements for SQLite and PostgreSQL."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection, Insert, Table
from sqlalchemy.dialects import postgresql, sqlite


def upsert_rows(tx: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert `rows`, and overwrite those whose primary key exists."""
    if rows:
        tx.execute(_build_insert(tx.dialect.name, table, overwrite=True), rows)


def upsert_positional_rows(
    tx: Connection, table: Table, rows: Sequence[tuple[object, ...]]
) -> None:
    """Upsert tuples in column order, about three times as fast as `upsert_rows`.

    The values go to the driver unchanged, so they must need no type conversion.
    """
    if rows:
        tx.exec_driver_sql(_compile_positional_upsert(tx.dialect.name, table), rows)


def insert_missing_rows(tx: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert `rows`, and skip those that violate a unique constraint."""
    if rows:
        tx.execute(_build_insert(tx.dialect.name, table, overwrite=False), rows)


@cache
def _compile_positional_upsert(dialect_name: str, table: Table) -> str:
    is_sqlite = dialect_name == "sqlite"
    dialect_class: Any = sqlite.dialect if is_sqlite else postgresql.dialect
    dialect = dialect_class(paramstyle="qmark" if is_sqlite else "format")
    return str(_build_insert(dialect_name, table, overwrite=True).compile(dialect=dialect))


@cache
def _build_insert(dialect_name: str, table: Table, *, overwrite: bool) -> Insert:
    insert = sqlite.insert(table) if dialect_name == "sqlite" else postgresql.insert(table)
    if not overwrite:
        return insert.on_conflict_do_nothing()
    new_values = {
        column.name: insert.excluded[column.name]
        for column in table.columns
        if not column.primary_key
    }
    return insert.on_conflict_do_update(index_elements=table.primary_key, set_=new_values)
