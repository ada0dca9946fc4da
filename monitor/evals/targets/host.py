"""A fork server that imports a Python target once, and forks a worker for each conversation.

Only a separate process can be stopped in a busy loop, contain `os._exit` and use another core.
Forking starts one in milliseconds, however slow the target is to import.

The forkserver of `multiprocessing` cannot replace this. A process has only one, with one list of
preloaded modules and one environment, while pytest runs several suites in a process. It also forks
even if the import started threads or opened connections.

All messages are lines of JSON, except the control messages from processes.py to the host, which are
fixed-size integers: `START_WORKER` with a socket attached, or the process id of a worker to stop.
"""

import fcntl
import gc
import json
import os
import signal
import socket
import stat
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from monitor.evals.targets import callables

CONTROL_MESSAGE_BYTES = 8
START_WORKER = 0


def build_host_command(
    role: str, descriptor: int, address: str, search_directories: Sequence[str]
) -> list[str]:
    """Build the command line that runs `main`. `role` is "host" or "worker"."""
    # -P prevents a json.py or monitor.py in the working directory from shadowing those modules.
    interpreter_command = [sys.executable, "-P", "-m", "monitor.evals.targets.host"]
    return [*interpreter_command, role, str(descriptor), address, *search_directories]


def main(role: str, descriptor: str, address: str, *search_directories: str) -> None:
    """Import the target at `address`, then serve requests on the socket `descriptor`."""
    channel = socket.socket(fileno=int(descriptor))
    channel.set_inheritable(False)
    initial_descriptor_count = _count_fork_unsafe_descriptors()
    try:
        target = callables.load_target(address, search_directories)
    except BaseException as error:
        _send_message(channel, {"error": _describe_error(error)})
        return
    if role == "worker":
        _serve_conversation(channel, target)
    # A forked child has none of its parent's threads, and shares its connections and file offsets.
    is_fork_safe = (
        sys.platform == "linux"
        and threading.active_count() == 1
        and _count_fork_unsafe_descriptors() <= initial_descriptor_count
    )
    gc.freeze()  # Otherwise each worker's first collection would copy all shared memory pages.
    _send_message(channel, {"is_fork_safe": is_fork_safe})

    def run_worker(worker_descriptor: int) -> NoReturn:
        channel.close()
        if is_fork_safe:
            _serve_conversation(socket.socket(fileno=worker_descriptor), target)
        os.set_inheritable(worker_descriptor, True)
        command = build_host_command("worker", worker_descriptor, address, search_directories)
        os.execv(sys.executable, command)

    _serve_control_messages(channel, run_worker)


def _serve_control_messages(channel: socket.socket, run_worker: Callable[[int], NoReturn]) -> None:
    """Start and stop workers on request, until `channel` closes."""
    worker_pids: set[int] = set()
    try:
        while True:
            message, descriptors, _, _ = socket.recv_fds(channel, CONTROL_MESSAGE_BYTES, 1)
            if not message:
                return
            command = int.from_bytes(message)
            if command == START_WORKER:
                pid = _fork_worker(run_worker, descriptors[0])
                worker_pids.add(pid)
                _send_message(channel, {"pid": pid})
            else:
                worker_pids.remove(command)
                _send_message(channel, {"exit_code": _kill_worker(command)})
    except ConnectionError:
        return
    finally:
        # The channel closes even if the eval process receives SIGKILL, so no worker outlives it.
        for pid in worker_pids:
            _kill_worker(pid)


def _fork_worker(run_worker: Callable[[int], NoReturn], descriptor: int) -> int:
    """Fork a worker in a new process group, and return its process id."""
    pid = os.fork()
    # Both processes call setpgid, so that the group exists whichever is scheduled first.
    if pid == 0:
        os.setpgid(0, 0)
        run_worker(descriptor)
    with suppress(OSError):
        os.setpgid(pid, pid)
    os.close(descriptor)
    return pid


def _kill_worker(pid: int) -> int:
    """Kill the worker's process group, and return the worker's exit code."""
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
    _, wait_status = os.waitpid(pid, 0)
    return os.waitstatus_to_exitcode(wait_status)


def _serve_conversation(channel: socket.socket, target: Any) -> NoReturn:
    """Send an empty message to signal readiness, then run one turn for each request."""
    try:
        channel.set_inheritable(False)
        # `random` reseeds itself after a fork. NumPy does not, so repeats would be identical.
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()
        _send_message(channel, {})
        conversation = None
        for line in channel.makefile("rb"):
            request = json.loads(line)
            if conversation is None:
                conversation = callables.TargetConversation(target, request["thread_id"])
            try:
                _send_message(channel, {"output": conversation.send_messages(request["messages"])})
            except BaseException as error:
                _send_message(channel, {"error": _describe_error(error)})
    finally:
        os._exit(0)


def _send_message(channel: socket.socket, message: dict[str, Any]) -> None:
    line = json.dumps(message, default=callables.to_json_compatible, skipkeys=True)
    with suppress(OSError, ValueError):
        sys.stdout.flush()  # Workers end by SIGKILL, which does not flush buffers.
    channel.sendall(f"{line}\n".encode())


def _count_fork_unsafe_descriptors() -> int:
    """Count open sockets and regular files, except files in append mode, which can be shared."""
    descriptor_count = 0
    for path in list(Path("/dev/fd").iterdir()):
        descriptor = int(path.name)
        with suppress(OSError):
            mode = os.fstat(descriptor).st_mode
            is_append_mode = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND
            if stat.S_ISSOCK(mode) or (stat.S_ISREG(mode) and not is_append_mode):
                descriptor_count += 1
    return descriptor_count


def _describe_error(error: BaseException) -> str:
    """Format `error`, with the innermost traceback location that is in the target's code."""
    library_prefixes = (
        str(Path(__file__).parent),
        sys.prefix,
        sys.base_prefix + os.sep + "lib",
        "<",
    )
    description = f"{type(error).__name__}: {error}".removesuffix(": ")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(library_prefixes):
            return f"{description} (at {Path(frame.filename).name}:{frame.lineno})"
    return description


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except BaseException:
        traceback.print_exc()
    os._exit(0)  # A normal exit would wait for threads that the target started.
