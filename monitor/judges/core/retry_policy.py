"""The limits and delays for retrying judge calls, in the queue and offline."""

from msgspec import Struct

from monitor.domain.durations import HOUR, MINUTE


class RetryPolicy(Struct, frozen=True, kw_only=True):
    """When to retry a failed judge call, and when to give up."""

    #: The longest total wait for one offline verdict, and for a rate limit in a foreground
    #: command. Rate limit windows last a minute.
    retry_timeout_seconds: float = 75.0
    #: How long a foreground command waits out provider errors other than rate limits.
    provider_error_timeout_seconds: float = 30.0

    #: Offline: the number of invalid responses after which a transcript fails.
    max_invalid_responses: int = 3
    #: Offline: the number of consecutive transcripts that exhaust `retry_timeout_seconds` before
    #: a batch is aborted. The remaining transcripts would only wait as long.
    outage_transcript_count: int = 4

    #: Queue: the number of consecutive provider errors that indicates an outage.
    outage_call_count: int = 8
    #: Queue: the longest pause of all calls, unless the provider sends Retry-After.
    max_pause_seconds: float = 30.0
    #: Queue: the longest that a session's backoff or a provider's Retry-After can delay a call.
    max_backoff_seconds: float = 10 * MINUTE
    #: Queue: a session's delay after each invalid response. The long delays outlast a temporary
    #: degradation of the model.
    invalid_response_delays: tuple[float, ...] = (0.2, 1.0, MINUTE, HOUR)
    #: Queue: a session's delay after each provider error that is specific to it. One more such
    #: error sets it aside.
    session_error_delays: tuple[float, ...] = (2.0, 15.0, MINUTE, 3 * MINUTE)
    #: Queue: the number of a session's provider errors that are retried without a control call.
    unchecked_error_count: int = 2
    #: Queue: an error is specific to a session if this many consecutive other calls are served,
    #: counting from `control_window_seconds` before the error.
    control_call_count: int = 3
    control_window_seconds: float = 1.0
    #: Queue: the fraction of the concurrency that sessions with a provider error can occupy.
    retry_slot_fraction: float = 0.25

    @property
    def max_delay_seconds(self) -> float:
        """The longest delay of a queued session."""
        delays = (*self.invalid_response_delays, *self.session_error_delays)
        return max(self.max_backoff_seconds, *delays)

    def compute_session_backoff(self, wait_count: int, retry_after: float | None) -> float:
        """Return a queued session's delay in seconds, after `wait_count` earlier delays."""
        exponential_delay = 0.5 * 2.0 ** min(wait_count, 20)
        return min(self.max_backoff_seconds, max(retry_after or 0, exponential_delay))

    def compute_pause_seconds(self, pause_count: int) -> float:
        """Return how long to pause all calls, after `pause_count` consecutive pauses."""
        return min(self.max_pause_seconds, 0.25 * 2.0 ** min(pause_count, 10))


DEFAULT_RETRY_POLICY = RetryPolicy()
