"""Reading of the user's UTF-8 text files, with one error message for each kind of failure."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from monitor.domain.errors import MonitorError

# Accepts the byte order mark that Windows editors and spreadsheets write.
_ENCODING = "utf-8-sig"


class TextFileError(MonitorError):
    """A file is unreadable, too large or not UTF-8.

    `reason` is the message without its location. `line` is None if no line is known.
    """

    def __init__(self, path: Path, reason: str, line: int | None = None) -> None:
        location = path if line is None else f"{path}:{line}"
        super().__init__(f"{location}: {reason}")
        self.path = path
        self.reason = reason
        self.line = line


def read_text_file(path: Path, *, max_bytes: int | None = None) -> str:
    """Return the text of `path`, with universal newlines and without a byte order mark.

    Raises `TextFileError` if the file is unreadable, not UTF-8 or larger than `max_bytes`.
    """
    try:
        with path.open("rb") as file:
            data = file.read(-1 if max_bytes is None else max_bytes + 1)
    except OSError as error:
        raise _build_read_error(path, error) from None
    if max_bytes is not None and len(data) > max_bytes:
        raise TextFileError(path, f"the file is over {max_bytes:,} bytes. Split it.")
    try:
        text = data.decode(_ENCODING)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _build_encoding_error(path, line) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def open_text_file(path: Path) -> Iterator[TextIO]:
    """Open `path` for streaming. An I/O or decoding error in the block raises `TextFileError`."""
    try:
        with path.open(encoding=_ENCODING) as file:
            yield file
    except UnicodeDecodeError:
        raise _build_encoding_error(path) from None
    except OSError as error:
        raise _build_read_error(path, error) from None


def _build_read_error(path: Path, error: OSError) -> TextFileError:
    reason = f"cannot read the file: {error.strerror}. Check the path and its permissions."
    return TextFileError(path, reason)


def _build_encoding_error(path: Path, line: int | None = None) -> TextFileError:
    return TextFileError(path, "the file is not UTF-8 text. Save it as UTF-8.", line)
