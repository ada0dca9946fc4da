"""The cached state of drop detection: one JSON document per project."""

from sqlalchemy import Connection, select

from monitor.storage.schema import trends
from monitor.storage.upserts import upsert_rows


def load_drop_state(tx: Connection, project_id: int) -> str | None:
    """Return the cached JSON, or None if the project has none."""
    return tx.scalars(select(trends.c.body).where(trends.c.project_id == project_id)).first()


def load_all_drop_states(tx: Connection) -> dict[int, str]:
    """Return the cached JSON of every project that has one, by project id."""
    return dict(tx.execute(select(trends.c.project_id, trends.c.body)).all())


def save_drop_state(tx: Connection, project_id: int, body: str) -> None:
    """Replace the cached JSON with `body`."""
    upsert_rows(tx, trends, [{"project_id": project_id, "body": body}])
