"""Judging in the foreground: cost confirmation, a progress bar, and a summary of pending work."""

import sys

import typer

from monitor.cli.terminal import (
    create_progress_bar,
    render_plain_text,
    stderr_console,
    stdout_console,
)
from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.domain.project import Project
from monitor.domain.verdict import Usage
from monitor.formatting import format_count, format_usd
from monitor.judges.catalog import JudgeCatalog
from monitor.scoring.foreground import run_worker_until_idle
from monitor.scoring.worker import JudgeWorker
from monitor.shutdown import allow_keyboard_interrupt, handle_shutdown_signals
from monitor.telemetry import Telemetry


def confirm_estimated_cost(
    call_count: int, usage: Usage, settings: Settings, *, should_prompt: bool
) -> bool:
    """Print the estimated cost of judging, and return whether to continue.

    Prompts only if `should_prompt` is true and stdin is a terminal. Otherwise only the daily
    budget limits the cost.
    """
    if not call_count:
        return True
    calls = format_count(call_count, "judge call")
    price = format_usd(usage.usd) if usage.usd else "no known price"
    stdout_console.print(f"Estimated cost: {calls}, {usage.token_count:,} tokens, {price}.")
    if usage.usd > settings.daily_budget_usd or usage.token_count > settings.daily_budget_tokens:
        stdout_console.print(
            "This exceeds the daily budget, so some sessions will stay queued until a later day."
        )
    if not (should_prompt and sys.stdin.isatty()):
        return True
    with allow_keyboard_interrupt():
        return typer.confirm("Continue?", default=True)


async def judge_queued_sessions(
    context: AppContext, judges: JudgeCatalog, project: Project
) -> bool:
    """Judge the queue of `project` with a progress bar. Return whether all got a verdict.

    Exits with status 1 after SIGINT or SIGTERM, so that the caller starts no other project.
    """
    if judges.backend is None:
        return True
    worker = JudgeWorker(context, judges, judges.backend, Telemetry(), [project])
    with create_progress_bar() as progress_bar, handle_shutdown_signals(worker.request_stop):
        task_id = progress_bar.add_task("Judging", total=None, note="")

        def update_progress(verdict_count: int, total: int) -> None:
            note = f"{verdict_count:,} of {total:,}"
            progress_bar.update(task_id, completed=verdict_count, total=total, note=note)

        await run_worker_until_idle(worker, update_progress)
    is_complete = print_pending_sessions(worker)
    if worker.is_stopping:
        raise typer.Exit(1)
    return is_complete


def print_pending_sessions(worker: JudgeWorker) -> bool:
    """Print the numbers of queued and failed sessions. Return True if both are zero."""
    queued_count = worker.count_queued_sessions()
    if queued_count:
        queued_sessions = format_count(queued_count, "session")
        _print_warning(f"Still queued for the judge: {queued_sessions}. {_get_resume_hint(worker)}")
    if worker.failed_session_count:
        failed_sessions = format_count(worker.failed_session_count, "session")
        _print_warning(f"The judge could not score {failed_sessions}. See the log for the errors.")
    return not queued_count and not worker.failed_session_count


def _get_resume_hint(worker: JudgeWorker) -> str:
    if worker.provider_error:
        return f"{worker.provider_error} Run the command again to resume."
    if worker.is_budget_exhausted:
        return (
            "The daily budget available to them is exhausted. Run the command again after "
            "00:00 UTC, or raise MONITOR_DAILY_BUDGET_USD or MONITOR_DAILY_BUDGET_TOKENS."
        )
    return "Run the command again to resume."


def _print_warning(message: str) -> None:
    stderr_console.print(render_plain_text(message, "yellow"))
