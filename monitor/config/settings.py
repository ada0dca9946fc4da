"""The settings model. docs/reference/settings.md describes each setting."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, override

from pydantic import AfterValidator, AliasChoices, Field, SecretStr, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from monitor.config.loader import ENV_PREFIX, SettingsLoader, TomlSettingsSource
from monitor.config.notification_settings import DEFAULT_DIGEST_SCHEDULE, ConsoleUrl, DigestSchedule
from monitor.config.project_tables import resolve_project_tables
from monitor.config.settings_files import CONFIG_PATH, DOTENV_PATH
from monitor.domain.durations import DAY, MINUTE, Duration, DurationSeconds
from monitor.domain.project_config import CommaSeparated, LowerCase, ProjectConfig

#: The cheapest current OpenAI model with structured output.
DEFAULT_MODEL = "gpt-6-luna"
#: The `judge_model` of the embedded judge. `local:NAME` selects another model for it.
LOCAL_MODEL_PREFIX = "local"


def _validate_http_url(url: str) -> str:
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError("expected a URL that starts with https:// or http://")
    return url


def _validate_secret_key(key: SecretStr) -> SecretStr:
    text = key.get_secret_value().strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError("contains non-ASCII or non-printable characters; set it to a valid key")
    return SecretStr(text)


Url = Annotated[str, AfterValidator(_validate_http_url)]
SecretKey = Annotated[SecretStr, AfterValidator(_validate_secret_key)]
Port = Annotated[int, Field(ge=0, le=65535)]


def _build_alias_field(*variable_names: str, default: object = None) -> Any:
    """Declare a setting that is read from another tool's variables, with no `MONITOR_` prefix."""
    return Field(default, validation_alias=AliasChoices(*variable_names))


class Settings(BaseSettings, ProjectConfig):
    """All settings. Its `ProjectConfig` fields are the defaults for each `[project.NAME]` table.

    In order of precedence, the sources are constructor arguments, the environment, `.env` and
    `monitor.toml`. The arguments `_env_file` and `_toml_file` replace the paths of the two files.
    Use `load_settings` to have errors reported with their locations.
    """

    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX,
        env_file=DOTENV_PATH,
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        env_nested_delimiter="__",
        enable_decoding=False,
        extra="ignore",
        hide_input_in_errors=True,
    )

    langsmith_api_key: SecretKey | None = _build_alias_field(
        "LANGSMITH_API_KEY", "LANGCHAIN_API_KEY"
    )
    langsmith_endpoint: Url = _build_alias_field(
        "LANGSMITH_ENDPOINT", "LANGCHAIN_ENDPOINT", default="https://api.smith.langchain.com"
    )
    langsmith_workspace_id: str | None = _build_alias_field("LANGSMITH_WORKSPACE_ID")
    langsmith_project: str | None = _build_alias_field("LANGSMITH_PROJECT", "LANGCHAIN_PROJECT")
    projects: CommaSeparated[str] = ()
    poll_interval: DurationSeconds = Field(30.0, gt=0)
    sweep_interval: Duration = Field(15.0 * MINUTE, gt=0)
    lookback: Duration = float(DAY)

    database_url: str = "sqlite:///monitor.db"

    openai_api_key: SecretKey | None = _build_alias_field("OPENAI_API_KEY")
    openai_base_url: Url | None = _build_alias_field("OPENAI_BASE_URL")
    azure_openai_api_key: SecretKey | None = _build_alias_field("AZURE_OPENAI_API_KEY")
    azure_openai_endpoint: Url | None = _build_alias_field("AZURE_OPENAI_ENDPOINT")
    openai_api_version: str | None = _build_alias_field("OPENAI_API_VERSION")
    judges_dir: Path | None = None
    deploy_id: str | None = None
    judge_model: str = DEFAULT_MODEL
    judge_reasoning_effort: str | None = None
    judge_concurrency: int = Field(32, ge=1, le=1000)
    judge_calls_per_minute: float | None = Field(None, gt=0)
    judge_timeout: DurationSeconds = Field(2.0 * MINUTE, gt=0)
    judge_service_tier: Annotated[Literal["auto", "standard", "flex"], LowerCase] = "auto"
    judge_flex_timeout: DurationSeconds = Field(10.0 * MINUTE, gt=0)
    audit_model: str | None = None
    embedding_model: str | None = None
    lease: DurationSeconds = Field(20.0, ge=1)
    daily_budget_usd: float = Field(20, ge=0)
    daily_budget_tokens: int = Field(50_000_000, ge=0)

    metrics_host: str = "127.0.0.1"
    metrics_port: Port = 9464
    web_host: str = "127.0.0.1"
    web_port: Port = 8464
    web_token: SecretKey | None = None
    otlp_host: str = "127.0.0.1"
    otlp_port: Port = 4318
    otlp_token: SecretKey | None = None
    console_url: ConsoleUrl | None = None
    digest_schedule: DigestSchedule = DEFAULT_DIGEST_SCHEDULE
    log_level: Annotated[Literal["debug", "info", "warning", "error"], LowerCase] = "info"
    log_format: Annotated[Literal["auto", "json", "text"], LowerCase] = "auto"

    project: dict[str, ProjectConfig] = {}

    @classmethod
    @override
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        toml_settings = TomlSettingsSource(
            settings_cls, init_settings().get("_toml_file", CONFIG_PATH)
        )
        return init_settings, env_settings, dotenv_settings, toml_settings

    @model_validator(mode="after")
    def _resolve_project_tables(self) -> Self:
        # The model is frozen, so the field cannot be assigned.
        self.__dict__["project"] = resolve_project_tables(self.project, self.monitored_projects)
        return self

    @property
    def monitored_projects(self) -> tuple[str, ...]:
        """The projects that the daemon monitors."""
        return self.projects or ((self.langsmith_project,) if self.langsmith_project else ())

    @property
    def is_local_judge(self) -> bool:
        """Whether `judge_model` is `local` or `local:NAME`, which select the embedded judge."""
        return self.judge_model.partition(":")[0].lower() == LOCAL_MODEL_PREFIX

    def get_project_config(self, project: str) -> ProjectConfig:
        """Return the top-level project settings, overridden by the table of `project`."""
        overrides = self.project.get(project, ProjectConfig())
        values = {name: getattr(self, name) for name in ProjectConfig.model_fields}
        values |= {name: getattr(overrides, name) for name in overrides.model_fields_set}
        return ProjectConfig.model_construct(**values)


def load_settings(project_directory: Path = Path()) -> Settings:
    """Load the environment, and the `.env` and `monitor.toml` in `project_directory`.

    Paths in the settings stay relative to the working directory. Raises `InvalidFileError` with
    every error.
    """
    return SettingsLoader(project_directory).load_settings(Settings)
