"""A limit on what one eval run or judge test may spend."""

from collections.abc import Sequence

from monitor.config.settings import Settings
from monitor.domain.conversation import Message
from monitor.domain.judge import Judge
from monitor.domain.verdict import JudgeError, ProviderConfigurationError, Usage, Verdict
from monitor.formatting import format_usd
from monitor.judges.backends.base import Backend
from monitor.judges.core.truncation import estimate_transcript_length


class SpendingCapError(ProviderConfigurationError):
    """The next call would exceed the cap. No later call of the run can succeed either."""


class CappedBackend:
    """A backend that refuses any call that would take its total usage over one day's budget."""

    def __init__(self, backend: Backend, settings: Settings, initial_usage: Usage) -> None:
        self.model = backend.model
        self.concurrency = backend.concurrency
        self._backend = backend
        self._max_usd = settings.daily_budget_usd
        self._max_token_count = settings.daily_budget_tokens
        # Both totals include the estimates of calls in flight.
        self._usd = initial_usage.usd
        self._token_count = initial_usage.token_count

    def check_usage(self, usage: Usage) -> None:
        """Raise `SpendingCapError` if `usage`, added to what is spent, exceeds the cap."""
        usd, token_count = self._usd + usage.usd, self._token_count + usage.token_count
        if usd > self._max_usd or token_count > self._max_token_count:
            raise SpendingCapError(
                "budget",
                f"This run would use at least {token_count:,} tokens ({format_usd(usd)}), which "
                "exceeds the daily budget. Judge fewer conversations, or raise "
                "MONITOR_DAILY_BUDGET_USD or MONITOR_DAILY_BUDGET_TOKENS.",
            )

    async def judge_transcript(self, judge: Judge, messages: Sequence[Message]) -> Verdict:
        estimate = self.estimate_usage(judge, estimate_transcript_length(messages))
        self.check_usage(estimate)
        self._replace_usage(Usage(), estimate)
        try:
            verdict = await self._backend.judge_transcript(judge, messages)
        except JudgeError as error:
            self._replace_usage(estimate, error.usage)
            raise
        self._replace_usage(estimate, verdict.usage)
        return verdict

    def estimate_usage(self, judge: Judge, character_count: int) -> Usage:
        return self._backend.estimate_usage(judge, character_count)

    def get_download_notice(self) -> str | None:
        return self._backend.get_download_notice()

    async def check_readiness(self) -> None:
        # With no budget at all, fail before the agent under test is called.
        self.check_usage(self.estimate_usage(Judge.from_files([], self.model), 0))
        await self._backend.check_readiness()

    async def aclose(self) -> None:
        await self._backend.aclose()

    def _replace_usage(self, previous: Usage, current: Usage) -> None:
        self._usd += current.usd - previous.usd
        self._token_count += current.token_count - previous.token_count
