"""Predicates on a session that settings contain, such as `tag:vip` or `rating:thumbs<=0`."""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Annotated

from msgspec import Struct
from pydantic import AfterValidator

from monitor.domain.conversation import Turn

_COMPARISON_OPERATORS = frozendict(
    {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt, "=": operator.eq}
)
_RATING_COMPARISON = re.compile(r"(.+?)\s*(<=|>=|<|>|=)\s*(-?\d+(?:\.\d+)?)")
_FALSY_METADATA_VALUES = frozenset({"", "false", "no", "0", "none", "null"})


class ConditionContext(Struct, frozen=True):
    """The data of a session that conditions are evaluated on."""

    turns: Sequence[Turn]
    tools: set[str]
    ratings: dict[str, float]


type _Predicate = Callable[[ConditionContext], bool]


def matches_glob(name: str, pattern: str) -> bool:
    """Return whether `name` matches the shell-style `pattern`, ignoring case."""
    return fnmatchcase(name.casefold(), pattern.casefold())


def matches_any_condition(conditions: Iterable[str], context: ConditionContext) -> bool:
    """Return whether at least one of `conditions` is true for `context`."""
    return any(_compile_condition(condition)(context) for condition in conditions)


@cache
def _compile_condition(condition: str) -> _Predicate:
    kind, _, argument = (part.strip() for part in condition.partition(":"))
    match kind.lower():
        case "error" if not argument:
            return lambda context: any(turn.failed for turn in context.turns)
        case "tool" if argument:
            return lambda context: any(matches_glob(tool, argument) for tool in context.tools)
        case "tag" if argument:
            return lambda context: any(
                matches_glob(tag, argument) for turn in context.turns for tag in turn.tags
            )
        case "metadata" if argument:
            return _compile_metadata_condition(argument)
        case "rating" if comparison := _RATING_COMPARISON.fullmatch(argument):
            key, symbol, number = comparison.groups()
            compare, bound = _COMPARISON_OPERATORS[symbol], float(number)
            return lambda context: key in context.ratings and compare(context.ratings[key], bound)
    raise ValueError(
        f"{condition!r} is not a condition; expected error, tool:NAME, tag:NAME, metadata:KEY, "
        "metadata:KEY=VALUE or rating:KEY<=NUMBER"
    )


def _compile_metadata_condition(argument: str) -> _Predicate:
    """Compile `KEY=PATTERN`, or a bare `KEY`, which requires a truthy value."""
    key, separator, pattern = (part.strip() for part in argument.partition("="))

    def matches_value(value: str) -> bool:
        if separator:
            return matches_glob(value, pattern)
        return value.casefold() not in _FALSY_METADATA_VALUES

    return lambda context: any(
        matches_value(turn.metadata[key]) for turn in context.turns if key in turn.metadata
    )


def _validate_condition(condition: str) -> str:
    _compile_condition(condition)
    return condition


Condition = Annotated[str, AfterValidator(_validate_condition)]
