"""A Python target, run in one process per conversation. This is the client of host.py."""

import asyncio
import json
import resource
import signal
import socket
import subprocess
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, override

from monitor.domain.errors import MonitorError
from monitor.domain.json import MAX_JSON_DEPTH, is_json_too_deep, sanitize_json
from monitor.evals.targets import host
from monitor.evals.targets.base import (
    MAX_REPLY_BYTES,
    Agent,
    SendMessages,
    TargetError,
    build_reply_size_error,
    build_timeout_error,
)

#: The time limit for importing the target. The suite's `timeout` applies if it is longer.
IMPORT_TIMEOUT_SECONDS = 120
_OPEN_FILE_LIMIT = 8192
_STDERR_DESCRIPTOR = 2
_REIMPORT_NOTICE = (
    "Each conversation will import the target again, which is slower. On Linux, the target is "
    "imported only once if importing it starts no thread and leaves no connection or file open."
)
#: Keeps eval conversations out of the monitored LangSmith project and its rates.
_TRACING_DISABLED_ENVIRONMENT = frozendict(
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    LANGCHAIN_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
)


class PythonAgent(Agent):
    """Runs each conversation in a worker process that the host process forks."""

    def __init__(
        self,
        address: str,
        search_directories: Sequence[Path],
        timeout: float,
        environment: Mapping[str, str],
        on_status: Callable[[str], object],
    ) -> None:
        """Start the host process, which begins to import the target at `address`."""
        self._on_status = on_status
        self._turn_timeout = timeout
        self._import_timeout = max(timeout, IMPORT_TIMEOUT_SECONDS)
        _raise_open_file_limit()
        directories = [str(directory.resolve()) for directory in search_directories]
        self._host = _HostProcess(address, directories, environment, self._import_timeout)

    @override
    async def wait_until_ready(self) -> None:
        is_fork_safe = await self._host.wait_for_import()
        if not is_fork_safe:
            self._on_status(_REIMPORT_NOTICE)

    @override
    async def aclose(self) -> None:
        await self._host.aclose()

    @override
    @asynccontextmanager
    async def open_conversation(self, thread_id: str) -> AsyncIterator[SendMessages]:
        parent_socket, child_socket = socket.socketpair()
        reader, writer = await asyncio.open_unix_connection(
            sock=parent_socket, limit=MAX_REPLY_BYTES
        )
        worker = _WorkerProcess(self._host, reader, writer)
        try:
            with child_socket:
                await worker.start_process(child_socket)
            await worker.receive_message(self._import_timeout)  # The readiness message.
            yield partial(self._send_messages, worker, thread_id)
        finally:
            await worker.aclose()

    async def _send_messages(
        self, worker: _WorkerProcess, thread_id: str, messages: list[dict[str, Any]]
    ) -> Any:
        worker.send_message({"thread_id": thread_id, "messages": messages})
        response = await worker.receive_message(self._turn_timeout)
        return response["output"]


