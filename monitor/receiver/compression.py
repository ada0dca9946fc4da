"""Decompression of request bodies, up to a size limit."""

import gzip
import io
import zlib
from collections.abc import Iterator
from compression import zstd

#: The maximum size of a request body, both before and after decompression.
MAX_BODY_BYTES = 64 * 2**20
CONTENT_ENCODINGS = ("identity", "gzip", "deflate", "zstd")

_CHUNK_BYTES = 4 * 2**20


class BodyTooLargeError(Exception):
    """A request body exceeds `MAX_BODY_BYTES`."""

    def __init__(self) -> None:
        super().__init__(
            f"the body exceeds {MAX_BODY_BYTES // 2**20} MiB; lower the exporter's batch size "
            "(OTEL_BSP_MAX_EXPORT_BATCH_SIZE, or send_batch_max_size in a Collector)"
        )


def decompress_body(body: bytes, encoding: str) -> bytes:
    """Return `body` without its `encoding`, which is one of `CONTENT_ENCODINGS`.

    Raises `ValueError` if it is corrupt or truncated. Raises `BodyTooLargeError` as soon as the
    output exceeds the limit, without decompressing the rest.
    """
    if encoding == "identity" or not body:
        return body
    output = io.BytesIO()
    try:
        for chunk in _iter_decompressed_chunks(body, encoding):
            output.write(chunk)
            if output.tell() > MAX_BODY_BYTES:
                raise BodyTooLargeError
    except EOFError, OSError, zlib.error, zstd.ZstdError:
        raise ValueError(f"Content-Encoding is {encoding}, but the body is not") from None
    return output.getvalue()


def _iter_decompressed_chunks(body: bytes, encoding: str) -> Iterator[bytes]:
    if encoding == "deflate":
        decompressor = zlib.decompressobj()
        while not decompressor.eof:
            chunk = decompressor.decompress(body, _CHUNK_BYTES)
            if not (chunk or decompressor.eof):
                raise EOFError
            body = decompressor.unconsumed_tail
            yield chunk
    else:
        with (gzip.open if encoding == "gzip" else zstd.open)(io.BytesIO(body)) as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk
