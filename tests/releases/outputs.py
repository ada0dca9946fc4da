"""The output of the commands that read a database."""

import json

from typer.testing import CliRunner

from monitor.cli import app

#: The commands whose output a new fixture records.
COMMANDS = (
    "export",
    "labels export",
    "eval export",
    "report --since all --by release --json",
    "incidents --json",
    "topics --project desk --since 2026-03-02 --until 2026-03-02T18:00Z --json",
)


def collect_command_outputs(database_url, commands):
    """Return the JSON documents that each of `commands` prints, by command."""
    outputs = {}
    for command in commands:
        result = CliRunner().invoke(
            app, command, env={"MONITOR_DATABASE_URL": database_url}, catch_exceptions=False
        )
        documents = [result.stdout] if "--json" in command else result.stdout.splitlines()
        outputs[command] = [json.loads(document) for document in documents]
    return outputs
