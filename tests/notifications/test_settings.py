"""Destinations in the settings, and the commands that use them."""

from pathlib import Path

import pytest
from pydantic import ValidationError

from monitor.config.loader import SettingsLoader
from monitor.config.settings import Settings, load_settings
from monitor.config.yaml_loader import InvalidFileError
from monitor.domain.errors import MonitorError
from monitor.notifications.destinations import list_destinations
from tests.support.in_process import invoke_cli
from tests.support.notifications import ADDRESS_TOKEN, WEBHOOK_SECRET

SHARED_URL = f"http://127.0.0.1:9/shared/{ADDRESS_TOKEN}"
PROJECT_URL = f"http://127.0.0.1:9/project/{ADDRESS_TOKEN}"


def test_project_overrides_or_disables_each_destination(monkeypatch):
    Path("monitor.toml").write_text('[project."My-Agent"]\nwebhook_url = "none"')
    monkeypatch.setenv("MONITOR_PROJECTS", "My-Agent,billing")
    monkeypatch.setenv("MONITOR_SLACK_WEBHOOK_URL", SHARED_URL)
    monkeypatch.setenv("MONITOR_WEBHOOK_URL", SHARED_URL)
    monkeypatch.setenv("MONITOR_PROJECT__MY_AGENT__SLACK_WEBHOOK_URL", PROJECT_URL)
    settings = load_settings()
    [destination] = list_destinations(settings, "My-Agent")
    assert destination.setting_name == "project.My-Agent.slack_webhook_url"
    assert destination.url.get_secret_value() == PROJECT_URL
    inherited = list_destinations(settings, "billing")
    assert [destination.url.get_secret_value() for destination in inherited] == [SHARED_URL] * 2


def test_destinations_change_no_dump_and_appear_in_no_repr():
    values = {
        "slack_webhook_url": PROJECT_URL,
        "webhook_url": PROJECT_URL,
        "webhook_secret": WEBHOOK_SECRET,
    }
    settings = Settings(**values, project={"a": values})
    default_settings = Settings(project={"a": {}})
    assert settings.model_dump() == default_settings.model_dump()
    assert (
        settings.get_project_config("a").model_dump_json()
        == default_settings.get_project_config("a").model_dump_json()
    )
    text = f"{settings!r} {list_destinations(settings, 'a')}"
    assert ADDRESS_TOKEN not in text
    assert WEBHOOK_SECRET not in text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("slack_webhook_url", f"hooks.example.test/{ADDRESS_TOKEN}"),
        ("webhook_url", f"http://[{ADDRESS_TOKEN}"),
        ("webhook_url", f"http://127.0.0.1:{ADDRESS_TOKEN}/"),
        ("webhook_url", f"{SHARED_URL}, {SHARED_URL}"),
        ("webhook_secret", ADDRESS_TOKEN),
        ("webhook_secret", f"whsec_{ADDRESS_TOKEN}!"),
    ],
)
def test_invalid_destination_error_names_the_setting_and_not_the_value(name, value):
    Path("monitor.toml").write_text(f'[project.a]\n{name} = "{value}"')
    with pytest.raises(InvalidFileError, match=f"monitor.toml:2: project.a.{name}: exp") as raised:
        load_settings()
    with pytest.raises(ValidationError) as raised_directly:
        Settings(**{name: value})
    assert ADDRESS_TOKEN not in f"{raised.value} {raised_directly.value}"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("SLACK_URL", "SLACK_WEBHOOK_URL"),
        ("SLACK", "SLACK_WEBHOOK_URL"),
        ("WEBHOOK", "WEBHOOK_URL"),
        ("DIGEST_CRON", "DIGEST_SCHEDULE"),
    ],
)
def test_unknown_variable_is_reported_with_the_nearest_name(monkeypatch, name, expected):
    monkeypatch.setenv(f"MONITOR_{name}", SHARED_URL)
    monkeypatch.setenv("MONITOR_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("MONITOR_PORT_8464_TCP_PORT", "8464")
    monkeypatch.setenv("MONITOR_PORT", "tcp://127.0.0.1:8464")
    assert SettingsLoader().describe_ignored_variables(Settings) == [
        f"MONITOR_{name} is not a setting, and is ignored; the nearest name is MONITOR_{expected}"
    ]


def test_notify_test_tries_each_distinct_destination_once(receivers, sqlite_url, monkeypatch):
    slack, webhook = receivers
    monkeypatch.setenv("MONITOR_DATABASE_URL", sqlite_url)
    with pytest.raises(MonitorError, match="Set MONITOR_SLACK_WEBHOOK_URL"):
        invoke_cli("notify", "test")
    monkeypatch.setenv("MONITOR_PROJECTS", "a,b")
    monkeypatch.setenv("MONITOR_SLACK_WEBHOOK_URL", slack.url)
    monkeypatch.setenv("MONITOR_PROJECT__B__WEBHOOK_URL", webhook.url)
    assert invoke_cli("notify", "test", expected_exit_code=1).splitlines() == [
        "sent    MONITOR_SLACK_WEBHOOK_URL (a, b)",
        "failed  project.b.webhook_url (b): HTTP 401. Check the setting and the receiver.",
    ]
    monkeypatch.setenv("MONITOR_WEBHOOK_SECRET", WEBHOOK_SECRET)
    invoke_cli("notify", "test", "--project", "b")
    assert (len(slack.messages), webhook.list_types()) == (2, ["test"])
