"""The documentation matches the code. tests/deploy checks the documentation of the metrics."""

import re
import shlex
import textwrap
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer

from monitor.cli import app
from monitor.config.settings import Settings, load_settings
from tests.support.in_process import invoke_cli

REPOSITORY_ROOT = Path(__file__).parents[1]
DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
MANUAL_PATHS = sorted(DOCS_DIRECTORY.rglob("*.md"))
DOC_PATHS = [REPOSITORY_ROOT / "README.md", REPOSITORY_ROOT / "CHANGELOG.md", *MANUAL_PATHS]
SETTINGS_DOC = (DOCS_DIRECTORY / "reference/settings.md").read_text()
ROOT_COMMAND = typer.main.get_command(app)
CODE_BLOCK_PATTERN = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
#: Matches the arguments of `monitor` at the start of a command, or after a wrapper or a variable.
INVOCATION_PATTERN = re.compile(
    r"(?:^ *|\$ |&& |run: |uv run |--rm |-- |\b[A-Z_]+=\S+ +)monitor +(.*?)(?= +[#|>&]|$)",
    re.MULTILINE,
)

for_each_page = pytest.mark.parametrize(
    "page", DOC_PATHS, ids=lambda page: str(page.relative_to(REPOSITORY_ROOT))
)


def slugify_heading(heading):
    """Return the anchor that GitHub generates for a Markdown heading."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def list_links(page):
    """Return the resolved path and the anchor of each relative link in `page`."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    return [
        ((page.parent / target).resolve() if target else page, anchor) for target, anchor in links
    ]


def list_anchors(page):
    prose = CODE_BLOCK_PATTERN.sub("", page.read_text())
    return [slugify_heading(heading) for heading in re.findall(r"^#+ (.*)", prose, re.MULTILINE)]


def list_code_blocks(page_name, language):
    blocks = CODE_BLOCK_PATTERN.findall((DOCS_DIRECTORY / page_name).read_text())
    return [textwrap.dedent(code) for block_language, code in blocks if block_language == language]


def list_unknown_arguments(markdown):
    """Return the unknown subcommands and options of `monitor` in code blocks and inline code."""
    snippets = [code.replace("\\\n", "") for _, code in CODE_BLOCK_PATTERN.findall(markdown)]
    prose = CODE_BLOCK_PATTERN.sub("", markdown)
    snippets += [" ".join(code.split()) for code in re.findall(r"`([^`]+)`", prose)]
    unknown_arguments = []
    for arguments in INVOCATION_PATTERN.findall("\n".join(snippets)):
        command = ROOT_COMMAND
        for argument in shlex.split(arguments.replace("[", "").replace("]", "")):
            subcommands = getattr(command, "commands", {})
            if argument in subcommands:
                command = subcommands[argument]
            elif argument.startswith("-"):
                options = {name for option in command.params for name in option.opts}
                if argument.partition("=")[0] not in options | {"--help"}:
                    unknown_arguments.append(argument)
                if subcommands:
                    # The remaining words are option values, which must not be read as subcommands.
                    command = SimpleNamespace(params=command.params)
            elif subcommands and argument.islower():
                unknown_arguments.append(argument)
    return unknown_arguments


def test_every_setting_is_documented_with_its_default(monkeypatch):
    monkeypatch.delenv("MONITOR_EMBEDDING_MODEL")
    documented = dict(
        re.findall(r"^\| `([a-z_]+)` \| (none|`[^`]+`) \|", SETTINGS_DOC, re.MULTILINE)
    )
    fields = Settings.model_fields
    unaliased_names = {name for name, field in fields.items() if not field.validation_alias}
    assert set(documented) == unaliased_names - {"project"}
    defaults = {
        name: default.strip("`") for name, default in documented.items() if default != "none"
    }
    assert Settings(**defaults).model_dump() == Settings().model_dump()
    assert not any(getattr(Settings(), name) for name in documented.keys() - defaults.keys())
    for field in fields.values():
        assert not field.validation_alias or field.validation_alias.choices[0] in SETTINGS_DOC


def test_example_settings_file_loads():
    Path("monitor.toml").write_text(re.search(r"```toml\n(.*?)```", SETTINGS_DOC, re.DOTALL)[1])
    project_config = load_settings().get_project_config("billing")
    assert (project_config.sample_rate, project_config.segments) == (
        0.25,
        ("release", "department"),
    )


def test_every_command_is_documented():
    page = (DOCS_DIRECTORY / "reference/commands.md").read_text()
    assert [name for name in ROOT_COMMAND.commands if f"`{name}" not in page] == []


def test_every_page_is_in_the_index():
    index_path = DOCS_DIRECTORY / "README.md"
    linked_paths = {path for path, _ in list_links(index_path)}
    assert set(MANUAL_PATHS) - linked_paths == {index_path}


@for_each_page
def test_link_targets_exist(page):
    broken_links = [
        f"{path.name}#{anchor}"
        for path, anchor in list_links(page)
        if not path.exists() or (anchor and anchor not in list_anchors(path))
    ]
    assert not broken_links, " ".join(broken_links)


@for_each_page
def test_environment_variables_exist(page):
    names = re.findall(r"\bMONITOR_([A-Z]+(?:_[A-Z]+)*)", page.read_text())
    assert {name.lower() for name in names} - {"install_from"} <= set(Settings.model_fields)


@for_each_page
def test_commands_and_options_exist(page):
    assert list_unknown_arguments(page.read_text()) == []


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("```sh\nuv run monitor reprot\n```", ["reprot"]),
        ("1. Run:\n\n   ```console\n   $ monitor judges tset\n   ```", ["tset"]),
        ("```sh\nMONITOR_SOURCE=otlp monitor run \\\n  --twice  # --comment\n```", ["--twice"]),
        ("Run `monitor incidents --project support\n--by=topic`.", ["--by=topic"]),
        ("`monitor incidents show ID --json`, or `docker build -t monitor .`", []),
    ],
)
def test_unknown_commands_and_options_are_detected(markdown, expected):
    assert list_unknown_arguments(markdown) == expected


def test_example_signal_and_its_labels_are_valid():
    Path("prompts/tests").mkdir(parents=True)
    [judge_file] = list_code_blocks("guides/adding-a-signal.md", "yaml")
    [labelled_conversations] = list_code_blocks("guides/adding-a-signal.md", "json")
    Path("prompts/refunds.yaml").write_text(judge_file)
    Path("prompts/tests/refunds.jsonl").write_text(labelled_conversations)
    assert "No errors in the settings, 2 judges" in invoke_cli("judges", "check")


@for_each_page
def test_benchmarks_exist(page):
    module_names = set(re.findall(r"\bbenchmarks(?:\.[a-z_]+)+", page.read_text()))
    assert [name for name in module_names if not find_spec(name)] == []
