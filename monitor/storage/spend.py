"""The judge's daily spend, and the time until which provider calls are paused."""

from sqlalchemy import Connection, bindparam, select

from monitor.domain.durations import DAY
from monitor.domain.verdict import Spend
from monitor.storage.schema import installation, spend
from monitor.storage.upserts import insert_missing_rows

_LOCK_INSTALLATION = select(installation.c.no_calls_before).with_for_update(key_share=True)
_SELECT_DAYS = select(spend).where(spend.c.day >= bindparam("first_day")).order_by(spend.c.day)
_INCREMENT_SPEND = (
    spend.update()
    .where(spend.c.day == bindparam("day_number"))
    .values(
        calls=spend.c.calls + bindparam("added_calls"),
        tokens=spend.c.tokens + bindparam("added_tokens"),
        usd=spend.c.usd + bindparam("added_usd"),
    )
)


def lock_spend(tx: Connection) -> float:
    """Take the lock that serializes budget checks across replicas.

    Return the time until which provider calls are paused.
    """
    return float(tx.scalars(_LOCK_INSTALLATION).one())


def pause_calls_until(tx: Connection, until: float) -> None:
    """Pause provider calls on all replicas. An existing longer pause is not shortened."""
    statement = installation.update().where(installation.c.no_calls_before < until)
    tx.execute(statement.values(no_calls_before=until))


def clear_pause(tx: Connection, later_than: float) -> None:
    """End the pause of provider calls if it lasts beyond `later_than`."""
    statement = installation.update().where(installation.c.no_calls_before > later_than)
    tx.execute(statement.values(no_calls_before=0))


def load_daily_spend(tx: Connection, since: float) -> dict[float, Spend]:
    """Return the spend by the start time of each UTC day, from the day that contains `since`."""
    rows = tx.execute(_SELECT_DAYS, {"first_day": int(since // DAY)})
    return {float(row.day * DAY): Spend(row.calls, row.tokens, row.usd) for row in rows}


def get_current_day_spend(tx: Connection, now: float) -> Spend:
    return load_daily_spend(tx, now).get(now // DAY * DAY, Spend())


def add_spend(tx: Connection, timestamp: float, amount: Spend) -> None:
    """Add `amount`, whose fields may be negative, to the UTC day that contains `timestamp`."""
    day_number = int(timestamp // DAY)
    parameters = {
        "day_number": day_number,
        "added_calls": amount.calls,
        "added_tokens": amount.tokens,
        "added_usd": amount.usd,
    }
    if not tx.execute(_INCREMENT_SPEND, parameters).rowcount:
        row = {"day": day_number, "calls": amount.calls, "tokens": amount.tokens, "usd": amount.usd}
        insert_missing_rows(tx, spend, [row])


def move_spend_back(tx: Connection, since: float, day_count: int) -> None:
    """Move the spend of each day from the one that contains `since` back by `day_count` days."""
    spend_by_day = load_daily_spend(tx, since)
    tx.execute(spend.delete().where(spend.c.day >= int(since // DAY)))
    for day_start, amount in spend_by_day.items():
        add_spend(tx, day_start - day_count * DAY, amount)
