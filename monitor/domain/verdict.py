"""A judge's verdict, its cost, and the errors of a judge call."""

from msgspec import Struct

from monitor.domain.errors import MonitorError
from monitor.domain.signals import SignalValue

#: The average for English text. Used to estimate a token count that no server has reported.
CHARACTERS_PER_TOKEN = 4


class Usage(Struct, frozen=True):
    """The tokens and cost of one or more model calls."""

    input_tokens: int = 0
    output_tokens: int = 0
    #: Zero for a model with no known price.
    usd: float = 0.0

    @property
    def token_count(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.usd + other.usd,
        )


class Verdict(Struct, frozen=True, kw_only=True):
    """A judge's result for one transcript. The field names are a stored format."""

    judge_version: str
    signals: dict[str, SignalValue]
    reasoning: str
    #: The 1-based numbers of the messages that support the verdict.
    evidence: tuple[int, ...] = ()
    #: A description of what truncation removed from the transcript, or empty.
    shortened: str = ""
    usage: Usage = Usage()
    #: The notes that `Judge.notes` requests, by signal. Only evals use them.
    notes: dict[str, str] = {}


class JudgeError(MonitorError):
    """A judge call produced no verdict.

    `kind` is a fixed identifier that is used as a metric label. `usage` is the cost of the failed
    call, and `retry_after` is the delay in seconds that the provider requested.
    """

    def __init__(
        self, kind: str, message: str, usage: Usage | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.usage = usage or Usage()
        self.retry_after = retry_after
        #: The provider's redacted explanation. It is for `doctor`, and is not stored or logged.
        self.provider_reason = ""


class InvalidResponseError(JudgeError):
    """The response is not a valid verdict. This counts as one of the session's attempts."""


class PermanentJudgeError(JudgeError):
    """A retry cannot succeed, as after a refusal. The session is marked as failed."""


class ProviderError(JudgeError):
    """A timeout, 5xx status or incomplete response. The session is retried after a delay."""


class ProviderRateLimitError(ProviderError):
    """The provider rate-limited the call. All judging pauses briefly."""


class ProviderConfigurationError(ProviderError):
    """Every call fails until an operator fixes an invalid key or model, or an exhausted quota."""


class StoredVerdict(Struct, frozen=True):
    """A verdict on one revision of a session."""

    session_id: int
    revision: int
    judged_at: float
    verdict: Verdict


class Spend(Struct, frozen=True):
    """The judge usage that counts against the daily budget. The field names are column names."""

    calls: int = 0
    tokens: int = 0
    usd: float = 0.0

    def __add__(self, other: Spend) -> Spend:
        return Spend(self.calls + other.calls, self.tokens + other.tokens, self.usd + other.usd)
