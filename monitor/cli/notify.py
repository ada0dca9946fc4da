"""The `notify` commands."""

lazy import asyncio

import typer

from monitor.cli.options import ProjectOption, exit_with_status, open_context
lazy from monitor.formatting import sanitize_text
lazy from monitor.notifications.manual import SendResult, send_test_messages

commands = typer.Typer()


@commands.command("test")
def send_test_notifications(project: ProjectOption = None) -> None:
    """Send a test message to each destination."""
    with open_context() as context:
        results = asyncio.run(send_test_messages(context, project))
    for result in results:
        typer.echo(describe_send_result(result))
    exit_with_status(all(result.failure is None for result in results))


def describe_send_result(result: SendResult) -> str:
    name = result.destination.setting_name
    if result.project_names:
        name += f" ({', '.join(result.project_names)})"
    if result.failure:
        return sanitize_text(
            f"failed  {name}: {result.failure.description}. Check the setting and the receiver."
        )
    return sanitize_text(f"sent    {name}")
