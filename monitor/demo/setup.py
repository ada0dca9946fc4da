"""The settings and the initial history of the demo, which then runs the ordinary daemon."""

from asyncio import to_thread
from pathlib import Path

from monitor.config.settings import LOCAL_MODEL_PREFIX, Settings
from monitor.context import AppContext
from monitor.daemon.projects import MonitoredProject
from monitor.demo.scripts import HANDOFF_TOOL
from monitor.demo.traffic import HISTORY_SECONDS, PROJECT_NAME, SEGMENT_KEYS, HelpDeskSource
from monitor.domain.durations import DAY
from monitor.domain.periods import Period
from monitor.ingestion.backfill import Backfill
from monitor.judges.catalog import JudgeCatalog
from monitor.paths import PROMPTS_DIRECTORY
from monitor.scoring.closing import close_idle_sessions

DEMO_BUDGET_USD = 0.50
#: The history needs about 1,500,000, and cannot use the part that is reserved for live traffic.
DEMO_BUDGET_TOKENS = 4_000_000
_HANDOFF_COST_USD = 8.0
#: Scales the sample rate before the last day, to save the budget for the bad release. With a lower
#: one, the baseline is often too uncertain for the drop in resolution to be detected.
_OLDER_HISTORY_PACING_FACTOR = 0.2
_HOSTED_SAMPLE_RATE = 0.5
#: The demo inherits the user's model, listening and log settings, but no database or project ones.
_INHERITED_SETTING_PREFIXES = (
    "openai_",
    "azure_",
    "judge_model",
    "judge_reasoning",
    "embedding_model",
    "metrics_",
    "web_",
    "log_",
)


def build_demo_settings(user_settings: Settings, data_directory: Path) -> Settings:
    """Return settings with a database in `data_directory`, and a capped budget.

    The judge is the embedded one if `user_settings` has no API key.
    """
    inherited_values = {
        name: value for name, value in user_settings if name.startswith(_INHERITED_SETTING_PREFIXES)
    }
    has_api_key = user_settings.openai_api_key or user_settings.azure_openai_api_key
    if not (has_api_key or user_settings.is_local_judge):
        inherited_values["judge_model"] = LOCAL_MODEL_PREFIX
    settings = Settings.model_construct(
        **inherited_values,
        database_url=f"sqlite:///{data_directory / 'demo.db'}",
        judges_dir=PROMPTS_DIRECTORY,
        projects=(PROJECT_NAME,),
        handoff_tools=(HANDOFF_TOOL,),
        segments=SEGMENT_KEYS,
        inactivity=30.0,
        poll_interval=5.0,
        handoff_cost_usd=_HANDOFF_COST_USD,
        # The flex tier would delay the verdicts on the history by minutes.
        judge_service_tier="standard",
    )
    if settings.is_local_judge:
        return settings  # It gets repetitive traffic, so most of its verdicts need no model call.
    limits = {
        "sample_rate": _HOSTED_SAMPLE_RATE,
        "daily_budget_usd": min(DEMO_BUDGET_USD, user_settings.daily_budget_usd),
        "daily_budget_tokens": min(DEMO_BUDGET_TOKENS, user_settings.daily_budget_tokens),
    }
    return settings.model_copy(update=limits)


async def backfill_demo_history(context: AppContext) -> MonitoredProject:
    """Create the demo's project, store its simulated history, and queue a sample for judging."""
    signals = JudgeCatalog(context.settings, None).get_signals(PROJECT_NAME)
    project = context.configure_project(PROJECT_NAME, signals)
    source = HelpDeskSource(context.now(), is_repetitive=context.settings.is_local_judge)
    backfill = Backfill(context, project, source, Period(context.now() - HISTORY_SECONDS))
    await backfill.read_history()
    last_day_start = backfill.end - DAY
    while await to_thread(
        close_idle_sessions, context, project, "held", last_day_start, _OLDER_HISTORY_PACING_FACTOR
    ):
        pass
    await to_thread(backfill.finalize_sessions)
    return MonitoredProject(project, source)
