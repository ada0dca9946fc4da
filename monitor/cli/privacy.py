"""The commands that erase threads and redact stored text."""

from typing import Annotated

import typer

from monitor.cli.options import ProjectOption, exit_with_status, open_context
lazy from monitor.cli.render.privacy import print_erasure_result, print_redaction_result
lazy from monitor.cli.terminal import create_progress_bar
lazy from monitor.formatting import format_count
lazy from monitor.privacy.erasure import erase_threads
lazy from monitor.privacy.redaction import redact_stored_text

commands = typer.Typer()


@commands.command("forget")
def forget_threads(
    thread_ids: Annotated[
        list[str], typer.Argument(metavar="THREAD...", help="The exact thread ids.")
    ],
    project: ProjectOption = None,
) -> None:
    """Erase threads permanently, and ignore their future traces."""
    with open_context() as app_context:
        result = erase_threads(app_context, *thread_ids, project_name=project)
    print_erasure_result(result)
    exit_with_status(not result.purge_error)


@commands.command("redact")
def redact_database(project: ProjectOption = None) -> None:
    """Redact stored text again with the current rules. Run it again to resume."""
    with open_context() as app_context, create_progress_bar() as progress_bar:
        task = progress_bar.add_task("Redacting", total=None, note="")

        def show_progress(project_name: str, thread_count: int) -> None:
            progress_bar.update(
                task, note=f"{project_name}: {format_count(thread_count, 'thread')}"
            )

        result = redact_stored_text(app_context, project, show_progress)
    print_redaction_result(result)
    exit_with_status(not result.purge_error)
