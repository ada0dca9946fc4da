"""Detection of hand-offs from the agent to a human."""

import re
from functools import lru_cache
from typing import Literal
from zlib import crc32

from monitor.domain.conditions import ConditionContext, matches_any_condition, matches_glob
from monitor.domain.project_config import ProjectConfig

#: "no" means that no rule matched, so the judge can still detect a hand-off. "exempt" is a "no"
#: that the judge cannot override, because the session called a tool in `non_handoff_tools`.
HandoffStatus = Literal["yes", "no", "exempt", "unknown"]

_IDENTIFIER_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_TRANSFER_VERB = (
    r"(transfer|hand ?(off|over)|escalate|escalation|route|forward|connect|talk|speak|request)"
)
# "Agent", "support" and "specialist" alone are excluded: in a multi-agent system those are bots.
_HUMAN_NOUN = (
    r"(humans?(?! resources?)|live (agent|chat|support|person)|real person|representative)"
)
_HANDOFF_PHRASE = re.compile(
    rf"\b{_TRANSFER_VERB}( \w+)?( (to|with))?( an?)? {_HUMAN_NOUN}\b"
    rf"|\b{_HUMAN_NOUN} {_TRANSFER_VERB}\b"
    r"|^escalate( (ticket|case|issue|conversation|chat))?$"
)
# Marks a tool that only queries or cancels a hand-off, or requests an approval.
_NON_HANDOFF_WORD = re.compile(
    r"\b(check|get|is|can|should|list|cancel|status|availability|approval|input)\b"
)
_MAX_TOOL_NAME_LENGTH = 200


@lru_cache(maxsize=4096)
def is_handoff_tool_name(tool: str) -> bool:
    """Return whether the name `tool` matches the built-in hand-off patterns."""
    words = " ".join(_IDENTIFIER_WORD.findall(tool[:_MAX_TOOL_NAME_LENGTH])).lower()
    return bool(_HANDOFF_PHRASE.search(words)) and not _NON_HANDOFF_WORD.search(words)


def is_named_handoff_tool(tool: str, config: ProjectConfig) -> bool:
    """Return whether `tool` matches a pattern in `handoff_tools`."""
    return any(matches_glob(tool, pattern) for pattern in config.handoff_tools)


def is_exempt_tool(tool: str, config: ProjectConfig) -> bool:
    """Return whether `tool` matches a pattern in `non_handoff_tools`."""
    return any(matches_glob(tool, pattern) for pattern in config.non_handoff_tools)


def has_handoff_rules(config: ProjectConfig) -> bool:
    return bool(config.handoff_tools or config.handoff_when)


def compute_handoff_config_hash(config: ProjectConfig) -> str:
    """Hash every setting that `detect_handoff` reads."""
    settings = sorted(config.handoff_tools + config.handoff_when)
    settings += sorted(f"not {pattern}" for pattern in config.non_handoff_tools)
    return f"{crc32(str(settings).encode()):x}"


def compute_handoff_rules_hash(config: ProjectConfig) -> str:
    """Hash the project's hand-off rules. Returns an empty string if it has none."""
    return compute_handoff_config_hash(config) if has_handoff_rules(config) else ""


def detect_handoff(
    context: ConditionContext, config: ProjectConfig, has_unread_tools: bool = False
) -> HandoffStatus:
    """Determine whether a session was handed off.

    The project's rules and the built-in patterns give "yes". `non_handoff_tools` overrides both
    `handoff_tools` and the patterns. Any other session is "unknown" if the project has no rules,
    or if `has_unread_tools` is true, which means that `context.tools` may be incomplete.
    """
    has_exempt_tool = False
    for tool in context.tools:
        if is_exempt_tool(tool, config):
            has_exempt_tool = True
        elif is_handoff_tool_name(tool) or is_named_handoff_tool(tool, config):
            return "yes"
    if matches_any_condition(config.handoff_when, context):
        return "yes"
    if has_unread_tools or not has_handoff_rules(config):
        return "unknown"
    return "exempt" if has_exempt_tool else "no"
