"""The sessions on one side of a comparison: a segment, a period, or a segment within a period."""

import math
from copy import replace

from msgspec import Struct

from monitor.domain.errors import MonitorError
from monitor.domain.periods import parse_time
from monitor.domain.project_config import validate_metadata_key
from monitor.domain.tally import UNSET_SEGMENT_VALUE

_SYNTAX_HINT = (
    "Use KEY=VALUE, as in release=v2, or START..END, as in 2026-03-02..2026-03-09 or 14d..7d."
)
_MAX_QUOTED_LENGTH = 100


class InvalidComparisonError(MonitorError, ValueError):
    """A selector or an adjustment key is invalid."""


class Selector(Struct, frozen=True):
    """The sessions that ended in [since, until) and, unless `key` is empty, have `value`."""

    #: How the side is named in output.
    text: str
    key: str = ""
    value: str = ""
    since: float = -math.inf
    until: float = math.inf

    def limit_period(self, since: float, until: float) -> Selector:
        """Return this selector, limited to the sessions that ended in [since, until)."""
        return replace(self, since=max(self.since, since), until=min(self.until, until))

    def can_overlap(self, other: Selector) -> bool:
        """Return whether a session can match both selectors."""
        if max(self.since, other.since) >= min(self.until, other.until):
            return False
        return self.key != other.key or self.value == other.value


def parse_selector(text: str, now: float) -> Selector:
    """Parse `KEY=VALUE` or `START..END`. Raises InvalidComparisonError.

    START and END are each a duration before `now`, a date or a time. Either can be omitted.
    """
    key, equals_sign, value = text.partition("=")
    start, separator, end = text.partition("..")
    try:
        if equals_sign:
            key = key.strip()
            validate_metadata_key(key.removeprefix("@"))
            # A query cannot encode the surrogates of an argument that is not UTF-8.
            value = value.strip().encode(errors="replace").decode()
            return Selector(text, key, value or UNSET_SEGMENT_VALUE)
        if not separator:
            raise ValueError("it has neither = nor ..")
        since = parse_time(start, now) if start.strip() else -math.inf
        until = parse_time(end, now) if end.strip() else math.inf
        if since >= until:
            raise ValueError("START must be before END, which is exclusive")
    except ValueError as error:
        raise InvalidComparisonError(
            f"Cannot compare {text[:_MAX_QUOTED_LENGTH]!r}: {error}. {_SYNTAX_HINT}"
        ) from None
    return Selector(text, since=since, until=until)
