"""The short yes/no questions that the embedded judge asks for one signal."""

from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from monitor.domain.validation import StrictModel

_Value = bool | int | str
_Question = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=300)]


class _ProbabilityBounds(StrictModel):
    above: float | None = Field(None, ge=0, le=1)
    """The probability of yes must be above this. With no bound at all, above 0.5."""
    below: float | None = Field(None, ge=0, le=1)
    """The probability of yes must be below this."""

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.above is not None and self.below is not None and self.above >= self.below:
            raise ValueError("the probability range is empty; make `above` less than `below`")
        return self


class AnswerCondition(_ProbabilityBounds):
    """A question, and how the model must answer it."""

    ask: _Question

    def is_satisfied_by(self, yes_probability: float) -> bool:
        """Return whether `yes_probability` is strictly within the bounds."""
        if self.below is None:
            return yes_probability > (0.5 if self.above is None else self.above)
        return yes_probability < self.below and (self.above is None or yes_probability > self.above)


class LocalRule(_ProbabilityBounds):
    """Assigns `value` if all of its conditions are true. Evaluation stops at the first false."""

    value: _Value
    given: dict[str, tuple[_Value, ...]] = Field(default={})
    """Values that earlier signals must have."""
    tool_failed: bool | None = None
    """Whether the last result of some tool must indicate a failure."""
    only_greeted: bool | None = None
    """Whether every user message must be a greeting, such as "hi, anyone there?"."""
    ask: _Question | None = None
    """A yes/no question. However many rules use it, it is asked once."""
    also: AnswerCondition | None = None
    """A second question."""

    @model_validator(mode="after")
    def _validate_conditions(self) -> Self:
        has_bounds = (self.above, self.below) != (None, None)
        has_other_condition = self.given or (self.tool_failed, self.only_greeted) != (None, None)
        if not self.ask and (has_bounds or not has_other_condition):
            raise ValueError("this rule has no question; add `ask`")
        return self

    @property
    def answer_conditions(self) -> list[AnswerCondition]:
        """The rule's questions, in the order in which they are asked."""
        conditions = []
        if self.ask:
            conditions.append(AnswerCondition(ask=self.ask, above=self.above, below=self.below))
        if self.also:
            conditions.append(self.also)
        return conditions


class FewShotExample(StrictModel):
    """A short chat with its expected answers, which the model reads before every conversation."""

    chat: str = Field(min_length=1, max_length=500)
    """Lines that start with `User:`, `Agent:` or `Tool:`."""
    answers: dict[_Question, bool] = Field(min_length=1, max_length=10)


class LocalRuleSet(StrictModel):
    """The first matching rule determines the signal's value."""

    rules: tuple[LocalRule, ...] = Field(min_length=1, max_length=50)
    otherwise: _Value
    """The value if no rule matches."""
    examples: tuple[FewShotExample, ...] = Field((), max_length=10)
