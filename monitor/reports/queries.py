"""Queries on the rollups of all projects at once."""

import math

import msgspec
from sqlalchemy import Connection, select

from monitor.domain.signals import SignalValue
from monitor.domain.tally import Tally, TallyKey
from monitor.storage.schema import projects, rollups

#: Plain tuples decode faster than `TallyKey`, and most keys occur in many rows.
type _Counts = dict[tuple[str, SignalValue, float, str], int]

_decode_counts = msgspec.msgpack.Decoder(_Counts).decode


def load_tallies_by_project(
    tx: Connection, grain: int, since: float, until: float
) -> dict[int, Tally]:
    """Sum the rollups of `grain` that start in [since, until), by project id."""
    query = select(rollups.c.project_id, rollups.c.tally).where(
        # The subquery lets the database use the primary key, whose first column is the project.
        rollups.c.project_id.in_(select(projects.c.id)),
        rollups.c.key == "",
        rollups.c.grain == grain,
        rollups.c.start >= math.ceil(since),
        rollups.c.start < math.ceil(until),
    )
    totals: dict[int, _Counts] = {}
    for project_id, encoded in tx.execute(query).all():
        total = totals.setdefault(project_id, {})
        for key, count in _decode_counts(encoded).items():
            total[key] = total.get(key, 0) + count
    return {
        project_id: Tally({TallyKey(*key): count for key, count in total.items()})
        for project_id, total in totals.items()
    }
