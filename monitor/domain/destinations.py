"""Types of the settings that contain a notification destination. No error quotes a value."""

import base64
import binascii
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr

#: The value with which a project disables a destination that the top level sets.
DISABLED = "none"
MAX_URL_LENGTH = 2048
MIN_SECRET_BYTES = 16
SECRET_PREFIX = "whsec_"
SECRET_HINT = f'create one with `echo "{SECRET_PREFIX}$(openssl rand -base64 32)"`'


def is_http_url(text: str) -> bool:
    """Return whether `text` is an HTTP or HTTPS URL with a host, and without whitespace."""
    if len(text) > MAX_URL_LENGTH or not text.isprintable() or " " in text:
        return False
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _validate_destination_url(url: SecretStr | None) -> SecretStr | None:
    text = url.get_secret_value().strip() if url else ""
    if text.lower() in ("", DISABLED):
        return None
    if not is_http_url(text):
        raise ValueError(
            f"expected one URL that starts with https:// or http://, of at most {MAX_URL_LENGTH} "
            f"characters, or `{DISABLED}`"
        )
    return SecretStr(text)


def _validate_webhook_secret(secret: SecretStr | None) -> SecretStr | None:
    text = secret.get_secret_value().strip() if secret else ""
    if text.lower() in ("", DISABLED):
        return None
    encoded_key = text.removeprefix(SECRET_PREFIX).rstrip("=")
    try:
        key = base64.b64decode(encoded_key + "=" * (-len(encoded_key) % 4), validate=True)
    except binascii.Error, ValueError:
        key = b""
    if not text.startswith(SECRET_PREFIX) or len(key) < MIN_SECRET_BYTES:
        raise ValueError(
            f"expected {SECRET_PREFIX} and at least {MIN_SECRET_BYTES} bytes in base64; "
            f"{SECRET_HINT}"
        )
    return SecretStr(text)


#: Excluded from `model_dump`, and therefore from every hash of the settings.
_EXCLUDED = Field(exclude=True, repr=False)
DestinationUrl = Annotated[SecretStr | None, AfterValidator(_validate_destination_url), _EXCLUDED]
WebhookSecret = Annotated[SecretStr | None, AfterValidator(_validate_webhook_secret), _EXCLUDED]
