"""The console's sign-in cookies.

A cookie is `EXPIRY.NONCE.SIGNATURE`. The signing key is the console's token, so the cookie is valid
on every replica, and a new token invalidates it. Revocations are stored, so they apply to every
replica too.
"""

import hmac
import secrets
import time

from monitor.context import AppContext
from monitor.domain.durations import DAY
from monitor.privacy import queries

COOKIE_MAX_AGE_SECONDS = 7 * DAY


def issue_cookie(token: str) -> str:
    payload = f"{time.time() + COOKIE_MAX_AGE_SECONDS:.0f}.{secrets.token_hex(8)}"
    return f"{payload}.{_sign_payload(token, payload)}"


def is_cookie_valid(context: AppContext, token: str, cookie: str) -> bool:
    """Return whether `cookie` was signed with `token`, and is neither expired nor revoked."""
    payload, _, signature = cookie.rpartition(".")
    if not hmac.compare_digest(signature.encode(), _sign_payload(token, payload).encode()):
        return False
    with context.db.begin_read() as tx:
        return _get_expiry(cookie) > time.time() and not queries.is_cookie_revoked(tx, signature)


def revoke_cookie(context: AppContext, cookie: str) -> None:
    """Invalidate `cookie`, which must be valid, and every copy of it."""
    signature = cookie.rpartition(".")[2]
    with context.db.begin_write() as tx:
        queries.insert_revoked_cookie(tx, signature, _get_expiry(cookie), time.time())


def _get_expiry(cookie: str) -> float:
    return float(cookie.partition(".")[0])


def _sign_payload(token: str, payload: str) -> str:
    return hmac.digest(token.encode(), payload.encode(), "sha256").hex()