class _HostProcess:
    """The host process and its control socket."""

    def __init__(
        self,
        address: str,
        search_directories: Sequence[str],
        environment: Mapping[str, str],
        timeout: float,
    ) -> None:
        self._socket, child_socket = socket.socketpair()
        self._socket.settimeout(timeout)
        self._responses = self._socket.makefile("rb")
        with child_socket:
            self._process = subprocess.Popen(
                host.build_host_command("host", child_socket.fileno(), address, search_directories),
                pass_fds=[child_socket.fileno()],
                env={**environment, **_TRACING_DISABLED_ENVIRONMENT},
                stdin=subprocess.DEVNULL,
                stdout=_STDERR_DESCRIPTOR,  # Standard output is reserved for the results.
                start_new_session=True,  # Otherwise Ctrl-C would be reported as an agent crash.
            )
        self._is_target_imported = False
        # A single thread pairs each request with its response, even if the caller is cancelled.
        self._executor = ThreadPoolExecutor(1)

    async def wait_for_import(self) -> bool:
        """Return whether the imported target is fork-safe. Raise TargetError if importing fails."""
        response = await asyncio.wrap_future(self._executor.submit(self._read_response))
        if response is None:
            raise TargetError("the import timed out or crashed")
        if "error" in response:
            raise TargetError(response["error"])
        self._is_target_imported = True
        return bool(response["is_fork_safe"])

    async def start_worker(self, worker_socket: socket.socket) -> int:
        """Start a worker that serves `worker_socket`, and return its process id."""
        response = await self._send_command(host.START_WORKER, worker_socket.fileno())
        return int(response["pid"])

    async def stop_worker(self, pid: int) -> int:
        """Kill a worker and its process group, and return its exit code."""
        response = await self._send_command(pid)
        return int(response["exit_code"])

    async def aclose(self) -> None:
        """Close the control socket, which makes the host kill its workers and exit."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if not self._is_target_imported:
            self._process.kill()  # It does not read the socket until the import ends.
        self._executor.shutdown(cancel_futures=True)
        await asyncio.to_thread(self._process.wait)
        self._responses.close()
        self._socket.close()

    async def _send_command(self, command: int, *descriptors: int) -> dict[str, Any]:
        def send_and_receive() -> dict[str, Any] | None:
            message = command.to_bytes(host.CONTROL_MESSAGE_BYTES)
            try:
                socket.send_fds(self._socket, [message], descriptors)
            except OSError:
                return None
            return self._read_response()

        response = await asyncio.wrap_future(self._executor.submit(send_and_receive))
        if response is None:
            raise MonitorError(
                "The target's host process exited, possibly because it ran out of memory. "
                "Lower --concurrency."
            )
        return response

    def _read_response(self) -> dict[str, Any] | None:
        """Return the host's next message, or None if it has exited or timed out."""
        try:
            return dict(json.loads(self._responses.readline()))
        except OSError, ValueError:
            return None


class _WorkerProcess:
    """The worker process of one conversation, and the connection to it."""

    def __init__(
        self, host_process: _HostProcess, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._host = host_process
        self._reader = reader
        self._writer = writer
        self._pid: int | None = None

    async def start_process(self, worker_socket: socket.socket) -> None:
        self._pid = await self._host.start_worker(worker_socket)

    def send_message(self, message: dict[str, Any]) -> None:
        self._writer.write(json.dumps(message).encode() + b"\n")

    async def receive_message(self, timeout: float) -> dict[str, Any]:
        """Return the worker's next message. Raise TargetError if it fails, exits or times out."""
        line = await self._read_line(timeout)
        if not line.endswith(b"\n"):
            exit_code = await self._stop_process()
            cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit code {exit_code}"
            raise TargetError(f"the target's process terminated ({cause})")
        message = _parse_worker_message(line)
        if "error" in message:
            raise TargetError(message["error"])
        return message

    async def aclose(self) -> None:
        self._writer.close()
        if self._pid is not None:
            await self._stop_process()

    async def _read_line(self, timeout: float) -> bytes:
        try:
            async with asyncio.timeout(timeout):
                return await self._reader.readline()
        except TimeoutError:
            raise build_timeout_error(timeout) from None
        except ValueError:
            raise build_reply_size_error() from None
        except ConnectionError:
            return b""

    async def _stop_process(self) -> int:
        assert self._pid is not None
        pid, self._pid = self._pid, None
        return await self._host.stop_worker(pid)


def _parse_worker_message(line: bytes) -> dict[str, Any]:
    if is_json_too_deep(line):
        raise TargetError(f"the reply is nested too deeply (over {MAX_JSON_DEPTH:,} levels)")
    try:
        # The standard library's parser accepts NaN, which an agent's output may contain.
        message: dict[str, Any] = json.loads(sanitize_json(line))
    except ValueError:
        raise TargetError("the reply cannot be parsed as JSON") from None
    return message


def _raise_open_file_limit() -> None:
    """Raise the soft limit, often 1,024, because each conversation and judge call uses a socket."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    new_limit = _OPEN_FILE_LIMIT
    if hard_limit != resource.RLIM_INFINITY:
        new_limit = min(new_limit, hard_limit)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, new_limit), hard_limit))
