"""Selection of the releases that a digest compares."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from monitor.digest.queries import ValueUsage
from monitor.domain.durations import HOUR

MAX_RELEASE_COMPARISONS = 3
#: A release with fewer sessions is omitted.
MIN_RELEASE_SESSION_COUNT = 10

#: In order of preference. Each also matches after a prefix, as in `service.version`.
_RELEASE_KEY_SUFFIXES = ("release", "version", "revision", "deployment", "build", "commit", "sha")
#: The versions of libraries, which tracing SDKs add.
_LIBRARY_KEY_PATTERN = re.compile(r"^(ls|lc|lang[a-z]*|telemetry|otel|process|os)[._]|sdk|runtime")


def select_release_key(segment_keys: Sequence[str], metadata_keys: Iterable[str]) -> str:
    """Return the key that names a release, preferring one of `segment_keys`, or else ""."""
    other_keys = sorted(key for key in metadata_keys if not _LIBRARY_KEY_PATTERN.search(key))
    for keys in (segment_keys, other_keys):
        for suffix in _RELEASE_KEY_SUFFIXES:
            for key in sorted(keys, key=len):
                words = re.sub(r"(?<=[a-z])(?=[A-Z])|[.:/ -]", "_", key).lower()
                if re.search(rf"(^|_){suffix}(_(id|name|tag))?$", words):
                    return key
    return ""


def select_release_pairs(usages: Iterable[ValueUsage]) -> list[tuple[str, str]]:
    """Return (predecessor, release) for the newest releases that have recent sessions."""
    releases = [usage for usage in usages if usage.session_count >= MIN_RELEASE_SESSION_COUNT]
    # Releases that both precede the range have no known order, so their names decide.
    initial_time = min((usage.first_seen_at for usage in releases), default=0) + HOUR
    releases.sort(
        key=lambda usage: (max(usage.first_seen_at, initial_time), _build_sort_key(usage.value))
    )
    pairs = [
        (predecessor.value, release.value)
        for predecessor, release in pairwise(releases)
        if release.recent_session_count
    ]
    return pairs[::-1][:MAX_RELEASE_COMPARISONS]


def _build_sort_key(name: str) -> str:
    """Pad numbers, so that v9 precedes v10."""
    return re.sub(r"\d+", lambda match: match[0].zfill(20), name)
