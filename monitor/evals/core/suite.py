"""The schema of suite files and case files.

The names and order of the fields of `EvalCase` and `Expectations` are hashed into case versions.
"""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    field_validator,
    model_validator,
)

from monitor.domain.durations import MINUTE, Duration
lazy from monitor.evals.core.schemas import validate_schema

MAX_TURNS = 100
MAX_REPEATS = 100
MAX_CONCURRENCY = 1000


def _wrap_in_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _coerce_text(value: object) -> object:
    """Convert an integer to a string, and reject characters that a database cannot store.

    Floats are not converted, because YAML has already parsed 3.10 as 3.1.
    """
    if isinstance(value, str) and re.search("[\0\ud800-\udfff]", value):
        raise ValueError("the text contains a NUL character or an unpaired surrogate; remove it")
    return str(value) if type(value) is int else value


def _validate_regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.PatternError as error:
        raise ValueError(f"invalid regular expression: {error}") from None
    return pattern


SuiteText = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1), BeforeValidator(_coerce_text)
]
RegexPattern = Annotated[SuiteText, AfterValidator(_validate_regex)]
#: A list. A single item may be written without brackets.
type OneOrMany[T] = Annotated[tuple[T, ...], BeforeValidator(_wrap_in_list)]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class ToolCallMatcher(_StrictModel):
    """A condition on a tool call. A string is shorthand for `name`."""

    name: SuiteText
    #: Required argument values. The call may have other arguments too.
    arguments: dict[str, Any] = {}
    #: A regular expression to search for in each named argument.
    matching: dict[str, RegexPattern] = {}

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: object) -> object:
        return {"name": value} if isinstance(value, str) else value


class DeterministicChecks(_StrictModel):
    """Checks that need no judge, on one turn or on a whole conversation."""

    contains: OneOrMany[SuiteText] = ()
    not_contains: OneOrMany[SuiteText] = ()
    matches: OneOrMany[RegexPattern] = ()
    output_schema: dict[str, Any] | None = Field(None, alias="schema")
    state: dict[str, Any] = {}
    tools: OneOrMany[ToolCallMatcher] = ()
    forbidden_tools: OneOrMany[ToolCallMatcher] = ()
    tool_order: OneOrMany[SuiteText] = ()

    @field_validator("output_schema")
    @classmethod
    def _validate_output_schema(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        if schema is not None:
            validate_schema(schema)
        return schema


class ScriptedTurn(DeterministicChecks):
    """A user message, and checks on the response to it. A string is shorthand for `input`."""

    input: SuiteText

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: object) -> object:
        return value if isinstance(value, dict | ScriptedTurn) else {"input": value}


class HistoryMessage(_StrictModel):
    """A message that precedes the first turn. The agent receives it as context."""

    role: Literal["user", "assistant"]
    content: SuiteText


class SimulatedUser(_StrictModel):
    """A user whose messages the judge's model generates, after any scripted turns."""

    goal: SuiteText
    persona: str = ""
    #: Includes the scripted turns.
    max_turns: int = Field(6, ge=1, le=MAX_TURNS)


class Expectations(DeterministicChecks):
    """Deterministic checks, plus the criteria and judges that a model grades."""

    criteria: OneOrMany[SuiteText] = ()
    judges: OneOrMany[SuiteText] = ()


class EvalCase(Expectations):
    """One test conversation and its expectations."""

    id: Annotated[SuiteText, StringConstraints(max_length=200)] | None = None
    history: tuple[HistoryMessage, ...] = ()
    input: SuiteText | None = None
    turns: Annotated[OneOrMany[ScriptedTurn], Field(max_length=MAX_TURNS)] = ()
    user: SimulatedUser | None = None
    reference: SuiteText | None = None
    #: Criteria for each alternative solution path. The agent must meet all criteria of one path.
    paths: dict[str, Annotated[OneOrMany[SuiteText], Field(min_length=1)]] = {}
    #: The production thread that the case was drafted from.
    source: SuiteText | None = None

    @field_validator("paths", mode="before")
    @classmethod
    def _assign_path_names(cls, paths: object) -> object:
        if isinstance(paths, list):
            return {f"path {number}": path for number, path in enumerate(paths, 1)}
        return paths

    @model_validator(mode="after")
    def _validate_user_input(self) -> Self:
        if self.input and self.turns:
            raise ValueError(
                "a case cannot have both `input` and `turns`; make the input the first turn"
            )
        if not (self.input or self.turns or self.user):
            raise ValueError("a case requires one of `input`, `turns` or `user`")
        return self

    @property
    def scripted_turns(self) -> tuple[ScriptedTurn, ...]:
        return (ScriptedTurn(input=self.input),) if self.input else self.turns


class TargetConfig(_StrictModel):
    """The agent under test. A string is shorthand for `url` or `python`."""

    python: SuiteText | None = None
    url: SuiteText | None = None
    headers: dict[str, SuiteText] = {}
    body: dict[str, Any] = {"messages": "$messages", "thread_id": "$thread_id"}

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: object) -> object:
        if isinstance(value, str):
            return {"url" if "://" in value else "python": value}
        return value

    @model_validator(mode="after")
    def _validate_address(self) -> Self:
        if self.python:
            has_other_keys = self.model_fields_set != {"python"}
            is_valid = bool(re.fullmatch(r".+:[\w.]+", self.python)) and not has_other_keys
        else:
            is_valid = bool(re.match(r"(?i)https?://[^\s/]", self.url or ""))
        if not is_valid:
            raise ValueError("expected module:name, file.py:name or an http(s) URL")
        return self


class CaseFile(_StrictModel):
    """A file of cases that a suite includes. A list is shorthand for `cases`."""

    cases: tuple[EvalCase, ...]

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: object) -> object:
        return {"cases": value} if isinstance(value, list) else value


class EvalSuite(Expectations):
    """A target and its cases. The suite's checks, criteria and judges apply to all cases."""

    name: Annotated[SuiteText, StringConstraints(max_length=200)] | None = None
    target: TargetConfig
    #: Background for the judge, such as the team's policy.
    context: str = ""
    #: The wall-clock limit for each turn.
    timeout: Duration = Field(2 * MINUTE, gt=0)
    repeats: int = Field(1, ge=1, le=MAX_REPEATS)
    concurrency: int = Field(32, ge=1, le=MAX_CONCURRENCY)
    #: Paths of case files, and datasets as `langsmith:NAME`.
    include: OneOrMany[SuiteText] = ()
    cases: tuple[EvalCase, ...] = ()

    @field_validator("cases", mode="before")
    @classmethod
    def _validate_inline_cases(cls, cases: object) -> object:
        if isinstance(cases, str):
            raise ValueError(
                "expected a list of cases, got a string; name a file or dataset under `include`"
            )
        return () if cases is None else cases
