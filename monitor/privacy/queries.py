"""SQL for revoked sign-in cookies."""

from sqlalchemy import Connection, select

from monitor.storage.schema import revoked_cookies
from monitor.storage.upserts import insert_missing_rows


def insert_revoked_cookie(tx: Connection, signature: str, expires_at: float, now: float) -> None:
    """Record a revoked cookie, and delete the records of cookies that expired before `now`."""
    tx.execute(revoked_cookies.delete().where(revoked_cookies.c.expires_at < now))
    insert_missing_rows(tx, revoked_cookies, [{"signature": signature, "expires_at": expires_at}])


def is_cookie_revoked(tx: Connection, signature: str) -> bool:
    query = select(revoked_cookies).where(revoked_cookies.c.signature == signature)
    return tx.execute(query).first() is not None
