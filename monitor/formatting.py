"""Formatting of numbers and text, shared by every interface."""

import re
from collections.abc import Iterable
lazy from difflib import get_close_matches

lazy from monitor.domain.project import Project

# C0 and C1 controls except tab and line feed, and the bidirectional overrides and isolates.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MARKDOWN_SYNTAX_CHARACTER = re.compile(r"[\\`*_\[\]<>|~&$]")
#: The start of a mention, an issue reference or a URL, which GitHub would turn into a link.
_AUTOLINK_PREFIX = re.compile(r"@|#(?=\d)|:(?=//)|www(?=\.)")
_ZERO_WIDTH_SPACE = "\u200b"


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or regular plural of `noun`, as in `1,200 sessions`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_percent(proportion: float | None, digits: int = 0, *, missing: str = "-") -> str:
    """Format `proportion` as a percentage with `digits` decimals, or return `missing` for None."""
    return missing if proportion is None else f"{proportion:.{digits}%}"


def format_usd(amount: float, digits: int | None = None) -> str:
    """Format `amount` in dollars with `digits` decimals: by default 2, or 4 below one cent.

    A positive amount is at least one unit of the last decimal, so a cost never appears as zero.
    """
    if digits is None:
        digits = 4 if 0 < amount < 0.01 else 2
    if amount > 0:
        amount = max(amount, 10**-digits)
    return f"${amount:,.{digits}f}"


def format_metric_value(value: float, metric: str, project: Project) -> str:
    """Format `value` as a mean if `metric` is a scale of `project`, and else as a percentage."""
    signal = project.signals.get(metric)
    if signal is not None and signal.is_ordinal:
        return f"{value:.2f}"
    return format_percent(value, 1)


def sanitize_text(text: str) -> str:
    """Replace the characters in untrusted `text` that can move the cursor or reorder output."""
    return _CONTROL_CHARACTERS.sub("\ufffd", text.replace("\r\n", "\n"))


def find_similar_names(
    name: str, candidates: Iterable[str], *, limit: int = 3, cutoff: float = 0.6
) -> list[str]:
    """Return up to `limit` of `candidates` that resemble `name`, best first, ignoring case.

    `cutoff` is the minimum similarity, from 0 to 1.
    """
    candidates_by_folded_name = {candidate.casefold(): candidate for candidate in candidates}
    matches = get_close_matches(name.casefold(), candidates_by_folded_name, limit, cutoff)
    return [candidates_by_folded_name[match] for match in matches]


def suggest_name(name: str, candidates: Iterable[str], *, cutoff: float = 0.6) -> str | None:
    """Return the candidate that `name` is most likely a misspelling of, or None."""
    matches = find_similar_names(name, candidates, limit=1, cutoff=cutoff)
    return matches[0] if matches else None


def break_autolinks(text: str) -> str:
    """Insert a zero-width space wherever a mention, an issue reference or a URL starts."""
    return _AUTOLINK_PREFIX.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text)


def escape_markdown(text: str) -> str:
    """Convert `text` to one line that Markdown shows literally."""
    line = sanitize_text(" ".join(text.split()))
    return break_autolinks(_MARKDOWN_SYNTAX_CHARACTER.sub(r"\\\g<0>", line))
