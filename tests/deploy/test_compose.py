"""The Compose file, resolved by `docker-compose config`. No container engine is used."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from monitor.config.settings import load_settings
from tests.support.prometheus import DEPLOY_DIRECTORY

REPOSITORY_ROOT = DEPLOY_DIRECTORY.parent
SECRET_NAMES = ("POSTGRES_PASSWORD", "GRAFANA_PASSWORD", "MONITOR_WEB_TOKEN")
DOTENV_PATH = Path(".env")


@pytest.fixture(autouse=True)
def checkout(isolated_environment, monkeypatch):
    """Copy the Compose file, and generate .env with the command in .env.example."""
    for name in (*SECRET_NAMES, "COMPOSE_PROFILES"):
        monkeypatch.delenv(name, raising=False)
    shutil.copy(REPOSITORY_ROOT / "docker-compose.yml", ".")
    shutil.copy(REPOSITORY_ROOT / ".env.example", DOTENV_PATH)
    subprocess.run(
        ["sh", "-c", re.search(r"for name in .*", DOTENV_PATH.read_text())[0]], check=True
    )


@pytest.fixture
def service_loader(tool_runner):
    """A function that returns the resolved services for the given docker-compose options."""

    def load_services(*options):
        output = tool_runner("docker-compose", *options, "config", "--format=json")
        return json.loads(output)["services"]

    return load_services


def append_to_dotenv(line):
    DOTENV_PATH.write_text(f"{DOTENV_PATH.read_text()}{line}\n")


def test_demo_profile_replaces_monitor_and_postgres(service_loader):
    shared_names = {"prometheus", "alertmanager", "grafana"}
    demo_services = service_loader("--profile=demo")
    assert service_loader().keys() == shared_names | {"monitor", "postgres"}
    assert demo_services.keys() == shared_names | {"demo"}
    assert demo_services["demo"]["networks"]["default"]["aliases"] == ["monitor"]


def test_ports_are_on_loopback_images_are_pinned_and_mounted_files_exist(service_loader):
    for service in service_loader("--profile=*").values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert "build" in service or re.search(r":v?\d+\.\d+", service["image"])
        assert any(mount["type"] == "volume" for mount in service["volumes"])
        for mount in service["volumes"]:
            if mount["type"] == "bind":
                assert mount["read_only"]
                assert (REPOSITORY_ROOT / Path(mount["source"]).relative_to(Path.cwd())).exists()


@pytest.mark.parametrize("secret", SECRET_NAMES)
def test_no_secret_has_a_default(tool_runner, secret):
    append_to_dotenv(f"{secret}=")
    output = tool_runner("docker-compose", "config", "--quiet", expected_exit_code=1)
    assert f"{secret} is missing a value: add it to .env" in output


def test_compose_environment_loads_as_settings(service_loader, monkeypatch):
    append_to_dotenv("POSTGRES_PASSWORD='a/b@c:d%e#f'\nMONITOR_PROJECTS=support")
    services = service_loader()
    DOTENV_PATH.unlink()
    shutil.copy(DEPLOY_DIRECTORY / "monitor.toml", ".")
    for name, value in services["monitor"]["environment"].items():
        monkeypatch.setenv(name, value)
    settings = load_settings()
    assert settings.monitored_projects == ("support",)
    assert settings.web_token and settings.web_host == "0.0.0.0"
    assert settings.database_url == "postgresql://monitor@postgres/monitor"
    assert services["monitor"]["environment"]["PGPASSWORD"] == "a/b@c:d%e#f"
    assert services["postgres"]["environment"]["POSTGRES_PASSWORD"] == "a/b@c:d%e#f"


def test_commented_out_examples_are_valid_settings():
    for name, source in (
        (".env", REPOSITORY_ROOT / ".env.example"),
        ("monitor.toml", DEPLOY_DIRECTORY / "monitor.toml"),
    ):
        Path(name).write_text(re.sub(r"(?m)^# (?=\w+ ?=|\[)", "", source.read_text()))
    project_config = load_settings().get_project_config("support")
    assert (project_config.sample_rate, project_config.floors) == (0.25, {"resolution": 0.6})
