"""Judging conversations that the caller provides. Nothing is stored."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

from monitor.api.conversations import Conversation, build_transcript, create_redactor
from monitor.api.errors import InvalidArgumentError, InvalidConversationError
from monitor.api.event_loop import run_coroutine
from monitor.api.logs import redirect_logs
from monitor.api.settings import resolve_settings
from monitor.config.settings import Settings
from monitor.domain.conversation import Message
from monitor.domain.signals import SignalValue
from monitor.domain.verdict import JudgeError, Usage
from monitor.domain.verdict import Verdict as JudgeVerdict
from monitor.judges.catalog import JudgeCatalog, open_backend
from monitor.judges.core.truncation import estimate_transcript_length
from monitor.judges.retry import OfflineJudgeRunner
from monitor.judges.spending_cap import CappedBackend


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    """The judge's result for one conversation."""

    #: The value of each signal, such as `{"resolution": "confirmed", "tone": 5}`.
    signals: dict[str, SignalValue]
    reasoning: str
    #: The 1-based positions in `messages` of those that support the verdict.
    evidence: list[int]
    #: Of every attempt. It is 0 for a model with no known price.
    cost_usd: float
    input_tokens: int
    output_tokens: int
    judge_version: str
    #: What truncation removed from a long transcript, or None.
    shortened: str | None
    #: The redacted transcript.
    messages: Sequence[Message] = field(repr=False)


type BatchResult = Verdict | JudgeError | InvalidConversationError


def judge_conversation(
    messages: Conversation, *, project: str | None = None, settings: Settings | None = None
) -> Verdict:
    """Redact `messages`, and return the judge's verdict on them. Nothing is stored.

    `project` selects the judges and the project settings, and defaults to the only monitored
    project. `settings` defaults to `load_settings()`. An event loop may be running.

    Raises InvalidConversationError, or a subclass of JudgeError once retries are exhausted.
    """
    return run_coroutine(
        lambda: judge_conversation_async(messages, project=project, settings=settings)
    )


async def judge_conversation_async(
    messages: Conversation, *, project: str | None = None, settings: Settings | None = None
) -> Verdict:
    """Do as `judge_conversation` does, without blocking the event loop."""
    [result] = await judge_conversations_async([messages], project=project, settings=settings)
    if isinstance(result, Exception):
        raise result
    return result


def judge_conversations(
    conversations: Iterable[Conversation],
    *,
    project: str | None = None,
    settings: Settings | None = None,
) -> list[BatchResult]:
    """Judge `conversations` concurrently, and return a verdict or an exception for each, in order.

    Raises SpendingCapError, before any call, if the estimated cost exceeds the daily budget.
    Raises ProviderError if the provider is misconfigured or down and there is no verdict yet.
    After a verdict, that error is instead the result of each remaining conversation.
    """
    return run_coroutine(
        lambda: judge_conversations_async(conversations, project=project, settings=settings)
    )


async def judge_conversations_async(
    conversations: Iterable[Conversation],
    *,
    project: str | None = None,
    settings: Settings | None = None,
) -> list[BatchResult]:
    """Do as `judge_conversations` does, without blocking the event loop."""
    if isinstance(conversations, str | bytes | Mapping) or not isinstance(conversations, Iterable):
        raise InvalidArgumentError(
            f"conversations: expected a list of conversations, got {type(conversations).__name__}."
        )
    with redirect_logs():
        settings = await asyncio.to_thread(resolve_settings, settings)
        if project is None:
            names = settings.monitored_projects
            project = names[0] if len(names) == 1 else ""
        batch = await asyncio.to_thread(_Batch, settings, project, conversations)
        return await batch.collect_results()


class _Batch:
    """The redacted transcripts and the results of one call, by index in `conversations`."""

    def __init__(
        self, settings: Settings, project: str, conversations: Iterable[Conversation]
    ) -> None:
        self._settings = settings
        self._project = project
        self._transcripts: dict[int, list[Message]] = {}
        self._results: dict[int, BatchResult] = {}
        redactor = create_redactor(settings, project)
        for index, conversation in enumerate(conversations):
            try:
                self._transcripts[index] = build_transcript(conversation, redactor)
            except InvalidConversationError as error:
                self._results[index] = error

    async def collect_results(self) -> list[BatchResult]:
        try:
            if self._transcripts:
                await self._judge_transcripts()
        except JudgeError as error:
            if not any(isinstance(result, Verdict) for result in self._results.values()):
                raise
            for index in self._transcripts:
                self._results.setdefault(index, error)
        return [self._results[index] for index in range(len(self._results))]

    async def _judge_transcripts(self) -> None:
        settings = self._settings
        indexes, transcripts = list(self._transcripts), list(self._transcripts.values())
        # In a thread, because the first call imports the provider's SDK.
        backend = CappedBackend(await asyncio.to_thread(open_backend, settings), settings, Usage())
        async with aclosing(backend):
            catalog = await asyncio.to_thread(JudgeCatalog, settings, backend)
            judge = catalog.get_judge(self._project)
            if not judge.signals:
                raise InvalidArgumentError(
                    f"project: no judge file applies to {self._project!r}. "
                    "Pass a project that a judge's `rule` selects."
                )
            lengths = map(estimate_transcript_length, transcripts)
            estimates = (backend.estimate_usage(judge, length) for length in lengths)
            backend.check_usage(sum(estimates, Usage()))
            if settings.is_local_judge:
                await backend.check_readiness()  # Loads the model, and downloads it if necessary.
            await OfflineJudgeRunner(backend).judge_transcripts(
                judge,
                transcripts,
                lambda position, result: self._record_result(indexes[position], result),
                calls_per_minute=settings.judge_calls_per_minute,
            )

    def _record_result(self, index: int, result: JudgeVerdict | JudgeError) -> None:
        if isinstance(result, JudgeError):
            self._results[index] = result
            return
        self._results[index] = Verdict(
            signals=result.signals,
            reasoning=result.reasoning,
            evidence=list(result.evidence),
            cost_usd=result.usage.usd,
            input_tokens=result.usage.input_tokens,
            output_tokens=result.usage.output_tokens,
            judge_version=result.judge_version,
            shortened=result.shortened or None,
            messages=self._transcripts[index],
        )
