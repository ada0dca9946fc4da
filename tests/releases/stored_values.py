"""The serialized values in a release fixture, and the types that decode them."""

import json

import msgspec

from monitor.domain.verdict import Verdict
from tests.releases.struct_examples import STORED_TYPES

#: (table, column, codec) of each column of the 0.1.0 fixture that holds msgspec structs.
STRUCT_COLUMNS = [
    ("turns", "body", msgspec.msgpack),
    ("transcripts", "messages", msgspec.json),
    ("trials", "body", msgspec.json),
    ("trends", "body", msgspec.json),
]


def select_column(connection, table, column):
    rows = connection.execute(f'SELECT "{column}" FROM {table} WHERE "{column}" IS NOT NULL')
    return [row[0] for row in rows]


def iterate_serialized_structs(connection, cache_path):
    """Yield (data, codec, type) for each value in STRUCT_COLUMNS and in the verdict cache."""
    for table, column, codec in STRUCT_COLUMNS:
        values = select_column(connection, table, column)
        assert values, f"{table}.{column} has no values"
        for data in values:
            yield data, codec, STORED_TYPES[f"{table}.{column}"]
    for lines in json.loads(cache_path.read_text(encoding="utf-8")).values():
        for line in lines:
            yield line, msgspec.json, tuple[str, Verdict]
