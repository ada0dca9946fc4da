"""The `incidents` commands."""

from typing import Annotated

import typer

from monitor.cli.options import (
    JsonOption,
    ProjectOption,
    SinceOption,
    UntilOption,
    open_context,
    parse_period_options,
)
lazy from monitor.cli.render.incidents import print_incident_detail, print_incidents
lazy from monitor.domain.json import encode_json
lazy from monitor.incidents import service
lazy from monitor.incidents.responses import serialize_incident, serialize_incident_detail

commands = typer.Typer()

IdArgument = Annotated[
    str, typer.Argument(metavar="ID", help="The incident's id, or its last 8 characters.")
]
AuthorOption = Annotated[str, typer.Option(metavar="NAME", help="Your name, for the timeline.")]
NoteOption = Annotated[str, typer.Option(metavar="TEXT", help="A note for the timeline.")]


@commands.callback(invoke_without_command=True)
def list_incidents(
    command_context: typer.Context,
    since: SinceOption = "all",
    until: UntilOption = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the incidents, the open ones first, or act on one."""
    if name := command_context.invoked_subcommand:
        if as_json or project or until or since != "all":
            raise typer.BadParameter(f"The options of the list do not apply to `{name}`.")
        return
    with open_context() as context:
        now = context.now()
        period = parse_period_options(since, until, now)
        rows = [
            (selected, incident)
            for selected in context.list_projects(project)
            for incident in service.list_current_incidents(context, selected, *period)
        ]
        rows.sort(key=lambda row: (row[1].ended_at is not None, -row[1].started_at))
        if as_json:
            incidents = [serialize_incident(incident, owner.name) for owner, incident in rows]
            typer.echo(encode_json({"incidents": incidents}))
        else:
            print_incidents(rows, now, service.list_unwatched_projects(context, project))


@commands.command("show")
def show_incident(incident_id: IdArgument, as_json: JsonOption = False) -> None:
    """Show an incident with its timeline."""
    with open_context() as context:
        detail = service.load_incident_detail(context, incident_id)
        if as_json:
            typer.echo(encode_json(serialize_incident_detail(detail)))
        else:
            print_incident_detail(detail, context.now())


@commands.command("acknowledge")
def acknowledge_incident(
    incident_id: IdArgument, author: AuthorOption = "", note: NoteOption = ""
) -> None:
    """Record that someone is handling an incident."""
    with open_context() as context:
        service.acknowledge_incident(context, incident_id, author, note)
    typer.echo("Acknowledged.")


@commands.command("note")
def add_note(
    incident_id: IdArgument,
    note: Annotated[str, typer.Argument(metavar="TEXT", help="Up to 2,000 characters.")],
    author: AuthorOption = "",
) -> None:
    """Add a note to an incident's timeline."""
    with open_context() as context:
        service.add_incident_note(context, incident_id, author, note)
    typer.echo("Added the note.")


@commands.command("accept")
def accept_incident(
    incident_id: IdArgument, author: AuthorOption = "", note: NoteOption = ""
) -> None:
    """Accept the new levels of an incident's drops."""
    with open_context() as context:
        incident = service.accept_incident(context, incident_id, author, note)
    remaining = "; ".join(item.summary for item in incident.symptoms if item.ended_at is None)
    typer.echo(f"Accepted. Still open: {remaining}." if remaining else "Accepted. It has ended.")
