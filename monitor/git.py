"""Read-only access to the user's git repository."""

import os
import subprocess
from pathlib import Path

from msgspec import Struct

from monitor.domain.errors import MonitorError

_STATUS_TIMEOUT_SECONDS = 20


class GitError(MonitorError):
    """A git command could not start, timed out or failed."""


class GitCheckout(Struct, frozen=True):
    """The state of a working tree. A field is empty if it is unknown."""

    commit: str = ""
    branch: str = ""
    #: Whether a tracked file has uncommitted changes.
    dirty: bool = False


def find_repository_root() -> Path | None:
    """Return the root of the repository that contains the working directory, or None."""
    try:
        output = _run_git("rev-parse", "--show-toplevel")
    except GitError:
        return None
    return Path(os.fsdecode(output.removesuffix(b"\n")))


def resolve_commit(ref: str) -> str:
    """Return the hash of the commit that `ref` names. Raises `GitError` if there is none."""
    output = _run_git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    return output.decode().strip()


def read_file_at_commit(commit: str, path: Path) -> bytes | None:
    """Return the content of `path` at `commit`, or None if the commit has no such file."""
    contents_by_name = _read_blobs(commit, _to_pathspec(path))
    return next(iter(contents_by_name.values()), None)


def read_directory_at_commit(
    commit: str, directory: Path, suffixes: tuple[str, ...]
) -> dict[str, bytes]:
    """Return by name the content of each file directly in `directory` with one of `suffixes`."""
    return _read_blobs(commit, f"{_to_pathspec(directory)}/", suffixes)


def get_git_checkout(directory: Path) -> GitCheckout:
    """Describe the working tree around `directory`. It is empty if git cannot describe one."""
    try:
        output = _run_git(
            *("status", "--porcelain=v2", "--branch", "--untracked-files=no"),
            directory=directory,
            timeout=_STATUS_TIMEOUT_SECONDS,
        )
    except GitError:
        output = b""

    headers: dict[str, str] = {}
    is_dirty = False
    for line in output.decode(errors="replace").splitlines():
        if not line.startswith("#"):
            is_dirty = True
        elif line.startswith("# branch.") and not line.endswith(("(initial)", "(detached)")):
            _, name, value = line.split(" ", 2)
            headers[name] = value
    # CI systems check out a detached commit, and put its branch in an environment variable.
    ci_branch = os.environ.get("GITHUB_HEAD_REF") or os.environ.get("CI_COMMIT_REF_NAME", "")
    return GitCheckout(
        commit=headers.get("branch.oid", ""),
        branch=headers.get("branch.head", ci_branch),
        dirty=is_dirty,
    )


def _read_blobs(commit: str, pathspec: str, suffixes: tuple[str, ...] = ("",)) -> dict[str, bytes]:
    listing = os.fsdecode(_run_git("ls-tree", "-z", commit, "--", pathspec))
    contents_by_name = {}
    for entry in listing.split("\0")[:-1]:
        header, _, name = entry.partition("\t")
        _mode, object_type, object_id = header.split()
        if object_type == "blob" and name.lower().endswith(suffixes):
            contents_by_name[Path(name).name] = _run_git("cat-file", "blob", object_id)
    return contents_by_name


def _to_pathspec(path: Path) -> str:
    return Path(os.path.relpath(path.resolve())).as_posix()


def _run_git(*arguments: str, directory: Path | None = None, timeout: float | None = None) -> bytes:
    """Run git in `directory` and return its standard output. Raises `GitError` on any failure."""
    command = ["git", "--literal-pathspecs", "--no-optional-locks", *arguments]
    try:
        process = subprocess.run(command, cwd=directory, capture_output=True, timeout=timeout)
    except OSError:
        raise GitError("git is not installed") from None
    except subprocess.TimeoutExpired:
        raise GitError(f"git {arguments[0]} timed out after {timeout} seconds") from None
    if process.returncode:
        stderr_line = process.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise GitError(f"git {arguments[0]} failed: {stderr_line.removeprefix('fatal: ')}")
    return process.stdout
