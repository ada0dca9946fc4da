"""Tells a team whether its AI service agent really solves people's problems.

docs/reference/python.md describes these names. Each is imported on first use, because every
command and every pytest run imports this module.
"""

lazy from monitor.api.errors import InvalidArgumentError, InvalidConversationError
lazy from monitor.api.judging import (
    Verdict,
    judge_conversation,
    judge_conversation_async,
    judge_conversations,
    judge_conversations_async,
)
lazy from monitor.api.reports import build_report, compare_segments
lazy from monitor.api.sessions import Session, load_sessions
lazy from monitor.api.settings import load_settings
lazy from monitor.comparisons.comparison import EmptySideError
lazy from monitor.comparisons.responses import ComparisonResponse as Comparison
lazy from monitor.comparisons.selectors import InvalidComparisonError
lazy from monitor.config.settings import Settings
lazy from monitor.config.yaml_loader import InvalidFileError
lazy from monitor.domain.errors import MonitorError, NotFoundError, StoreError
lazy from monitor.domain.verdict import (
    InvalidResponseError,
    JudgeError,
    PermanentJudgeError,
    ProviderConfigurationError,
    ProviderError,
    ProviderRateLimitError,
)
lazy from monitor.judges.spending_cap import SpendingCapError
lazy from monitor.reports.responses import ReportListResponse as Report
lazy from monitor.stats.estimates import Estimate

__all__ = [
    "Comparison",
    "EmptySideError",
    "Estimate",
    "InvalidArgumentError",
    "InvalidComparisonError",
    "InvalidConversationError",
    "InvalidFileError",
    "InvalidResponseError",
    "JudgeError",
    "MonitorError",
    "NotFoundError",
    "PermanentJudgeError",
    "ProviderConfigurationError",
    "ProviderError",
    "ProviderRateLimitError",
    "Report",
    "Session",
    "Settings",
    "SpendingCapError",
    "StoreError",
    "Verdict",
    "build_report",
    "compare_segments",
    "judge_conversation",
    "judge_conversation_async",
    "judge_conversations",
    "judge_conversations_async",
    "load_sessions",
    "load_settings",
]
