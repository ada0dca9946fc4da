"""The lease that makes one replica the leader of a project."""

from sqlalchemy import Connection, or_

from monitor.storage.schema import projects


def acquire_lease(tx: Connection, project_id: int, holder: str, now: float, until: float) -> bool:
    """Acquire or renew the lease for `holder`. Return False if another holder's is still valid.

    A lease that lasts over twice as long as this one was stored while the clock was ahead.
    """
    is_available = or_(
        projects.c.poller == holder,
        projects.c.poller_until <= now,
        projects.c.poller_until > until + (until - now),
    )
    statement = projects.update().where(projects.c.id == project_id, is_available)
    return tx.execute(statement.values(poller=holder, poller_until=until)).rowcount == 1


def release_lease(tx: Connection, project_id: int, holder: str) -> None:
    """Release the lease if `holder` has it."""
    statement = projects.update().where(projects.c.id == project_id, projects.c.poller == holder)
    tx.execute(statement.values(poller="", poller_until=0))
