"""Validation of the console's bind address.

This module imports no web framework, so a command can validate the address before slow imports.
"""

import ipaddress

from monitor.config.settings import Settings
from monitor.config.tokens import validate_token_strength
from monitor.domain.errors import MonitorError


def validate_bind_address(settings: Settings) -> None:
    """Raise `MonitorError` if `web_host` is off loopback and `web_token` is unset or guessable."""
    if is_loopback(settings.web_host):
        return
    if not get_web_token(settings):
        raise MonitorError(
            f"MONITOR_WEB_HOST is {settings.web_host}, which would expose conversations without "
            "authentication. Set MONITOR_WEB_TOKEN to a long secret (`openssl rand -hex 32`), or "
            "set MONITOR_WEB_HOST to 127.0.0.1."
        )
    validate_token_strength("MONITOR_WEB_TOKEN", get_web_token(settings))


def get_web_token(settings: Settings) -> str:
    """Return the console's token, or an empty string if it is unset."""
    return settings.web_token.get_secret_value() if settings.web_token else ""


def is_loopback(host: str) -> bool:
    """Return True if `host` is `localhost` or a loopback address, with or without brackets."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
