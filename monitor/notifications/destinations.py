"""The destinations that the settings define."""

from msgspec import Struct
from pydantic import SecretStr

from monitor.config.settings import Settings
from monitor.domain.project_config import ProjectConfig
from monitor.notifications.core.message import DestinationKind

NO_DESTINATION_HINT = "Set MONITOR_SLACK_WEBHOOK_URL or MONITOR_WEBHOOK_URL."

_SETTING_BY_KIND: frozendict[DestinationKind, str] = frozendict(
    {
        "slack": "slack_webhook_url",
        "webhook": "webhook_url",
    }
)


class Destination(Struct, frozen=True):
    """An address. Projects that inherit the same setting have equal destinations."""

    kind: DestinationKind
    #: The setting that contains the address. Logs, errors and pages show this instead.
    setting_name: str
    url: SecretStr
    #: None for Slack, and for a webhook whose messages are unsigned.
    signing_secret: SecretStr | None = None


def list_destinations(settings: Settings, project_name: str) -> list[Destination]:
    """Return the destinations of `project_name`: its own, or else those of the top level."""
    config = settings.get_project_config(project_name)
    overridden_names = settings.project.get(project_name, ProjectConfig()).model_fields_set
    destinations = []
    for kind, name in _SETTING_BY_KIND.items():
        if url := getattr(config, name):
            is_overridden = name in overridden_names
            setting_name = (
                f"project.{project_name}.{name}" if is_overridden else f"MONITOR_{name.upper()}"
            )
            signing_secret = config.webhook_secret if kind == "webhook" else None
            destinations.append(Destination(kind, setting_name, url, signing_secret))
    return destinations


def group_projects_by_destination(settings: Settings) -> dict[Destination, list[str]]:
    """Return each distinct destination in `settings`, with the configured projects that use it."""
    project_names: dict[Destination, list[str]] = {
        destination: [] for destination in list_destinations(settings, "")
    }
    for name in dict.fromkeys([*settings.monitored_projects, *settings.project]):
        for destination in list_destinations(settings, name):
            project_names.setdefault(destination, []).append(name)
    return project_names
