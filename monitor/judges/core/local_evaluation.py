"""Derivation of signal values from the embedded model's answers to yes/no questions."""

from collections.abc import Callable, Iterator, Mapping
from typing import assert_never

from monitor.domain.local_rules import LocalRule
from monitor.domain.signals import Choice, Scale, Signal, SignalValue, YesNo
from monitor.judges.core.local_prompt import TranscriptFeatures

#: Takes a question, and returns the model's probability of yes.
type AskQuestion = Callable[[str], float]


def evaluate_signals(
    signals: Mapping[str, Signal], ask_question: AskQuestion, features: TranscriptFeatures
) -> tuple[dict[str, SignalValue], dict[str, float]]:
    """Return each signal's value, and the probability of yes for each question that was asked.

    A question is asked at most once, and only if its answer can affect a value. A signal with
    `embedded: false` gets no value, and a rule whose `given` names it never matches.
    """
    values: dict[str, SignalValue] = {}
    probabilities: dict[str, float] = {}

    def get_probability(question: str) -> float:
        if question not in probabilities:
            probabilities[question] = ask_question(question)
        return probabilities[question]

    def is_rule_satisfied(rule: LocalRule) -> bool:
        return (
            rule.tool_failed in (None, features.tool_failed)
            and rule.only_greeted in (None, features.only_greeted)
            and all(values.get(name) in expected for name, expected in rule.given.items())
            and all(
                condition.is_satisfied_by(get_probability(condition.ask))
                for condition in rule.answer_conditions
            )
        )

    for name, signal in signals.items():
        if not signal.embedded:
            continue
        if signal.local:
            matching_values = (rule.value for rule in signal.local.rules if is_rule_satisfied(rule))
            values[name] = next(matching_values, signal.local.otherwise)
        else:
            values[name] = _evaluate_without_rules(signal, get_probability)
    return values, probabilities


def find_local_rule_errors(signals: Mapping[str, Signal]) -> Iterator[tuple[str, str]]:
    """Yield `(signal name, message)` for each reference to an unknown signal or value."""
    earlier_signals: dict[str, Signal] = {}
    for name, signal in signals.items():
        for message in _find_reference_errors(signal, earlier_signals):
            yield name, message
        earlier_signals[name] = signal


def _find_reference_errors(signal: Signal, earlier_signals: Mapping[str, Signal]) -> Iterator[str]:
    if signal.local is None:
        return
    references = [(signal, rule.value) for rule in signal.local.rules]
    references.append((signal, signal.local.otherwise))
    for rule in signal.local.rules:
        for name, values in rule.given.items():
            if name in earlier_signals:
                references += [(earlier_signals[name], value) for value in values]
            else:
                yield f"`given` refers to `{name}`, which is not an earlier signal; define it first"
    for referenced_signal, value in references:
        allowed_values = referenced_signal.values
        # The types must match too, because True == 1.
        if not any(type(allowed) is type(value) and allowed == value for allowed in allowed_values):
            choices = ", ".join(map(str, allowed_values))
            yield f"`{value}` is not a value of its signal; use one of {choices}"


def _evaluate_without_rules(signal: Signal, ask_question: AskQuestion) -> SignalValue:
    """Ask about each value separately, because small models choose from a list by position."""

    def get_answer_probability(answer: str) -> float:
        return ask_question(f'{signal.question} Is the answer "{answer}"?')

    match signal:
        case Choice():
            probabilities = {
                value: get_answer_probability(_describe_choice(value, description))
                for value, description in signal.choices.items()
            }
            return max(probabilities, key=probabilities.__getitem__)
        case Scale():
            anchors = {signal.min: "very low", signal.max: "very high"} | signal.anchors
            weights = {
                point: _compute_smoothed_odds(get_answer_probability(description))
                for point, description in anchors.items()
            }
            weighted_sum = sum(point * weight for point, weight in weights.items())
            return round(weighted_sum / sum(weights.values()))
        case YesNo():
            return ask_question(signal.question) > 0.5
        case _:
            assert_never(signal)


def _describe_choice(value: str, description: str) -> str:
    return f"{value.replace('_', ' ')}: {description.strip()}".rstrip(": ")


def _compute_smoothed_odds(probability: float) -> float:
    return (probability + 0.001) / (1.001 - probability)
