"""Embeddings from OpenAI, Azure or any compatible server."""

import base64
import math
from array import array
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from monitor.domain.json import is_json_too_deep
from monitor.domain.verdict import CHARACTERS_PER_TOKEN, Usage
from monitor.judges.backends.base import EmbeddingReply
from monitor.judges.backends.openai.billing import UsageMeter
from monitor.judges.backends.openai.completions import CompletionUsage
from monitor.judges.backends.openai.connection import ProviderConnection
from monitor.judges.backends.openai.errors import ProviderErrorResponse

# A token is at least one byte, so these keep within OpenAI's limits of 8,192 tokens for a text and
# 300,000 for a request. With many long texts, each is cut to its share of the request.
MAX_TEXT_COUNT = 256
_MAX_TEXT_BYTES = 8000
_MAX_REQUEST_BYTES = 300_000


class _Embedding(Struct):
    #: Base64 of 32-bit floats, or a list from a server that ignores `encoding_format`.
    embedding: str | list[float]
    #: Gemini omits an index of 0.
    index: int = 0


class _EmbeddingList(Struct):
    data: list[_Embedding]
    usage: CompletionUsage | None = None


class OpenAIEmbedder:
    """Embeds texts with the model of `connection`. `dimensions` shortens the vectors."""

    def __init__(
        self, connection: ProviderConnection, timeout: float, dimensions: int | None = None
    ) -> None:
        self.model = connection.model
        self._connection = connection
        self._timeout = timeout
        self._meter = UsageMeter(connection)
        self._options: dict[str, object] = {"encoding_format": "base64"}
        if dimensions:
            self._options["dimensions"] = dimensions

    async def fetch_embeddings(self, texts: Sequence[str]) -> EmbeddingReply:
        """Return the vectors of up to `MAX_TEXT_COUNT` texts. Raises JudgeError."""
        if len(texts) > MAX_TEXT_COUNT:
            raise ValueError(f"expected at most {MAX_TEXT_COUNT} texts, got {len(texts)}")
        if not texts:
            return EmbeddingReply([], Usage())
        inputs = _truncate_texts(texts)
        url = self._connection.build_url("/embeddings")
        while True:
            options = self._options
            body = msgspec.json.encode({"model": self.model, "input": inputs, **options})
            response = await self._connection.post_body(url, body, self._timeout)
            if not isinstance(response, ProviderErrorResponse):
                break
            rejected_options = response.list_unsupported_options(options)
            if not rejected_options:
                raise self._connection.build_judge_error(response, "\n".join(inputs))
            self._options = {key: options[key] for key in options if key not in rejected_options}
        try:
            vectors, token_count = _parse_embeddings(response, len(inputs))
        except ValueError:
            raise self._connection.build_bad_response_error("list of embeddings") from None
        self._connection.record_success()
        if not token_count:
            return EmbeddingReply(vectors, self.estimate_usage(texts))
        return EmbeddingReply(vectors, self._meter.estimate_usage(token_count, 0))

    def estimate_usage(self, texts: Sequence[str]) -> Usage:
        """Estimate the usage of `fetch_embeddings`."""
        character_count = sum(map(len, _truncate_texts(texts)))
        return self._meter.estimate_usage(math.ceil(character_count / CHARACTERS_PER_TOKEN), 0)

    async def aclose(self) -> None:
        await self._connection.aclose()


def _truncate_texts(texts: Sequence[str]) -> list[str]:
    """Cut `texts` to the size limits. An empty text, which the API rejects, becomes a space."""
    encoded_texts = [text.encode(errors="ignore")[:_MAX_TEXT_BYTES] or b" " for text in texts]
    if sum(map(len, encoded_texts)) > _MAX_REQUEST_BYTES:
        encoded_texts = [text[: _MAX_REQUEST_BYTES // len(texts)] for text in encoded_texts]
    return [text.decode(errors="ignore") for text in encoded_texts]


def _parse_embeddings(body: bytes, expected_count: int) -> tuple[list[list[float]], int | None]:
    """Return the vectors in input order, and the billed tokens. Raises ValueError if invalid."""
    if is_json_too_deep(body):
        raise ValueError("the response is nested too deeply")
    response = msgspec.json.decode(body, type=_EmbeddingList)
    vectors = [
        array("f", base64.b64decode(item.embedding)).tolist()
        if isinstance(item.embedding, str)
        else item.embedding
        for item in sorted(response.data, key=lambda item: item.index)
    ]
    if len(vectors) != expected_count or not all(
        0 < len(vector) == len(vectors[0]) and math.isfinite(sum(vector)) for vector in vectors
    ):
        raise ValueError(f"expected {expected_count} finite vectors of equal length")
    return vectors, response.usage.prompt_tokens if response.usage else None
