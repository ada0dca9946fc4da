"""Classification of LangSmith failures: retry, request fewer runs, or fix the configuration.

No message quotes a response body, because a server may echo the customer text that it was sent.
"""

import random
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx2
import langsmith
from tenacity import RetryCallState

from monitor.domain.timestamps import parse_retry_after
from monitor.sources.base import PermanentSourceError, SourceError

ENDPOINT_HINT = (
    "Set LANGSMITH_ENDPOINT to the API's URL, such as https://api.smith.langchain.com, "
    "https://eu.api.smith.langchain.com or https://YOUR-HOST/api/v1."
)
_API_KEY_HINT = (
    "Check LANGSMITH_API_KEY, that LANGSMITH_ENDPOINT is in the key's region, and that "
    "LANGSMITH_WORKSPACE_ID is set if the key spans several workspaces."
)
_UNKNOWN_PATH_HINT = f"A self-hosted server must be version 0.16 or later. {ENDPOINT_HINT}"
_HINTS_BY_STATUS = frozendict(
    {
        401: _API_KEY_HINT,
        403: _API_KEY_HINT,
        404: _UNKNOWN_PATH_HINT,
        405: _UNKNOWN_PATH_HINT,
        501: _UNKNOWN_PATH_HINT,
    }
)
_RETRYABLE_CLIENT_STATUSES = (408, 425, 429)


class TransientError(SourceError):
    """A failure that a retry may fix.

    `is_endpoint_error` marks one that, at start-up, indicates a wrong LANGSMITH_ENDPOINT.
    """

    def __init__(
        self, description: str, *, retry_after_seconds: float = 0, is_endpoint_error: bool = False
    ) -> None:
        super().__init__(f"{description}. It is safe to retry.")
        self.description = description
        self.retry_after_seconds = retry_after_seconds
        self.is_endpoint_error = is_endpoint_error


class LangSmithRateLimitError(TransientError):
    """A 429 status or a Retry-After header. The requested runs are not the cause."""


class RequestTimeoutError(TransientError):
    """The server did not respond in time."""


class RequestRejectedError(PermanentSourceError):
    """An HTTP status that a retry would repeat. `body` may hold customer text: never log it."""

    def __init__(self, message: str, status_code: int, body: object) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.body = body


class ResponseLimitError(SourceError):
    """A response exceeds the size or nesting limit. Requesting fewer runs isolates the cause.

    The message becomes part of a stored transcript, so rewording it changes session digests.
    """


class ResponseDepthError(ResponseLimitError):
    """The nesting of a response exceeds `MAX_JSON_DEPTH`."""

    def __init__(self) -> None:
        super().__init__("nested too deeply")


@contextmanager
def translate_errors(endpoint: str) -> Iterator[None]:
    """Convert the exceptions of one request, and of decoding its response, to `SourceError`."""
    # Only the host is named, because the URL may contain a proxy's password.
    server_name = f"LangSmith at {urlsplit(endpoint).netloc.rpartition('@')[2]}"
    try:
        yield
    except langsmith.APIStatusError as error:
        raise _translate_status_error(server_name, error) from None
    except TimeoutError, langsmith.APITimeoutError:
        raise RequestTimeoutError(f"{server_name} timed out") from None
    except (langsmith.APIConnectionError, httpx2.HTTPError, httpx2.StreamError) as error:
        raise _translate_connection_error(server_name, error) from None
    except RecursionError:
        # A page is split into runs before their depth is checked, which can exhaust the stack.
        raise ResponseDepthError from None
    except ValueError:
        description = f"{server_name} returned a response that is not the expected JSON"
        raise TransientError(description, is_endpoint_error=True) from None


def build_backoff_strategy(timeout: float) -> Callable[[RetryCallState], float]:
    """Return a tenacity wait function: exponential backoff with jitter, plus any Retry-After.

    The delay doubles from `timeout / 128` to `timeout / 8`: about 0.5 s to 9 s by default.
    """

    def compute_delay(state: RetryCallState) -> float:
        error = state.outcome and state.outcome.exception()
        retry_after_seconds = error.retry_after_seconds if isinstance(error, TransientError) else 0
        backoff_seconds = timeout * min(2.0**state.attempt_number / 256, 1 / 8)
        return retry_after_seconds + backoff_seconds * random.uniform(0.5, 1)

    return compute_delay


def _translate_status_error(server_name: str, error: langsmith.APIStatusError) -> SourceError:
    status = error.status_code
    request = error.request
    description = f"{server_name} returned {status} for {request.method} {request.url.path}"
    if status in _RETRYABLE_CLIENT_STATUSES or (status >= 500 and status not in _HINTS_BY_STATUS):
        retry_after_seconds = parse_retry_after(error.response.headers, time.time()) or 0
        if status == 429:
            description += ": a rate limit or a usage cap of the workspace has been reached"
        if status == 429 or retry_after_seconds:
            return LangSmithRateLimitError(description, retry_after_seconds=retry_after_seconds)
        return TransientError(description)
    if status < 400:
        hint = ENDPOINT_HINT
    else:
        hint = _HINTS_BY_STATUS.get(status, "The request is not retried.")
    return RequestRejectedError(f"{description}. {hint}", status, error.body)


def _translate_connection_error(server_name: str, error: BaseException) -> TransientError:
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, socket.gaierror) and cause.errno == socket.EAI_NONAME:
            return TransientError(f"{server_name}: no such host name", is_endpoint_error=True)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return TransientError(
                f"{server_name} has an untrusted certificate (set SSL_CERT_FILE for a private CA)",
                is_endpoint_error=True,
            )
        cause = cause.__cause__ or cause.__context__
    return TransientError(f"{server_name} is unreachable, or closed the connection early")
