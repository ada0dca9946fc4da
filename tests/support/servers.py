"""Helpers that start servers and processes on the loopback interface."""

import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest
import uvicorn


def skip_or_fail_unavailable(dependency):
    """Skip the test because `dependency` is missing. In CI, where every test must run, fail it."""
    message = f"{dependency} is not available; see .ci/run"
    if os.environ.get("CI"):
        pytest.fail(message)
    pytest.skip(message)


def require_executable(name):
    """Return the path of the program `name`, or skip the test."""
    return shutil.which(name) or skip_or_fail_unavailable(name)


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(check, timeout=60):
    """Poll `check` and return its first truthy result. An OSError counts as a falsy result."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if result := check():
                return result
        except OSError as error:
            result = error
        assert time.monotonic() < deadline, f"timed out after {timeout} s; last result: {result!r}"
        time.sleep(0.05)


@contextmanager
def start_process(*command, **options):
    """Start `command` with the Popen `options`, and kill it on exit."""
    process = subprocess.Popen([str(part) for part in command], **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def serve_app(app):
    """Serve an ASGI app from a thread, and yield its URL."""
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(app, log_config=None, lifespan="off", timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
