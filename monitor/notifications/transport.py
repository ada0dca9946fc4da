"""One HTTP attempt to deliver a notification."""

import asyncio
import time
from datetime import UTC, datetime

import msgspec
lazy import aiohttp
lazy from standardwebhooks import Webhook
lazy from yarl import URL

from monitor.domain.timestamps import parse_retry_after
from monitor.notifications.core.message import Notification
from monitor.notifications.core.payloads import build_slack_payload, build_webhook_payload
from monitor.notifications.core.retry_policy import DeliveryFailure, classify_response
from monitor.notifications.destinations import Destination

REQUEST_TIMEOUT_SECONDS = 15
MAX_ERROR_BODY_BYTES = 100


async def send_notification(
    destination: Destination, notification: Notification
) -> DeliveryFailure | None:
    """Post `notification` once. Return None if it was delivered, and the failure otherwise."""
    body, headers = _build_request(destination, notification)
    url = destination.url.get_secret_value()
    try:
        async with (
            asyncio.timeout(REQUEST_TIMEOUT_SECONDS),
            # `trust_env` applies HTTPS_PROXY and NO_PROXY.
            aiohttp.ClientSession(trust_env=True) as session,
            session.post(
                # Normalization would decode %2F, which invalidates a signed query.
                URL(url, encoded=url.isascii()),
                data=body,
                headers=headers,
                allow_redirects=False,
            ) as response,
        ):
            # A 2xx status confirms delivery, even if reading its body would fail.
            is_success = 200 <= response.status < 300
            content = b"" if is_success else await response.content.read(MAX_ERROR_BODY_BYTES)
    except TimeoutError:
        return DeliveryFailure("transient", f"no response in {REQUEST_TIMEOUT_SECONDS} s")
    except (aiohttp.ClientError, OSError, ValueError) as error:
        return DeliveryFailure("transient", _describe_request_error(error))
    retry_after = parse_retry_after(response.headers, time.time())
    text = content.decode(errors="replace")
    return classify_response(destination.kind, response.status, text, retry_after)


def _build_request(
    destination: Destination, notification: Notification
) -> tuple[bytes, dict[str, str]]:
    """Return the body and the headers."""
    headers = {"content-type": "application/json"}
    if destination.kind == "slack":
        return msgspec.json.encode(build_slack_payload(notification)), headers
    body = msgspec.json.encode(build_webhook_payload(notification))
    # The receiver compares this with its own clock, so it is not the database's time.
    sent_at = datetime.now(UTC)
    headers |= {"webhook-id": notification.id, "webhook-timestamp": str(int(sent_at.timestamp()))}
    if destination.signing_secret:
        signer = Webhook(destination.signing_secret.get_secret_value())
        headers["webhook-signature"] = signer.sign(notification.id, sent_at, body)
    return body, headers


def _describe_request_error(error: Exception) -> str:
    """Describe `error` by its type only, because its message contains the address."""
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "the host name was not resolved"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake or certificate verification failed"
    if isinstance(error, aiohttp.ClientConnectorError):
        return "the connection failed"
    return f"the request failed ({type(error).__name__})"
