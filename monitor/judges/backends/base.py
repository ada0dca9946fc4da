"""The interface that every judge backend implements, and the optional ones."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from msgspec import Struct

from monitor.domain.conversation import Message
from monitor.domain.judge import Judge
from monitor.domain.verdict import Usage, Verdict


class Backend(Protocol):
    """A model that can produce verdicts."""

    #: The model name that is hashed into a judge's version.
    model: str
    #: The maximum useful number of concurrent calls.
    concurrency: int

    async def judge_transcript(self, judge: Judge, messages: Sequence[Message]) -> Verdict:
        """Return the verdict on `messages`. Raises JudgeError; the caller waits and retries."""

    def estimate_usage(self, judge: Judge, character_count: int) -> Usage:
        """Estimate the usage of one call on a transcript of `character_count` characters."""

    def get_download_notice(self) -> str | None:
        """Return a message for the user if `check_readiness` will download a model."""

    async def check_readiness(self) -> None:
        """Prepare for calls at no cost. Raises ProviderConfigurationError if none can succeed."""

    async def aclose(self) -> None:
        """Release the backend's connections or child process."""


def get_flex_backend(backend: Backend) -> Backend:
    """Return a view of `backend` that calls a slower, cheaper tier, or else `backend` itself.

    A backend offers the view through an optional method, which returns None while it has none.
    """
    get_view = getattr(backend, "get_flex_backend", None)
    return (get_view and get_view()) or backend


class JsonPrompt(Struct, frozen=True):
    """The system message and the strict JSON Schema of a call that is not a verdict."""

    #: Up to 64 letters, digits and underscores.
    name: str
    instructions: str
    schema: dict[str, Any]


class JsonReply(Struct, frozen=True):
    """An object with the schema's required keys. Not every server enforces their values."""

    value: dict[str, Any]
    usage: Usage


@runtime_checkable
class JsonBackend(Protocol):
    """A backend that can answer any prompt with a JSON object."""

    async def fetch_json(self, prompt: JsonPrompt, text: str) -> JsonReply:
        """Return the reply to the user message `text`. Raises JudgeError."""

    def estimate_json_usage(self, prompt: JsonPrompt, text: str) -> Usage:
        """Estimate the usage of `fetch_json`."""


class EmbeddingReply(Struct, frozen=True):
    """One vector for each text, in the order of the texts."""

    vectors: list[list[float]]
    usage: Usage


class Embedder(Protocol):
    """A hosted embedding model."""

    model: str

    async def fetch_embeddings(self, texts: Sequence[str]) -> EmbeddingReply:
        """Return the vectors of `texts`. Raises JudgeError."""

    def estimate_usage(self, texts: Sequence[str]) -> Usage:
        """Estimate the usage of `fetch_embeddings`."""

    async def aclose(self) -> None:
        """Release the connections."""
