"""The choice of a project's embedding model."""

from importlib.util import find_spec
from urllib.parse import urlsplit

from monitor.config.settings import LOCAL_MODEL_PREFIX, Settings
from monitor.domain.project import Project

DEFAULT_HOSTED_MODEL = "text-embedding-3-small"
DEFAULT_LOCAL_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DISABLED = "none"


def select_model(settings: Settings, project: Project | None, stored_model: str = "") -> str:
    """Return a hosted model's name, `local:NAME`, or an empty string if topics are off.

    Without `embedding_model`, the project keeps its `stored_model` where that is allowed, so that
    a command in a shell with other keys does not discard the embeddings.
    """
    if model := (settings.embedding_model or "").strip():
        if model.lower() == DISABLED:
            return ""
        if not is_local_model(model):
            return model
        return f"{LOCAL_MODEL_PREFIX}:{model.partition(':')[2] or DEFAULT_LOCAL_MODEL}"
    is_openai_judge = _is_openai_judge(settings, project)
    if is_local_model(stored_model) or (stored_model and is_openai_judge):
        return stored_model
    if is_openai_judge and settings.openai_api_key:
        return DEFAULT_HOSTED_MODEL
    return f"{LOCAL_MODEL_PREFIX}:{DEFAULT_LOCAL_MODEL}" if has_local_extra() else ""


def is_local_model(model: str) -> bool:
    return model.partition(":")[0].lower() == LOCAL_MODEL_PREFIX


def has_local_extra() -> bool:
    return all(map(find_spec, ("huggingface_hub", "safetensors", "tokenizers")))


def describe_disabled_topics(settings: Settings) -> str:
    """Return why `select_model` found no model, and the fix."""
    if settings.embedding_model:
        return f"Topics are off, because MONITOR_EMBEDDING_MODEL is `{DISABLED}`."
    return (
        "Topics need an embedding model. Install the `local` extra, or set "
        "MONITOR_EMBEDDING_MODEL to a model of the judge's provider."
    )


def _is_openai_judge(settings: Settings, project: Project | None) -> bool:
    host = urlsplit(settings.openai_base_url or "https://api.openai.com").hostname or ""
    if settings.is_local_judge or settings.azure_openai_endpoint:
        return False
    if project is None:
        is_judged = settings.is_judging_enabled
    else:
        config = settings.get_project_config(project.name)
        is_judged = bool(project.signals) and config.is_judging_enabled
    return is_judged and f".{host}".endswith(".api.openai.com")
