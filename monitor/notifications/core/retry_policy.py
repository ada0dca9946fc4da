"""Classification of failed attempts, and the delay before the next one."""

from typing import Literal

from msgspec import Struct

from monitor.domain.durations import HOUR, MINUTE
from monitor.notifications.core.message import DestinationKind

FIRST_BACKOFF_SECONDS = 2.0
MAX_BACKOFF_SECONDS = 5.0 * MINUTE
REJECTED_RETRY_SECONDS = float(HOUR)
#: The attempt time of a destination that is retried only after a restart or a successful test.
NEVER = 1e18
#: A webhook's receiver may answer 400 because its secret is outdated, so it gets an hour's retries.
MAX_WEBHOOK_REFUSALS = 20
#: After this many consecutive failures, a destination is reported as failing.
FAILING_ATTEMPT_COUNT = 3

#: Slack's error codes. Any other response body is discarded, because it may quote the address.
_SLACK_ERROR_CODES = frozenset(
    {
        "action_prohibited",
        "channel_is_archived",
        "channel_not_found",
        "invalid_blocks",
        "invalid_payload",
        "invalid_token",
        "no_active_hooks",
        "no_service",
        "no_team",
        "no_text",
        "posting_to_general_channel_denied",
        "team_disabled",
    }
)
_INVALID_MESSAGE_STATUSES = (400, 413, 422)

#: `invalid` concerns the message. `rejected` and `gone` concern the address.
type FailureKind = Literal["transient", "invalid", "rejected", "gone"]


class DeliveryFailure(Struct, frozen=True):
    kind: FailureKind
    #: Contains no part of the address.
    description: str
    retry_after: float | None = None


class RetryDecision(Struct, frozen=True):
    next_attempt_at: float
    #: How often the message has been refused as invalid.
    refusal_count: int
    #: True if the message is given up, so that it does not block later ones.
    should_discard: bool = False
    #: True if the failure is reported immediately, because a retry is unlikely to succeed.
    is_rejected: bool = False


def classify_response(
    kind: DestinationKind, status: int, body: str, retry_after: float | None
) -> DeliveryFailure | None:
    """Return the failure that an HTTP response indicates, or None if it confirms delivery."""
    if 200 <= status < 300:
        return None
    description = f"HTTP {status}"
    if kind == "slack" and body.strip() in _SLACK_ERROR_CODES:
        description += f" {body.strip()}"
    elif 300 <= status < 400:
        description += ", and redirects are not followed"
    if status in _INVALID_MESSAGE_STATUSES:
        return DeliveryFailure("invalid", description)
    if kind == "webhook" and status == 410:
        return DeliveryFailure("gone", description)
    if kind == "slack" and status < 500 and status not in (408, 429):
        return DeliveryFailure("rejected", description)
    return DeliveryFailure("transient", description, retry_after)


def decide_retry(
    kind: DestinationKind,
    failure: DeliveryFailure,
    now: float,
    *,
    failure_count: int,
    refusal_count: int,
) -> RetryDecision:
    """Decide what follows `failure`, given the counts of `OutboxEntry` before it."""
    refusal_count += failure.kind == "invalid"
    match failure.kind:
        case "gone":
            return RetryDecision(NEVER, refusal_count, is_rejected=True)
        case "rejected":
            return RetryDecision(now + REJECTED_RETRY_SECONDS, refusal_count, is_rejected=True)
        case "invalid" if kind == "slack" or refusal_count >= MAX_WEBHOOK_REFUSALS:
            return RetryDecision(now, refusal_count, should_discard=True, is_rejected=True)
    backoff = min(FIRST_BACKOFF_SECONDS * 2 ** min(failure_count, 20), MAX_BACKOFF_SECONDS)
    return RetryDecision(now + max(backoff, failure.retry_after or 0), refusal_count)
