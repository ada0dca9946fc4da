"""Concurrent execution of a plan's trials."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, aclosing, contextmanager, suppress
from itertools import product
from pathlib import Path

from dotenv import dotenv_values

from monitor.config.settings import Settings
from monitor.config.settings_files import DOTENV_PATH
from monitor.config.yaml_loader import InvalidFileError
from monitor.domain.errors import MonitorError
from monitor.domain.verdict import ProviderConfigurationError, ProviderError, Usage
from monitor.evals.core.results import EvalRun, Trial
from monitor.evals.planner import EvalPlan
from monitor.evals.targets.base import Agent, TargetError
from monitor.evals.trials import GradingContext, TrialRunner
from monitor.judges.retry import OfflineJudgeRunner, apply_min_concurrency
lazy from monitor.evals.recorder import EvalRecorder
lazy from monitor.evals.targets.http import HttpAgent
lazy from monitor.evals.targets.processes import PythonAgent
lazy from monitor.judges.catalog import open_backend
lazy from monitor.judges.spending_cap import CappedBackend
lazy from monitor.judges.startup import prepare_backend


class EvalRunner:
    """Runs a plan once, and stores each trial when it finishes.

    `on_trial` receives each finished trial, and `on_status` receives notices for the user.
    """

    def __init__(
        self,
        plan: EvalPlan,
        settings: Settings,
        label: str = "",
        on_trial: Callable[[Trial], object] = lambda _: None,
        on_status: Callable[[str], object] = lambda _: None,
    ) -> None:
        self._plan = plan
        self._settings = apply_min_concurrency(settings, plan.concurrency)
        self._label = label
        self._on_trial = on_trial
        self._on_status = on_status
        self._recorder: EvalRecorder | None = None
        self._trials_by_index: dict[int, Trial] = {}
        self._unsaved_trials: asyncio.Queue[tuple[int, Trial]] = asyncio.Queue()

    @property
    def result(self) -> EvalRun | None:
        """The trials finished so far, even after an error. None if the run has not started."""
        if not (self._recorder and self._recorder.experiment):
            return None
        trials = [trial for _, trial in sorted(self._trials_by_index.items())]
        return EvalRun(self._recorder.experiment, trials)

    async def run_trials(self) -> None:
        """Run all trials. Raise MonitorError if the target, database or judge is unusable.

        The target, the judge and a database server are checked before the first trial starts. A
        SQLite file rarely fails, and opening it is a third of the start-up time, so it is opened
        during the first conversations. If that fails, they are cancelled.
        """
        try:
            async with AsyncExitStack() as stack:
                agent, judge_runner = await self._open_target_and_judge(stack)
                async with asyncio.TaskGroup() as tasks:
                    grading = tasks.create_task(self._start_recording(judge_runner, stack, tasks))
                    if not self._settings.database_url.startswith("sqlite"):
                        await grading
                    await self._start_trials(agent, grading, tasks)
        except* MonitorError as error_group:
            raise error_group.exceptions[0] from None

    async def _open_target_and_judge(
        self, stack: AsyncExitStack
    ) -> tuple[Agent, OfflineJudgeRunner | None]:
        """Open and check the target and the judge. `stack` closes them."""
        # The target is created first, so that its process imports it while this one opens the rest.
        with self._translate_target_errors():
            agent = await stack.enter_async_context(aclosing(self._create_agent()))
        judge_runner = self._create_judge_runner(stack) if self._plan.is_model_required else None
        with self._translate_target_errors():
            await agent.wait_until_ready()
        if judge_runner:
            await self._check_judge(judge_runner)
        return agent, judge_runner

    async def _start_recording(
        self,
        judge_runner: OfflineJudgeRunner | None,
        stack: AsyncExitStack,
        tasks: asyncio.TaskGroup,
    ) -> GradingContext:
        """Open the database, store the run, and add the task that stores its trials to `tasks`."""
        started_at = time.time()
        # The lambda defers the lazy import of the recorder to the worker thread.
        recorder = await asyncio.to_thread(lambda: EvalRecorder(self._settings, self._plan))
        self._recorder = recorder
        stack.callback(self._close_recorder, recorder)
        grading = GradingContext(recorder.redactor, judge_runner)
        await asyncio.to_thread(recorder.create_experiment, self._label, grading.model, started_at)
        tasks.create_task(self._save_finished_trials(recorder))
        return grading

    def _create_agent(self) -> Agent:
        suite = self._plan.suite
        environment = _load_target_environment()
        if not suite.target.python:
            return HttpAgent(suite.target, suite.timeout, environment)
        search_directories = (self._plan.document.path.parent, Path())
        return PythonAgent(
            suite.target.python, search_directories, suite.timeout, environment, self._on_status
        )

    @contextmanager
    def _translate_target_errors(self) -> Iterator[None]:
        """Report a TargetError during start-up as an error at the suite's `target` key."""
        try:
            yield
        except TargetError as error:
            if self._plan.suite.target.python:
                hint = "check that it imports from the suite's directory or the working directory"
            else:
                hint = "set it in the environment or in .env"
            location = self._plan.document.get_location("target")
            raise InvalidFileError(f"{location}: cannot load the target: {error}; {hint}") from None

    def _create_judge_runner(self, stack: AsyncExitStack) -> OfflineJudgeRunner:
        try:
            backend = open_backend(self._settings)
        except ProviderConfigurationError as error:
            raise MonitorError(f"{error} To run without a judge, add --checks-only.") from None
        stack.push_async_callback(backend.aclose)
        return OfflineJudgeRunner(CappedBackend(backend, self._settings, Usage()))

    async def _check_judge(self, judge_runner: OfflineJudgeRunner) -> None:
        """Raise ProviderConfigurationError if no call can succeed. Only report transient errors."""
        try:
            await prepare_backend(judge_runner.backend, self._on_status)
        except ProviderConfigurationError:
            raise
        except ProviderError as error:
            retry_timeout = judge_runner.policy.retry_timeout_seconds
            self._on_status(f"{error} Each judge call is retried for up to {retry_timeout:g} s.")

    async def _start_trials(
        self, agent: Agent, grading: Awaitable[GradingContext], tasks: asyncio.TaskGroup
    ) -> None:
        """Add each trial to `tasks`, with at most `plan.concurrency` conversations in progress."""
        conversation_slots = asyncio.Semaphore(self._plan.concurrency)

        async def run_trial(index: int, trial_runner: TrialRunner) -> None:
            try:
                await trial_runner.run_conversation(agent)
                await grading  # No further conversation starts until the database is open.
            finally:
                conversation_slots.release()  # The next conversation can start during grading.
            trial = await trial_runner.grade_trial()
            self._trials_by_index[index] = trial
            self._unsaved_trials.put_nowait((index, trial))
            self._on_trial(trial)

        repeats = range(1, self._plan.repeat_count + 1)
        for index, (planned_case, repeat) in enumerate(product(self._plan.cases, repeats)):
            await conversation_slots.acquire()
            trial_runner = TrialRunner(self._plan.suite, planned_case, repeat, grading)
            tasks.create_task(run_trial(index, trial_runner))

    async def _save_finished_trials(self, recorder: EvalRecorder) -> None:
        """Store trials in batches as they finish, until all are stored."""
        remaining_count = self._plan.trial_count
        while remaining_count:
            batch = [await self._unsaved_trials.get(), *self._drain_unsaved_trials()]
            remaining_count -= len(batch)
            save_task = asyncio.create_task(
                asyncio.to_thread(recorder.save_trials, batch, is_last_batch=not remaining_count)
            )
            try:
                await asyncio.shield(save_task)
            finally:
                await save_task  # Complete the write even if the run is cancelled.

    def _drain_unsaved_trials(self) -> list[tuple[int, Trial]]:
        return [self._unsaved_trials.get_nowait() for _ in range(self._unsaved_trials.qsize())]

    def _close_recorder(self, recorder: EvalRecorder) -> None:
        """Store the trials that were still queued when the run stopped, and close the database."""
        if batch := self._drain_unsaved_trials():
            is_complete = len(self._trials_by_index) == self._plan.trial_count
            with suppress(MonitorError):  # It would replace the error that stopped the run.
                recorder.save_trials(batch, is_last_batch=is_complete)
        recorder.close()


def _load_target_environment() -> dict[str, str]:
    """Return the variables in `.env`, overridden by the process environment."""
    dotenv_variables = dotenv_values(DOTENV_PATH, encoding="utf-8-sig")
    environment = {name: value for name, value in dotenv_variables.items() if value is not None}
    return environment | os.environ
