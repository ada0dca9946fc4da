"""Why the judge's workers produce no verdicts, stored so that every replica can report it."""

from msgspec import Struct
from sqlalchemy import Connection, func, select

from monitor.domain.verdict import ProviderError
from monitor.storage.schema import installation

_SELECT_STATUS = select(
    installation.c.provider_error_kind,
    installation.c.provider_error_message,
    installation.c.provider_error_since,
    installation.c.provider_error_at,
    installation.c.budget_exhausted_at,
)
_CLEAR_PROVIDER_ERROR = (
    installation.update()
    .where(installation.c.provider_error_kind.is_not(None))
    .values(
        provider_error_kind=None,
        provider_error_message=None,
        provider_error_since=None,
        provider_error_at=None,
    )
)
_CLEAR_BUDGET_EXHAUSTION = (
    installation.update()
    .where(installation.c.budget_exhausted_at.is_not(None))
    .values(budget_exhausted_at=None)
)


class JudgeStatus(Struct, frozen=True):
    """The provider's current error, and whether the budget blocks live sessions.

    An error that is specific to one session is not stored here. The next response from the
    provider clears the `error_` fields.
    """

    error_kind: str | None = None
    #: It contains no conversation text.
    error_message: str | None = None
    #: The times of the first and the latest error since the provider's last response.
    error_since: float | None = None
    error_at: float | None = None
    #: The time since which the budget has not covered a live session that is due.
    budget_exhausted_at: float | None = None


def load_judge_status(tx: Connection) -> JudgeStatus:
    return JudgeStatus(*tx.execute(_SELECT_STATUS).one())


def record_provider_error(tx: Connection, error: ProviderError, now: float) -> None:
    """Store `error` as the latest one. `error_since` is kept, unless it is after `now`."""
    since = installation.c.provider_error_since
    tx.execute(installation.update().where(since > now).values(provider_error_since=now))
    tx.execute(
        installation.update().values(
            provider_error_kind=error.kind,
            provider_error_message=str(error),
            provider_error_since=func.coalesce(since, now),
            provider_error_at=now,
        )
    )


def clear_provider_error(tx: Connection) -> None:
    tx.execute(_CLEAR_PROVIDER_ERROR)


def record_budget_exhaustion(tx: Connection, now: float) -> None:
    """Set `budget_exhausted_at` to `now`, unless it is already set to an earlier time."""
    exhausted_at = installation.c.budget_exhausted_at
    statement = installation.update().where(exhausted_at.is_(None) | (exhausted_at > now))
    tx.execute(statement.values(budget_exhausted_at=now))


def clear_budget_exhaustion(tx: Connection) -> None:
    tx.execute(_CLEAR_BUDGET_EXHAUSTION)
