"""An append-only file cache of verdicts, keyed by judge version and transcript hash.

Each verdict is one appended line, so concurrent runs can share the directory, and a killed run
loses at most the line that it was writing. Transcripts are not stored.
"""

from contextlib import suppress
from pathlib import Path

import msgspec

from monitor.domain.verdict import Verdict

CACHE_DIRECTORY = Path(".monitor-cache")

_ENTRY_DECODER = msgspec.json.Decoder(tuple[str, Verdict])


class VerdictCache:
    """The cached verdicts of the judge version whose `cache_key` is `judge_key`."""

    def __init__(self, judge_key: str, directory: Path = CACHE_DIRECTORY) -> None:
        self._path = directory / f"verdicts-{judge_key}.jsonl"

    def load_verdicts(self) -> dict[str, Verdict]:
        """Return the verdicts by transcript hash. An unreadable file or line is a cache miss."""
        verdicts = {}
        with suppress(OSError), self._path.open("rb") as file:
            for line in file:
                with suppress(ValueError):
                    transcript_hash, verdict = _ENTRY_DECODER.decode(line)
                    verdicts[transcript_hash] = verdict
        return verdicts

    def append_verdict(self, transcript_hash: str, verdict: Verdict) -> None:
        """Add `verdict` to the cache. Raises `OSError` if the write fails."""
        directory = self._path.parent
        if not self._path.exists():
            # A verdict's reasoning may quote a customer, so the cache is private and git-ignored.
            directory.mkdir(mode=0o700, exist_ok=True)
            (directory / ".gitignore").write_text("*\n")
        with self._path.open("ab", buffering=0) as file:
            # The leading newline separates this entry from a truncated one before it.
            file.write(b"\n" + msgspec.json.encode((transcript_hash, verdict)))
