"""Adaptive concurrency for calls to a provider that is failing or rate limiting."""

from monitor.domain.verdict import ProviderConfigurationError, ProviderError, ProviderRateLimitError
from monitor.judges.core.retry_policy import RetryPolicy


def is_pause_requested(error: ProviderError) -> bool:
    """Return whether `error` is a rate limit, or has Retry-After, as a 503 may."""
    return isinstance(error, ProviderRateLimitError) or bool(error.retry_after)


class ConcurrencyThrottle:
    """Limits concurrent calls with additive increase and multiplicative decrease.

    A rate limit halves the limit, and each response adds one. While an outage is suspected, only
    one call runs at a time.
    """

    def __init__(self, max_concurrency: int, policy: RetryPolicy) -> None:
        self._max_concurrency = max_concurrency
        self._policy = policy
        self._concurrency_limit = max_concurrency
        self._consecutive_error_count = 0
        self._consecutive_pause_count = 0
        self._rate_limited_until = 0.0
        self._outage_paused_until = 0.0
        self.is_outage_suspected = False

    def get_available_slots(self, in_flight_count: int, now: float) -> int:
        """Return the number of calls that can start at `now`."""
        if now < max(self._rate_limited_until, self._outage_paused_until):
            return 0
        limit = 1 if self.is_outage_suspected else self._concurrency_limit
        return max(0, limit - in_flight_count)

    def get_available_retry_slots(self, in_flight_retry_count: int) -> int:
        """Return how many of the available slots may go to sessions whose call failed before."""
        limit = max(1, int(self._concurrency_limit * self._policy.retry_slot_fraction))
        return max(0, limit - in_flight_retry_count)

    def record_response(self) -> None:
        """Record that the provider served a call, whether or not it produced a verdict."""
        self._consecutive_pause_count = 0
        self._concurrency_limit = min(self._max_concurrency, self._concurrency_limit + 1)
        self.clear_outage()

    def clear_outage(self) -> None:
        """End a suspected outage and its pause. A pause for a rate limit continues."""
        self._consecutive_error_count = 0
        self._outage_paused_until = 0.0
        self.is_outage_suspected = False

    def record_failure(self, error: ProviderError, now: float) -> float:
        """Record `error`, and return the number of seconds for which no call should start."""
        self._consecutive_error_count += 1
        paused_until = max(self._rate_limited_until, self._outage_paused_until)
        if now < paused_until:
            # This call started before the pause, so it does not extend the pause.
            return paused_until - now
        pause_seconds = self._policy.compute_pause_seconds(self._consecutive_pause_count)
        is_misconfigured = isinstance(error, ProviderConfigurationError)
        if is_pause_requested(error):
            self._concurrency_limit = max(1, self._concurrency_limit // 2)
            requested_seconds = error.retry_after or pause_seconds
            pause_seconds = min(requested_seconds, self._policy.max_backoff_seconds)
            self._rate_limited_until = now + pause_seconds
        elif is_misconfigured or self._consecutive_error_count >= self._policy.outage_call_count:
            if is_misconfigured:
                pause_seconds = self._policy.max_pause_seconds
            self.is_outage_suspected = True
            self._outage_paused_until = now + pause_seconds
        else:
            return 0.0
        self._consecutive_pause_count += 1
        return pause_seconds
