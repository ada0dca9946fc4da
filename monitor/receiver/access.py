"""The receiver's address and authentication. This module imports no HTTP server."""

import base64
import hmac
from collections.abc import Mapping

from monitor.config.settings import Settings
from monitor.config.tokens import validate_token_strength
from monitor.domain.errors import MonitorError
from monitor.web.binding import is_loopback

#: Lists the services whose spans were discarded, for `monitor doctor`.
STATUS_PATH = "/status"


def build_receiver_url(host: str, port: int) -> str:
    """Return the URL at which this machine reaches a receiver that is bound to `host`."""
    host = host.strip("[]")
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def get_otlp_token(settings: Settings) -> str:
    """Return the receiver's token, or an empty string if it is unset."""
    return settings.otlp_token.get_secret_value() if settings.otlp_token else ""


def validate_receiver_address(settings: Settings) -> None:
    """Raise `MonitorError` if `otlp_host` is off loopback and `otlp_token` is unset or weak."""
    if is_loopback(settings.otlp_host):
        return
    if not get_otlp_token(settings):
        raise MonitorError(
            f"MONITOR_OTLP_HOST is {settings.otlp_host}, so anyone could send conversations and "
            "spend the judge's budget. Set MONITOR_OTLP_TOKEN to a long secret "
            "(`openssl rand -hex 32`), or set MONITOR_OTLP_HOST to 127.0.0.1."
        )
    validate_token_strength("MONITOR_OTLP_TOKEN", get_otlp_token(settings))


def is_authorized(headers: Mapping[str, str], token: str) -> bool:
    """Return whether `headers` have `token` as a bearer token, a Basic password or an API key.

    Langfuse's SDK uses Basic authentication, and LangSmith's exporter uses `X-API-Key`.
    """
    if not token:
        # Only browsers send Origin. A web page can reach loopback through DNS rebinding.
        return "Origin" not in headers
    scheme, _, credentials = headers.get("Authorization", "").partition(" ")
    candidates = [headers.get("X-API-Key", "")]
    if scheme.lower() == "bearer":
        candidates.append(credentials.strip())
    elif scheme.lower() == "basic":
        try:
            candidates.append(base64.b64decode(credentials).decode().partition(":")[2])
        except ValueError:
            return False
    return any(
        hmac.compare_digest(candidate.encode(errors="replace"), token.encode())
        for candidate in candidates
    )
