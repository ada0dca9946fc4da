"""Terminal output of `monitor forget` and `monitor redact`."""

from monitor.cli.terminal import render_plain_text, stderr_console, stdout_console
from monitor.formatting import format_count
from monitor.privacy.erasure import ErasureResult
from monitor.privacy.redaction import RedactionResult


def print_erasure_result(result: ErasureResult) -> None:
    """Print one line per project and thread, and any purge error to standard error."""
    for (project_name, thread_id), session_count in result.session_counts.items():
        if session_count:
            verb = "Started to erase" if result.purge_error else "Erased"
            outcome = f"{verb} {format_count(session_count, 'session')} of thread {thread_id!r}"
        else:
            outcome = f"Thread {thread_id!r} not found (ids must match exactly)"
        line = f"{project_name}: {outcome}. Future traces with this id will be ignored."
        stdout_console.print(render_plain_text(line))
    stdout_console.print(
        "Copies in your trace store, backups, exports and eval data sets are not erased."
    )
    _print_purge_error(result.purge_error)


def print_redaction_result(result: RedactionResult) -> None:
    for project_name, counts in result.counts_by_project.items():
        checked = format_count(
            counts.thread_count, "remaining thread" if counts.is_resumed else "thread"
        )
        line = f"{project_name}: checked {checked}, and redacted more in {counts.changed_count:,}."
        stdout_console.print(render_plain_text(line))
    if not result.counts_by_project:
        stdout_console.print("The database has no projects.")
    _print_purge_error(result.purge_error)


def _print_purge_error(purge_error: str) -> None:
    if purge_error:
        stderr_console.print(f"The database files still contain the text. {purge_error}")
        stderr_console.print("Run this command again to remove it.")
