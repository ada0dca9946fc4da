import subprocess
import sys
from pathlib import Path

import pytest

from monitor.config.settings import Settings, load_settings
from monitor.config.yaml_loader import InvalidFileError


def list_settings_errors(toml="", dotenv=""):
    Path("monitor.toml").write_text(toml, encoding="utf-8")
    Path(".env").write_text(dotenv, encoding="utf-8")
    with pytest.raises(InvalidFileError) as raised:
        load_settings()
    return list(raised.value.errors)


@pytest.mark.parametrize(
    ("toml", "location", "fix"),
    [
        ("# sample_rate = 1\n\nsample_rate = 5", "3: sample_rate", "less than or equal to 1"),
        ("\nsampel_rate = 1", "2: sampel_rate", "did you mean sample_rate?"),
        ("\ninactivity = 15m", "2: invalid TOML", "durations in straight quotes"),
        ('\ninactivity = "soon"', "2: inactivity", "expected a value like 90s"),
        ('\njudge_context = """open\nend', "3: invalid TOML", "quotes"),
        ("lease = 9\nlease = 9\n", "2: invalid TOML", "once for each key"),
        ('only = [\n"tag:a",\n"vip"]', "1: only", "expected error, tool:NAME"),
        ("[project.a]\nonly = []\n[project.b]\nonly = 3", "4: project.b.only", ""),
        ("[project.a]\nonyl = []", "2: project.a.onyl", "did you mean only?"),
        ("[project.a]\n\nlease = 9", "3: project.a.lease", "move it above the first [table]"),
        ('\nproject."a.b".floors = {tone = "x"}', "2: project.a.b.floors.tone", "number"),
        ('judge_context = """\nlease = 0\n"""\nlease = 0', "4: lease", "greater than"),
        ("\n[project.only]\nonly = 3", "3: project.only.only", ""),
        ("a = " + "[" * 5000, "1: a value is nested", "simplify"),
    ],
)
def test_toml_error_has_line_and_fix(toml, location, fix):
    [error] = list_settings_errors(toml)
    assert error.startswith(f"monitor.toml:{location}")
    assert fix in error


def test_errors_from_all_sources_are_reported_with_locations(monkeypatch):
    monkeypatch.setenv("MONITOR_WEB_PORT", "http")
    errors = list_settings_errors(
        "lease = 0", "A=1\n\n\nMONITOR_SAMPLE_RATE=2\nMONITOR_LOOKBAK=1h\n"
    )
    assert sorted(error.partition(": Input")[0].partition(" is not")[0] for error in errors) == [
        ".env:4: MONITOR_SAMPLE_RATE",
        ".env:5: MONITOR_LOOKBAK",
        "MONITOR_WEB_PORT",
        "monitor.toml:1: lease",
    ]


def test_toml_error_is_not_attributed_to_empty_variable():
    assert list_settings_errors("sample_rate = 2", "MONITOR_SAMPLE_RATE=")[0].startswith(
        "monitor.toml:1"
    )


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        ({"toml": 'OPENAI_API_KEY = "sk-secret"'}, "set OPENAI_API_KEY in the environment"),
        (
            {"dotenv": "OPENAI_API_KEY=sk-secret\u2026"},
            ".env:1: OPENAI_API_KEY: contains non-ASCII",
        ),
        ({"dotenv": 'A=1\n\nOPENAI_API_KEY="sk-secret'}, ".env:3: invalid syntax"),
        ({"dotenv": "OPENAI_API_KEY: sk-secret"}, ".env:1: invalid syntax"),
    ],
)
def test_secret_error_omits_the_value(files, expected_message):
    [error] = list_settings_errors(**files)
    assert expected_message in error
    assert "secret" not in error


def test_bom_crlf_and_unrelated_variables_are_accepted(monkeypatch):
    monkeypatch.setenv("MONITOR_SERVICE_HOST", "10.0.0.1")
    Path("monitor.toml").write_bytes(b'\xef\xbb\xbflease = 9\r\ninactivity = "5m"\r\n')
    Path(".env").write_bytes(b"\xef\xbb\xbfMONITOR_LEASE=7\r\nnot ours\r\n")
    settings = load_settings()
    assert (settings.lease, settings.inactivity) == (7, 300)


def test_precedence_is_arguments_environment_dotenv_toml(monkeypatch):
    Path("monitor.toml").write_text("sample_rate = 0.1")
    assert Settings().sample_rate == 0.1
    Path(".env").write_text("MONITOR_SAMPLE_RATE=0.2")
    assert Settings().sample_rate == 0.2
    monkeypatch.setenv("MONITOR_SAMPLE_RATE", "0.3")
    assert Settings().sample_rate == 0.3
    assert Settings(sample_rate=0.9).sample_rate == 0.9


@pytest.mark.parametrize("variable_name", ["LANGSMITH_PROJECT", "LANGCHAIN_PROJECT"])
def test_argument_overrides_unprefixed_variable(monkeypatch, variable_name):
    monkeypatch.setenv(variable_name, "environment")
    assert Settings().langsmith_project == "environment"
    assert Settings(langsmith_project="argument").langsmith_project == "argument"


def test_variable_overrides_one_key_of_a_project_table(monkeypatch):
    Path("monitor.toml").write_text('[project.hr]\nsample_rate = 0.1\nthread_key = "chat"')
    monkeypatch.setenv("MONITOR_PROJECT__HR__SAMPLE_RATE", "0.5")
    config = load_settings().get_project_config("hr")
    assert (config.sample_rate, config.thread_key) == (0.5, "chat")


def test_toml_source_ignores_api_keys():
    Path("monitor.toml").write_text('openai_api_key = "sk-secret"')
    assert Settings().openai_api_key is None


def test_project_directory_replaces_working_directory():
    Path("monitor.toml").write_text("lease = 3\nweb_port = 1")
    Path(".env").write_text("MONITOR_METRICS_PORT=1")
    project_directory = Path("agent")
    project_directory.mkdir()
    (project_directory / "monitor.toml").write_text("lease = 9")
    (project_directory / ".env").write_text("MONITOR_SAMPLE_RATE=0.5")
    settings = load_settings(project_directory)
    assert (settings.lease, settings.sample_rate) == (9, 0.5)
    assert (settings.web_port, settings.metrics_port) == (8464, 9464)

    (project_directory / ".env").write_text("MONITOR_SAMPLE_RATE=2")
    with pytest.raises(InvalidFileError, match=r"^agent/\.env:1: MONITOR_SAMPLE_RATE"):
        load_settings(project_directory)


def test_loading_settings_does_not_import_the_yaml_library():
    script = (
        "import sys; from monitor.config.settings import load_settings; load_settings(); "
        "assert 'ruamel.yaml' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
