"""Delivery of incidents and digests to Slack and webhooks. See docs/reference/notifications.md."""
