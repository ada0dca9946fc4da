"""Judge test results. Their serialized form is the output of `monitor judges test --json`."""

from msgspec import Struct, field

from monitor.domain.signals import SignalValue
from monitor.domain.verdict import Usage


class Accuracy(Struct, frozen=True):
    """The accuracy of one measure, with its 95% confidence interval."""

    #: A conversation on which the judge failed counts as labelled and incorrect.
    labelled_count: int = field(name="labelled")
    correct_count: int = field(name="right")
    value: float | None
    lower_bound: float | None = field(name="low")
    upper_bound: float | None = field(name="high")
    threshold: float | None
    passed: bool
    kappa: float | None
    values: list[SignalValue]
    #: A row for each of `values` as the label, and a column for each as the prediction.
    confusion_matrix: list[list[int]] = field(name="matrix")


class LabelMismatch(Struct, frozen=True):
    id: str
    location: str = field(name="where")
    #: `labels` and `predictions` contain only the measures on which they differ.
    labels: dict[str, tuple[SignalValue, ...]]
    predictions: dict[str, SignalValue] = field(name="judged")
    reasoning: str
    evidence: tuple[int, ...]


class JudgeTestFailure(Struct, frozen=True):
    id: str
    kind: str
    error: str


class PredictionChange(Struct, frozen=True):
    id: str
    before: SignalValue
    after: SignalValue


class MeasureComparison(Struct, frozen=True):
    """The comparison of one measure, on the conversations that both versions judged."""

    pair_count: int = field(name="pairs")
    correct_before_count: int = field(name="right_before")
    correct_after_count: int = field(name="right_after")
    fixed: list[PredictionChange]
    broken: list[PredictionChange]
    p_value: float


class BaselineComparison(Struct, frozen=True):
    version: str
    model: str
    usage: Usage
    failures: list[JudgeTestFailure]
    signals: dict[str, MeasureComparison]
    #: The numbers of conversations with more and with fewer correct predictions than before.
    #: They feed a single sign test, so its false positive rate does not grow with more signals.
    improved_count: int = field(name="better")
    regressed_count: int = field(name="worse")
    p_value: float
    is_significant: bool = field(name="more_than_chance")


class JudgeTestResult(Struct, frozen=True):
    """The result of one suite."""

    name: str
    project: str | None
    version: str
    model: str
    passed: bool
    conversation_count: int = field(name="conversations")
    unlabelled_count: int = field(name="unlabelled")
    #: The cost of its verdicts, including the original cost of cached ones.
    usage: Usage
    signals: dict[str, Accuracy]
    untested_thresholds: list[str]
    disagreements: list[LabelMismatch]
    failures: list[JudgeTestFailure]
    input_errors: list[str] = field(name="faults")
    unknown_labels: list[str]
    baseline_comparison: BaselineComparison | None = field(name="against")


class JudgeTestReport(Struct, frozen=True):
    """The results of all suites, and the cost of the run."""

    passed: bool
    judged_count: int = field(name="asked")
    cached_count: int = field(name="cached")
    total_usage: Usage = field(name="spent")
    results: list[JudgeTestResult] = field(name="judges")
