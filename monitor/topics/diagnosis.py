"""The check of the embedding model in `monitor doctor`."""

from contextlib import aclosing
from typing import Literal

from monitor.context import AppContext
from monitor.domain.errors import MonitorError
from monitor.topics.models import describe_disabled_topics, select_model
lazy from monitor.topics.embedders import PROBE_TEXT, create_embedder
lazy from monitor.topics.update import find_model


async def diagnose_topics(context: AppContext) -> list[tuple[Literal["ok", "note"], str]]:
    """Embed a fixed text with each model in use. A failure is a note: it costs only the topics."""
    if not select_model(context.settings, None):
        return [("note", describe_disabled_topics(context.settings))]
    models = {find_model(context, project) for project in context.list_projects()} - {""}
    return [
        await _check_model(context, model)
        for model in sorted(models or {select_model(context.settings, None)})
    ]


async def _check_model(context: AppContext, model: str) -> tuple[Literal["ok", "note"], str]:
    try:
        async with aclosing(create_embedder(context, model)) as embedder:
            await embedder.embed_texts([PROBE_TEXT])
    except MonitorError as error:
        return "note", f"There will be no topics, but all else works. {error}"
    scope = "the sessions that the judge gets" if embedder.is_hosted else "every session"
    return "ok", f"{model} embeds {scope}"
