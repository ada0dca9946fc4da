"""The two kinds of embedding model behind one interface."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import structlog

from monitor.context import AppContext
from monitor.domain.errors import MonitorError
from monitor.domain.verdict import PermanentJudgeError
from monitor.judges.backends.base import Embedder
from monitor.judges.catalog import open_embedder
from monitor.scoring.budgeted import BudgetedCaller
from monitor.topics import local_model
from monitor.topics.core.vectors import Vectors, normalize_rows
from monitor.topics.models import has_local_extra, is_local_model

log = structlog.get_logger()

#: OpenAI's third generation can shorten its vectors, which saves three quarters of the storage.
_HOSTED_DIMENSION_COUNT = 384
_MAX_CACHE_SIZE = 5000
#: Embedded to tell a rejected text from a model that rejects every text.
PROBE_TEXT = "How do I reset my password?"


class TextEmbedder(Protocol):
    """An embedding model. Its constructor does no I/O."""

    #: The name from `select_model`.
    model: str
    #: Whether the text leaves the machine, so that it may get only sampled sessions.
    is_hosted: bool

    async def embed_texts(self, texts: Sequence[str]) -> Vectors:
        """Return a unit vector for each text, or zeros if it is rejected. Raises MonitorError."""

    async def aclose(self) -> None: ...


class LocalEmbedder:
    """Runs in the calling thread. `on_status` gets a notice before a download."""

    is_hosted = False

    def __init__(self, model: str, on_status: Callable[[str], object]) -> None:
        self.model = model
        self._on_status = on_status
        self._encoder: local_model.BertEncoder | None = None
        #: Suggested prompts and buttons make many requests identical.
        self._cache: dict[str, Vectors] = {}

    async def embed_texts(self, texts: Sequence[str]) -> Vectors:
        self._encoder = self._encoder or self._load_encoder()
        if len(self._cache) > _MAX_CACHE_SIZE:
            self._cache.clear()
        if missing := [text for text in texts if text not in self._cache]:
            self._cache.update(zip(missing, self._encoder.embed_texts(missing), strict=True))
        return np.array([self._cache[text] for text in texts])

    async def aclose(self) -> None:
        self._encoder = None

    def _load_encoder(self) -> local_model.BertEncoder:
        name = self.model.partition(":")[2]
        if not has_local_extra():
            raise MonitorError(
                f"The embedding model {name} needs the `local` extra. Install it, or change "
                "MONITOR_EMBEDDING_MODEL."
            )
        try:
            if not local_model.find_model_directory(name):
                self._on_status(f"Downloading the embedding model {name} from Hugging Face.")
            return local_model.BertEncoder(local_model.download_model(name))
        except Exception as error:  # The hub client and the file readers share no base class.
            cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
            raise MonitorError(
                f"Cannot load the embedding model {name}: {cause}. Allow access to Hugging Face, "
                "or set MONITOR_EMBEDDING_MODEL to local:DIRECTORY, or to none."
            ) from None


class HostedEmbedder:
    """Calls the judge's provider within the daily budget."""

    is_hosted = True

    def __init__(self, context: AppContext, model: str) -> None:
        self.model = model
        self._settings = context.settings
        self._caller = BudgetedCaller(context)
        self._client: Embedder | None = None

    async def embed_texts(self, texts: Sequence[str]) -> Vectors:
        distinct_texts = list(dict.fromkeys(texts))
        try:
            rows = await self._fetch_rows(distinct_texts)
        except PermanentJudgeError:
            zeros = np.zeros_like((await self._fetch_rows([PROBE_TEXT]))[0])
            rows = await self._bisect_texts(distinct_texts, zeros)
        vectors = dict(zip(distinct_texts, rows, strict=True))
        return normalize_rows(np.array([vectors[text] for text in texts]))

    async def aclose(self) -> None:
        if client := self._client:
            self._client = None
            await client.aclose()

    async def _bisect_texts(self, texts: Sequence[str], zeros: Vectors) -> list[Vectors]:
        """Embed each half of rejected `texts`, so that one bad text costs only its own vector."""
        if len(texts) == 1:
            return [zeros]
        rows = []
        for half in (texts[: len(texts) // 2], texts[len(texts) // 2 :]):
            try:
                rows += await self._fetch_rows(half)
            except PermanentJudgeError:
                rows += await self._bisect_texts(half, zeros)
        return rows

    async def _fetch_rows(self, texts: Sequence[str]) -> list[Vectors]:
        if self._client is None:
            is_shortenable = self.model.startswith("text-embedding-3")
            dimensions = _HOSTED_DIMENSION_COUNT if is_shortenable else None
            self._client = open_embedder(self._settings, self.model, dimensions)
        reply = await self._caller.fetch_embeddings(self._client, texts)
        return list(np.array(reply.vectors, np.float32))


def _log_download(notice: str) -> None:
    log.info("embedding_model_download", note=notice)


def create_embedder(
    context: AppContext, model: str, on_status: Callable[[str], object] = _log_download
) -> TextEmbedder:
    """Return the embedder of `model`, a result of `select_model`. The caller must `aclose` it."""
    if is_local_model(model):
        return LocalEmbedder(model, on_status)
    return HostedEmbedder(context, model)
