"""The signal types that a judge can report.

Everything that depends on a signal's type is a member of its class. To add a type, subclass
`_BaseSignal` and add the subclass to `Signal`.
"""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self, override

from pydantic import ConfigDict, Field, field_validator, model_validator

from monitor.domain.local_rules import LocalRuleSet
from monitor.domain.validation import NonEmptyText, StrictModel, build_validation_error

SignalValue = str | int | bool
ValueClass = Literal["good", "neutral", "bad"]

# Each value of each signal is a metric series and a tally key, so their number is limited.
MAX_CHOICES = 200
MAX_SCALE_POINTS = 101
#: The fields of a signal that only the embedded judge reads.
EMBEDDED_ONLY_FIELDS = ("local", "embedded")

_CHOICE_PATTERN = re.compile(r"\w[\w .,&/+'-]{0,63}")
_BOOLEANS_BY_TEXT = frozendict(
    dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)
)


def normalize_name(text: str) -> str:
    """Convert a name as a person types it to snake case: `Tool failure` to `tool_failure`."""
    return "_".join(text.lower().split())


def format_signal_value(value: SignalValue) -> str:
    """Format a value of any signal as in a judge file: `true`, `3` or `tool_failure`."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _strip_zero_fraction(text: str) -> str:
    """Convert "3.0", as a spreadsheet can export an integer, to "3"."""
    return text.rstrip("0").removesuffix(".") if "." in text else text


class _BaseSignal(StrictModel):
    """The interface of a signal type.

    It declares no fields, because the field order of each subclass is part of the judge version.
    """

    @property
    @abstractmethod
    def values(self) -> Sequence[SignalValue]:
        """Every valid value, in display order."""

    @property
    def value_descriptions(self) -> Mapping[Any, str]:
        """The descriptions that the judge file gives, by value."""
        return {}

    @property
    def score_range(self) -> tuple[float, float]:
        """The minimum and maximum of `compute_score`."""
        return 0.0, 1.0

    @property
    @abstractmethod
    def higher_is_better(self) -> bool:
        """Whether the maximum of `score_range` is the good end."""

    @property
    def is_ordinal(self) -> bool:
        """Whether the values are ordered numbers, whose mean is a score and not a proportion."""
        return False

    @abstractmethod
    def compute_score(self, value: SignalValue) -> float | None:
        """Return what `value` adds to the signal's mean, or None if it is excluded from it."""

    @abstractmethod
    def describe_values(self) -> str:
        """Describe the valid values, to complete an error message such as "tone must be ..."."""

    @abstractmethod
    def to_json_schema(self) -> dict[str, Any]:
        """Return the JSON Schema of a value. It is sent to the judge's model."""

    @abstractmethod
    def _match_value(self, text: str) -> SignalValue | None:
        """Return the value that `text` denotes, or None."""

    def dump_rubric(self) -> str:
        """Serialize the fields that a hosted model receives. `good` and `ignore` only score."""
        excluded_fields = {"good", "ignore", *EMBEDDED_ONLY_FIELDS}
        return self.model_dump_json(exclude_defaults=True, exclude=excluded_fields)

    def parse_value(self, text: str) -> SignalValue:
        """Parse a value from a form, spreadsheet or label file.

        Raises `ValueError` with a message such as "must be true or false". It omits `text`, which
        can be conversation content from a wrong column.
        """
        value = self._match_value(text.strip())
        if value is None:
            raise ValueError(f"must be {self.describe_values()}")
        return value

    def format_value(self, value: SignalValue) -> str:
        """Format `value` as text that `parse_value` accepts."""
        return format_signal_value(value)

    def classify_value(self, value: SignalValue) -> ValueClass | None:
        """Classify `value` by the half of `score_range` that its score is in.

        Only the exact midpoint of a scale is neutral, and each caller decides how to treat it.
        Returns None if `value` has no score, or is not one of `values`.
        """
        score = self.compute_score(value) if value in self.values else None
        if score is None:
            return None
        midpoint = sum(self.score_range) / 2
        if score == midpoint:
            return "neutral"
        return "good" if (score > midpoint) == self.higher_is_better else "bad"


