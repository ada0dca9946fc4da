"""Execution of one trial: the conversation, the deterministic checks, then the judge."""

import time
from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from contextlib import contextmanager
from uuid import uuid4

from msgspec import Struct

from monitor.domain.conversation import Message
from monitor.domain.judge import Judge
from monitor.domain.verdict import (
    JudgeError,
    PermanentJudgeError,
    ProviderConfigurationError,
    Usage,
    Verdict,
)
from monitor.evals.core import simulation
from monitor.evals.core.checklist import select_best_path
from monitor.evals.core.checks import run_checks
from monitor.evals.core.exchanges import AgentResponse, parse_agent_response, to_openai_messages
from monitor.evals.core.results import CheckResult, Trial, TrialStatus
from monitor.evals.core.suite import EvalSuite, ScriptedTurn
from monitor.evals.planner import PlannedCase
from monitor.evals.targets.base import Agent, SendMessages, TargetError
from monitor.judges.retry import OfflineJudgeRunner
from monitor.transcripts.redaction import Redactor, redact_messages


class GradingContext(Struct, frozen=True):
    """The resources that all trials of a run share."""

    redactor: Redactor
    #: None if the plan has no criteria, judges or simulated users.
    judge_runner: OfflineJudgeRunner | None

    @property
    def model(self) -> str:
        return self.judge_runner.backend.model if self.judge_runner else ""


class TrialRunner:
    """Runs one trial. Call `run_conversation`, then `grade_trial`.

    `grading` is a task, which is awaited only when a model or the redactor is needed.
    Both methods raise ProviderConfigurationError if no call to the model can succeed.
    """

    def __init__(
        self,
        suite: EvalSuite,
        planned_case: PlannedCase,
        repeat: int,
        grading: Awaitable[GradingContext],
    ) -> None:
        self._suite = suite
        self._planned_case = planned_case
        self._repeat = repeat
        self._grading = grading
        self._messages = [
            Message(message.role, message.content) for message in planned_case.case.history
        ]
        self._responses: list[AgentResponse] = []
        self._check_results: list[CheckResult] = []
        self._usage = Usage()
        self._model_error = ""
        self._started_at = 0.0
        self._duration_seconds = 0.0

    async def run_conversation(self, agent: Agent) -> None:
        """Run all turns and the deterministic checks. A TargetError becomes a failed check."""
        self._started_at = time.time()
        try:
            with self._capture_model_error("The simulated user"):
                async with agent.open_conversation(str(uuid4())) as send_messages:
                    async for turn in self._iter_turns():
                        await self._run_turn(send_messages, turn)
                for checks in (self._planned_case.case, self._suite):
                    self._check_results += run_checks(checks, self._responses)
        except TargetError as error:
            self._check_results.append(CheckResult("replies", "Replies", False, str(error)))
        self._duration_seconds = time.time() - self._started_at

    async def grade_trial(self) -> Trial:
        """Call the judge if all checks passed, and return the redacted trial."""
        grading = await self._grading
        checklist = self._planned_case.checklist
        has_passed_checks = all(result.passed for result in self._check_results)
        verdict = None
        if has_passed_checks and checklist and not self._model_error:
            with self._capture_model_error("The judge"):
                judge = checklist.build_judge(grading.model, grading.redactor)
                verdict = await self._call_model(judge, self._messages)
        judge_findings = checklist.build_findings(verdict) if verdict else []

        status: TrialStatus
        score: float | None
        path = ""
        # A failed check decides the trial, even if the simulated user failed afterwards.
        if not has_passed_checks:
            status, score = "failed", 0.0
        elif self._model_error:
            status, score = "error", None
        else:
            path, score = select_best_path(judge_findings)
            status = "passed" if score == 1 else "failed"

        trial = Trial(
            case=self._planned_case.id,
            repeat=self._repeat,
            case_version=self._planned_case.version,
            # The unredacted judge's version, since redaction placeholders differ between databases.
            judge_version=checklist.build_judge(grading.model).version if checklist else "",
            status=status,
            score=score,
            path=path,
            findings=(*self._check_results, *judge_findings),
            error=self._model_error if status == "error" else "",
            shortened=verdict.shortened if verdict else "",
            messages=tuple(self._messages),
            started_at=self._started_at,
            seconds=self._duration_seconds,
            usage=self._usage,
        )
        return trial.redact_text(grading.redactor)

    @contextmanager
    def _capture_model_error(self, component_name: str) -> Iterator[None]:
        """Record a JudgeError as this trial's error, unless it would affect all trials."""
        try:
            yield
        except ProviderConfigurationError:
            raise
        except JudgeError as error:
            self._usage += error.usage
            self._model_error = f"{component_name} failed. {error}"

    async def _iter_turns(self) -> AsyncIterator[ScriptedTurn]:
        """Yield the scripted turns, then those of the simulated user."""
        case = self._planned_case.case
        for turn in case.scripted_turns:
            yield turn
        while case.user and len(self._responses) < case.user.max_turns:
            grading = await self._grading
            judge = simulation.build_simulated_user_judge(case.user, grading.model)
            visible_messages = simulation.filter_user_visible_messages(self._messages)
            try:
                verdict = await self._call_model(judge, visible_messages)
            except PermanentJudgeError as error:
                if self._messages or error.kind not in ("refusal", "content_filter"):
                    raise
                # The error's own message says to read the conversation, but there is none.
                raise PermanentJudgeError(
                    error.kind,
                    f"{grading.model} or its content filter refused to write the first "
                    "message. Reword the user's `goal` and `persona`, or add an `input`.",
                    error.usage,
                ) from None
            text = simulation.extract_next_user_message(verdict, is_first_turn=not self._responses)
            if text is None:
                return
            yield ScriptedTurn(input=text)

    async def _run_turn(self, send_messages: SendMessages, turn: ScriptedTurn) -> None:
        self._messages.append(Message("user", turn.input))
        output = await send_messages(to_openai_messages(self._messages))
        response = parse_agent_response(output, turn.input)
        if not response.messages:
            raise TargetError("the target returned no text and no new message")
        self._messages += response.messages
        self._responses.append(response)
        self._check_results += run_checks(turn, [response], f"Turn {len(self._responses)}: ")

    async def _call_model(self, judge: Judge, messages: Sequence[Message]) -> Verdict:
        grading = await self._grading
        judge_runner = grading.judge_runner
        assert judge_runner, "a plan that requires a model has a judge runner"
        redactor = grading.redactor
        redacted_messages = redact_messages(messages, redactor)
        verdict = await judge_runner.judge_transcript(judge, redacted_messages)
        self._usage += verdict.usage
        return verdict
