"""The request bodies for Slack and for webhooks."""

import html
from typing import Any

from monitor.domain.timestamps import format_iso_timestamp
from monitor.formatting import break_autolinks, sanitize_text
from monitor.notifications.core.message import Notification

#: Slack's limits.
MAX_HEADER_LENGTH = 150
MAX_SECTION_LENGTH = 3000
MAX_BLOCK_COUNT = 50

_LINK_LABELS = frozendict({"digest": "Open the console", "test": "Open the console"})


def build_slack_payload(notification: Notification) -> dict[str, Any]:
    """Return the Block Kit message. Only the console's link is in a block that Slack parses."""
    title = notification.title
    blocks = [_build_text_block("header", title, MAX_HEADER_LENGTH)]
    if len(html.escape(title, quote=False)) > MAX_HEADER_LENGTH:
        blocks.append(_build_text_block("section", title, MAX_SECTION_LENGTH))
    for section in notification.sections:
        if section.heading:
            blocks.append(_build_text_block("header", section.heading, MAX_HEADER_LENGTH))
        if section.lines:
            text = "\n".join(section.lines)
            blocks.append(_build_text_block("section", text, MAX_SECTION_LENGTH))
    label = _LINK_LABELS.get(notification.type, "Open the incident")
    link = f"<{html.escape(notification.url, quote=False)}|{label}>"
    link_block = {"type": "section", "text": {"type": "mrkdwn", "text": link, "verbatim": True}}
    return {
        # Slack shows this in push notifications, and links any address in it.
        "text": _escape_slack_text(break_autolinks(title), MAX_SECTION_LENGTH),
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
        "blocks": [*blocks[: MAX_BLOCK_COUNT - 1], link_block],
    }


def build_webhook_payload(notification: Notification) -> dict[str, Any]:
    """Return the Standard Webhooks payload."""
    return {
        "type": notification.type,
        "timestamp": format_iso_timestamp(notification.timestamp),
        "data": {
            "project": notification.project,
            "title": notification.title,
            "sections": [
                {"heading": section.heading, "lines": section.lines}
                for section in notification.sections
            ],
            "url": notification.url,
            **notification.details,
        },
    }


def _build_text_block(block_type: str, text: str, max_length: int) -> dict[str, Any]:
    escaped_text = _escape_slack_text(text, max_length)
    return {
        "type": block_type,
        "text": {"type": "plain_text", "text": escaped_text, "emoji": False},
    }


def _escape_slack_text(text: str, max_length: int) -> str:
    """Escape `&`, `<` and `>`, and truncate to `max_length` without splitting an entity."""
    # Slack rejects empty text.
    escaped_text = html.escape(sanitize_text(text).strip(), quote=False) or "-"
    if len(escaped_text) <= max_length:
        return escaped_text
    prefix = escaped_text[: max_length - 1]
    if prefix.rfind("&") > prefix.rfind(";"):
        prefix = prefix[: prefix.rfind("&")]
    return f"{prefix}…"
