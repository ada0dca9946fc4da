"""The use case behind `monitor eval run`: run a plan, handle interruption and write reports."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from monitor.config.settings import Settings
from monitor.domain.errors import MonitorError
from monitor.evals.core.results import EvalRun, Trial
from monitor.evals.planner import EvalPlan
from monitor.evals.runner import EvalRunner
lazy from monitor.evals.ci_reports import render_junit_xml, render_run_markdown, write_report_file


class EvalOutcome(Struct, frozen=True):
    """A run that finished at least one trial."""

    run: EvalRun
    #: The reason that the run stopped early, if it did.
    error: MonitorError | None = None

    @property
    def is_successful(self) -> bool:
        """Whether all trials passed and were stored."""
        return self.run.has_passed and self.run.experiment.ended_at is not None


async def execute_plan(
    plan: EvalPlan,
    settings: Settings,
    *,
    label: str = "",
    junit_path: Path | None = None,
    markdown_path: Path | None = None,
    stop_event: asyncio.Event | None = None,
    on_trial: Callable[[Trial], object] = lambda _: None,
    on_status: Callable[[str], object] = lambda _: None,
) -> EvalOutcome:
    """Run and store `plan`, then write a report to `junit_path` and append one to `markdown_path`.

    If `stop_event` is set or the judge becomes unusable, the outcome and the reports contain the
    finished trials. Raise MonitorError if the run stops before any trial has finished.
    """
    if not label.isprintable():
        raise MonitorError(f"--label {label!r} contains a non-printable character. Remove it.")
    # Fail on an unwritable path before any cost is incurred. Truncating also prevents CI from
    # reading a previous run's JUnit report if this run fails to start.
    if junit_path:
        write_report_file(junit_path, b"")
    if markdown_path:
        write_report_file(markdown_path, b"", append=True)

    runner = EvalRunner(plan, settings, label, on_trial, on_status)
    error = await _run_until_stopped(runner, stop_event or asyncio.Event())
    run = runner.result
    if error and not (run and run.trials):
        raise error
    assert run, "a run that ended without an error has a result"

    if junit_path:
        write_report_file(junit_path, render_junit_xml(run))
    if markdown_path:
        write_report_file(markdown_path, render_run_markdown(run), append=True)
    return EvalOutcome(run, error)


async def _run_until_stopped(runner: EvalRunner, stop_event: asyncio.Event) -> MonitorError | None:
    """Run all trials. Return the error that stopped the run early, or None if it finished."""
    run_task = asyncio.create_task(runner.run_trials())
    stop_task = asyncio.create_task(stop_event.wait())
    try:
        await asyncio.wait([run_task, stop_task], return_when=asyncio.FIRST_COMPLETED)
    finally:
        stop_task.cancel()
        run_task.cancel()
        await asyncio.wait([run_task])  # Let it store finished trials and stop the target.
    if run_task.cancelled():
        return MonitorError("Interrupted.")
    try:
        run_task.result()
    except MonitorError as error:
        return error
    return None
