"""Operations on embeddings, and their stored forms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: Floats. In a matrix of embeddings, each row has unit length.
type Vectors = NDArray[Any]
#: For each embedding, the index of its cluster, or UNASSIGNED.
type Labels = NDArray[Any]

UNASSIGNED = -1


def normalize_rows(vectors: Vectors) -> Vectors:
    """Scale each row to unit length. A row of zeros is unchanged."""
    normalized: Vectors = vectors / np.maximum(
        np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9
    )
    return normalized


def encode_embeddings(vectors: Vectors) -> list[bytes]:
    """Quantize each row to int8. Only its direction is kept."""
    scales = 127 / np.maximum(np.abs(vectors).max(axis=1, keepdims=True), 1e-9)
    return [row.tobytes() for row in np.rint(vectors * scales).astype(np.int8)]


def decode_embeddings(encoded: Sequence[bytes]) -> Vectors:
    """Invert `encode_embeddings`. `encoded` must not be empty."""
    matrix = np.frombuffer(b"".join(encoded), np.int8).reshape(len(encoded), -1)
    return normalize_rows(matrix.astype(np.float32))


def encode_centroid(centroid: Vectors) -> bytes:
    return centroid.astype("<f4").tobytes()


def decode_centroid(encoded: bytes) -> Vectors:
    return np.frombuffer(encoded, "<f4")
