"""The settings that can differ between projects."""

import json
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from monitor.domain.conditions import Condition, matches_glob
from monitor.domain.destinations import DestinationUrl, WebhookSecret
from monitor.domain.durations import DAY, HOUR, MINUTE, Duration

MAX_SEGMENT_KEYS = 8
MAX_REDACTION_PATTERNS = 50
_IDENTIFYING_KEY = re.compile(r"(thread|session|conversation|user|customer|run|trace)_?id|e?mail")


def _parse_comma_separated(value: object) -> object:
    """Convert a comma-separated string or a sequence to a list of unique strings."""
    if isinstance(value, str):
        value = [part.strip() for part in value.split(",") if part.strip()]
    return list(dict.fromkeys(map(str, value))) if isinstance(value, list | tuple) else value


def validate_metadata_key(key: str) -> str:
    """Return `key` if it is a valid metadata key. Raises `ValueError` otherwise."""
    if not re.fullmatch(r"[\w.:/ -]{1,64}", key):
        raise ValueError(f"{key!r} is not a metadata key; use letters, digits and . : / _ -")
    return key


def _validate_segment_key(key: str) -> str:
    if _IDENTIFYING_KEY.fullmatch(key.lower()):
        raise ValueError(
            f"{key!r} identifies a person or a conversation, and segments become metric labels; "
            "choose a key with few values, such as release"
        )
    return validate_metadata_key(key)


def _validate_retention(seconds: float) -> float:
    if seconds < DAY:
        raise ValueError(
            "must be at least 1d (`m` means minutes); use a value like 90d, or unset it"
        )
    return seconds


def _parse_pattern_list(value: object) -> object:
    """Convert a string to a list: as JSON if it is a JSON list of strings, or else by line."""
    if not isinstance(value, str):
        return value
    return json.loads(value) if re.match(r'\s*\[\s*"', value) else value.strip().splitlines()


def _validate_redaction_pattern(pattern: str) -> str:
    try:
        matches_empty_text = re.search(pattern, "") is not None
    except re.PatternError as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    if matches_empty_text:
        raise ValueError(f"{pattern!r} matches empty text; make it match at least one character")
    return pattern


RedactionCategory = Literal[
    "secret",
    "card",
    "bank_account",
    "national_id",
    "passport",
    "birth_date",
    "phone",
    "email",
    "address",
    "name",
]
RedactionPatterns = Annotated[
    tuple[Annotated[str, AfterValidator(_validate_redaction_pattern)], ...],
    BeforeValidator(_parse_pattern_list),
]
LowerCase = BeforeValidator(lambda value: str(value).lower())
type CommaSeparated[T] = Annotated[tuple[T, ...], BeforeValidator(_parse_comma_separated)]


class ProjectConfig(BaseModel):
    """The per-project settings. docs/reference/settings.md describes each one."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True
    )

    source: Annotated[Literal["langsmith", "otlp"], LowerCase] = "langsmith"
    thread_key: str = ""
    unthreaded: Literal["count", "one_turn"] = "count"
    ignore_runs: CommaSeparated[str] = ()
    input_path: str = ""
    output_path: str = ""

    inactivity: Duration = Field(15.0 * MINUTE, gt=0)
    reopen_window: Duration = float(DAY)
    max_session_age: Duration = Field(72.0 * HOUR, gt=0)
    max_turn: Duration = float(HOUR)

    handoff_tools: CommaSeparated[str] = ()
    handoff_when: CommaSeparated[Condition] = ()
    #: Tools that are no hand-off, even if their names match a built-in pattern.
    non_handoff_tools: CommaSeparated[str] = ()
    handoff_cost_usd: float | None = Field(None, ge=0)

    sample_rate: float = Field(1.0, ge=0, le=1)
    only: CommaSeparated[Condition] = ()
    exclude: CommaSeparated[Condition] = ()
    always_judge: CommaSeparated[Condition] = ()
    judge_context: str = Field("", max_length=100_000)

    segments: CommaSeparated[Annotated[str, AfterValidator(_validate_segment_key)]] = Field(
        (), max_length=MAX_SEGMENT_KEYS
    )
    floors: dict[str, float] = {}
    #: Metadata keys that contain an end-user rating, in addition to the source's feedback.
    rating_keys: CommaSeparated[str] = ()
    write_feedback: bool = False
    redact_patterns: RedactionPatterns = Field((), max_length=MAX_REDACTION_PATTERNS)
    redact_exempt: CommaSeparated[Annotated[RedactionCategory, LowerCase]] = ()
    retention: Annotated[Duration, AfterValidator(_validate_retention)] | None = None

    slack_webhook_url: DestinationUrl = None
    webhook_url: DestinationUrl = None
    webhook_secret: WebhookSecret = None

    @property
    def max_gap_seconds(self) -> float:
        """The longest gap within a session. The reopen window starts when the session closes."""
        return self.inactivity + self.reopen_window

    @property
    def is_judging_enabled(self) -> bool:
        return self.sample_rate > 0

    def should_ignore_run(self, run_name: str) -> bool:
        """Return whether `run_name` matches a pattern in `ignore_runs`."""
        return any(matches_glob(run_name, pattern) for pattern in self.ignore_runs)


MISSING_THREAD_ID_HINT = (
    "Set thread_id in the root run's metadata, name another key with MONITOR_THREAD_KEY, or set "
    "MONITOR_UNTHREADED=one_turn to make each run a conversation."
)
