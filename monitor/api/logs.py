"""Redirection of log events during an API call. By default, structlog prints to standard output."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import structlog
from structlog.typing import EventDict, WrappedLogger

_is_in_api_call = ContextVar("is_in_api_call", default=False)
_logger = logging.getLogger("monitor")
_logger.addHandler(logging.NullHandler())


@contextmanager
def redirect_logs() -> Iterator[None]:
    """Send this context's events to the `monitor` logger, unless structlog is configured.

    The default processor list is changed in place. `structlog.configure` would make the
    application's own `configure_once` fail.
    """
    processors = structlog.get_config()["processors"]
    if not structlog.is_configured() and _redirect_event not in processors:
        processors.insert(0, _redirect_event)
    token = _is_in_api_call.set(True)
    try:
        yield
    finally:
        _is_in_api_call.reset(token)


def _redirect_event(_: WrappedLogger, method_name: str, event: EventDict) -> EventDict:
    if not _is_in_api_call.get():
        return event
    level = logging.getLevelNamesMapping().get(method_name.upper(), logging.ERROR)
    _logger.log(level, "%s %s", event.pop("event", ""), event)
    raise structlog.DropEvent