class Choice(_BaseSignal):
    """One value from a fixed list. Reports show the proportion of each."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    type: Literal["choice"]
    question: NonEmptyText
    """What the judge is asked about the whole conversation."""
    choices: dict[str, str]
    """Each value and what it means, or a plain list of values."""
    good: tuple[str, ...] = ()
    """The good values. If set, their proportion is the signal's rate."""
    ignore: tuple[str, ...] = ()
    """Values that are excluded from that rate."""
    local: LocalRuleSet | None = None
    """Short questions for the embedded judge. No other model sees them."""
    embedded: bool = True
    """If false, the embedded judge gives this signal no value. Other models are not affected."""

    @field_validator(
        "choices", mode="before", json_schema_input_type=dict[str, str | None] | list[str]
    )
    @classmethod
    def _normalize_choices(cls, choices: object) -> object:
        """Convert either form of `choices` to a dict of descriptions by value."""
        if isinstance(choices, dict):
            return {value: "" if text is None else text for value, text in choices.items()}
        if not isinstance(choices, list):
            raise ValueError(
                f"expected a list or a mapping, got {type(choices).__name__}; "
                "write [a, b], or a `value: meaning` on each line"
            )
        # One value over the limit is enough for `_validate_choices` to reject the list.
        values = choices[: MAX_CHOICES + 1]
        for index, value in enumerate(values):
            if type(value) not in (str, int):
                message = "expected a string or an integer; quote it, or remove the list dashes"
                raise build_validation_error(index, message=message)
            if value in values[:index]:
                message = f"`{value}` is listed twice; remove one"
                raise build_validation_error(index, message=message)
        return dict.fromkeys(values, "")

    @model_validator(mode="after")
    def _validate_choices(self) -> Self:
        if not 2 <= len(self.choices) <= MAX_CHOICES:
            raise build_validation_error(
                "choices", message=f"invalid number of choices; list 2 to {MAX_CHOICES}"
            )
        for value in self.choices:
            if not _CHOICE_PATTERN.fullmatch(value):
                message = "invalid metric label; use up to 64 letters, digits, spaces and _.,&/+'-"
                raise build_validation_error("choices", value, message=message)
        for key, values in (("good", self.good), ("ignore", self.ignore)):
            for value in values:
                if value not in self.choices:
                    message = f"`{value}` is not among the choices; use {', '.join(self.choices)}"
                    raise build_validation_error(key, message=message)
        for value in self.ignore:
            if value in self.good:
                message = f"`{value}` is also good; list it in either `good` or `ignore`"
                raise build_validation_error("ignore", message=message)
        if self.ignore and not self.good:
            message = "`ignore` applies only to a signal with a rate; add `good`"
            raise build_validation_error("ignore", message=message)
        return self

    @property
    @override
    def values(self) -> Sequence[SignalValue]:
        return list(self.choices)

    @property
    @override
    def value_descriptions(self) -> Mapping[str, str]:
        return self.choices

    @property
    @override
    def higher_is_better(self) -> bool:
        return True

    @override
    def compute_score(self, value: SignalValue) -> float | None:
        if not self.good or value in self.ignore:
            return None
        return float(value in self.good)

    @override
    def describe_values(self) -> str:
        return f"one of {', '.join(self.choices)}"

    @override
    def to_json_schema(self) -> dict[str, Any]:
        return {"type": "string", "enum": list(self.values)}

    @override
    def _match_value(self, text: str) -> SignalValue | None:
        if text in self.choices:
            return text
        choices_by_normalized_name = {normalize_name(choice): choice for choice in self.choices}
        return choices_by_normalized_name.get(normalize_name(text)) or (
            choices_by_normalized_name.get(_strip_zero_fraction(text))
        )


class Scale(_BaseSignal):
    """A whole number in a range. Reports show the mean."""

    type: Literal["scale"]
    question: NonEmptyText
    """What the judge is asked about the whole conversation."""
    min: int = 1
    """The lowest point."""
    max: int = 5
    """The highest point."""
    anchors: dict[int, str] = Field(default={})
    """Descriptions of some of the points."""
    good: Literal["high", "low"] = "high"
    """The good end of the scale. A change towards the other end is a drop."""
    local: LocalRuleSet | None = None
    """Short questions for the embedded judge. No other model sees them."""
    embedded: bool = True
    """If false, the embedded judge gives this signal no value. Other models are not affected."""

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        range_text = f"{self.min} to {self.max}"
        if not 0 < self.max - self.min < MAX_SCALE_POINTS:
            raise build_validation_error(
                "max",
                message=f"{range_text} is not a valid scale; set `max` 1 to "
                f"{MAX_SCALE_POINTS - 1} above `min`",
            )
        for point in self.anchors:
            if point not in self.values:
                message = f"{point} is outside the scale; use {range_text}"
                raise build_validation_error("anchors", point, message=message)
        return self

    @property
    @override
    def values(self) -> Sequence[SignalValue]:
        return range(self.min, self.max + 1)

    @property
    @override
    def value_descriptions(self) -> Mapping[int, str]:
        return self.anchors

    @property
    @override
    def score_range(self) -> tuple[float, float]:
        return self.min, self.max

    @property
    @override
    def higher_is_better(self) -> bool:
        return self.good == "high"

    @property
    @override
    def is_ordinal(self) -> bool:
        return True

    @override
    def compute_score(self, value: SignalValue) -> float | None:
        return float(value)

    @override
    def describe_values(self) -> str:
        return f"a whole number from {self.min} to {self.max}"

    @override
    def to_json_schema(self) -> dict[str, Any]:
        # More servers enforce `enum` than `minimum` and `maximum`.
        return {"type": "integer", "enum": list(self.values)}

    @override
    def _match_value(self, text: str) -> SignalValue | None:
        integer_text = _strip_zero_fraction(text)
        return next((point for point in self.values if str(point) == integer_text), None)


class YesNo(_BaseSignal):
    """True or false. Reports show the proportion of true."""

    type: Literal["yes_no"]
    question: NonEmptyText
    """What the judge is asked about the whole conversation."""
    good: bool = True
    """The good answer. The score is the proportion of true in either case."""
    local: LocalRuleSet | None = None
    """Short questions for the embedded judge. No other model sees them."""
    embedded: bool = True
    """If false, the embedded judge gives this signal no value. Other models are not affected."""

    @property
    @override
    def values(self) -> Sequence[SignalValue]:
        return (True, False)

    @property
    @override
    def higher_is_better(self) -> bool:
        return self.good

    @override
    def compute_score(self, value: SignalValue) -> float | None:
        return float(value)

    @override
    def describe_values(self) -> str:
        return "true or false"

    @override
    def to_json_schema(self) -> dict[str, Any]:
        return {"type": "boolean"}

    @override
    def _match_value(self, text: str) -> SignalValue | None:
        return _BOOLEANS_BY_TEXT.get(_strip_zero_fraction(text).lower())


Signal = Annotated[Choice | Scale | YesNo, Field(discriminator="type")]
