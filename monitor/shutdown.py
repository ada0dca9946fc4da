"""Handling of SIGINT and SIGTERM."""

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SHUTDOWN_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def handle_shutdown_signals(stop: Callable[[], object]) -> Iterator[None]:
    """Call `stop` in the event loop on the first SIGINT or SIGTERM. A second kills the process."""
    loop = asyncio.get_running_loop()

    def handle_signal(*_: object) -> None:
        for signal_number in _SHUTDOWN_SIGNALS:
            signal.signal(signal_number, signal.SIG_DFL)
        loop.call_soon_threadsafe(stop)

    previous_handlers = [
        signal.signal(signal_number, handle_signal) for signal_number in _SHUTDOWN_SIGNALS
    ]
    try:
        yield
    finally:
        for signal_number, handler in zip(_SHUTDOWN_SIGNALS, previous_handlers, strict=True):
            signal.signal(signal_number, handler)


@contextmanager
def allow_keyboard_interrupt() -> Iterator[None]:
    """Let Ctrl-C interrupt blocking code. `asyncio.run` defers it until the next await."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
