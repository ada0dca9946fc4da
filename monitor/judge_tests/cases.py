"""Test cases: the transcript that the judge is sent, and the values that count as correct."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from pathlib import Path

from msgspec import Struct

from monitor.calibration.core.labels import InvalidLabelError, parse_answers
from monitor.domain.conversation import Message
from monitor.domain.signals import Choice, Signal, SignalValue, YesNo
from monitor.domain.verdict import Verdict
from monitor.formatting import suggest_name
from monitor.judges.core.prompt import format_transcript
from monitor.sources.files import InvalidRecord, read_conversations
from monitor.transcripts.assembly import assemble_transcript
from monitor.transcripts.redaction import Redactor, redact_thread
from monitor.transcripts.turns import parse_turn

#: The key is constant so that a transcript's placeholders, and thus its hash, are reproducible.
_REDACTOR = Redactor(b"judge tests")
_MAX_UNKNOWN_LABELS = 20
_MAX_LABEL_NAME_LENGTH = 64
_LABEL_SIMILARITY_CUTOFF = 0.8

#: The values that count as correct, by measure name.
type ExpectedValues = dict[str, tuple[SignalValue, ...]]


class Measure(Struct, frozen=True):
    """What a label refers to: a signal's value, or only whether that value is a good one."""

    signal_name: str
    #: Defines the values that the label can have.
    label_signal: Signal
    #: If not empty, the measure is whether the signal's value is one of these.
    positive_values: tuple[str, ...] = ()

    def extract_value(self, verdict: Verdict) -> SignalValue:
        value = verdict.signals[self.signal_name]
        return value in self.positive_values if self.positive_values else value


def build_measures(signals: Mapping[str, Signal]) -> dict[str, Measure]:
    """Return the measures of `signals` by label name. A choice with `good` values has two."""
    measures = {}
    for name, signal in signals.items():
        measures[name] = Measure(name, signal)
        binary_name = "resolved" if name == "resolution" else f"{name}_good"
        if isinstance(signal, Choice) and signal.good and binary_name not in signals:
            binary_signal = YesNo(type="yes_no", question="Good?")
            measures[binary_name] = Measure(name, binary_signal, signal.good)
    return measures


class JudgeTestCase(Struct, frozen=True):
    id: str
    location: str
    #: Redacted. No other field is sent to the judge.
    messages: Sequence[Message]
    transcript_hash: str
    labels: ExpectedValues


class UnknownLabel(Struct, frozen=True):
    """A label whose name is not that of a measure."""

    name: str
    #: The location of its first use.
    location: str
    #: The measure name that it may be a misspelling of.
    closest_match: str | None

    def __str__(self) -> str:
        message = f"{self.location}: the label `{self.name}` is not a signal of this judge"
        if self.closest_match:
            return f"{message}; did you mean `{self.closest_match}`?"
        return f"{message}, so it is not tested"


@dataclass
class JudgeTestCaseSet:
    """The test cases for `measures`, and the problems found while loading them."""

    measures: dict[str, Measure]
    #: The labels that are valid, but that this judge cannot be tested on.
    ignored_labels: set[str] = field(default_factory=set)
    #: Invalid conversations and labels, as `file:line: cause; fix`.
    errors: list[str] = field(default_factory=list)
    unknown_labels: dict[str, UnknownLabel] = field(default_factory=dict)
    #: The number of conversations with no usable label. They are not judged.
    unlabelled_count: int = 0
    _cases_by_id_and_hash: dict[tuple[str, str], JudgeTestCase] = field(default_factory=dict)

    def __iter__(self) -> Iterator[JudgeTestCase]:
        return iter(self._cases_by_id_and_hash.values())

    def __len__(self) -> int:
        return len(self._cases_by_id_and_hash)

    @property
    def labelled_signals(self) -> set[str]:
        return {self.measures[name].signal_name for case in self for name in case.labels}

    def load_file(self, path: Path) -> None:
        """Add the conversations in `path`. Raises `MonitorError` if the file is unreadable."""
        for record in read_conversations(path, now=0.0):
            if isinstance(record, InvalidRecord):
                self.errors.append(f"{record.location}: {record.error_message}")
                continue
            turns = [parse_turn(trace, _REDACTOR) for trace in record.traces]
            messages = assemble_transcript(redact_thread(turns, _REDACTOR))
            self.add_conversation(record.id, record.location, messages, record.labels)

    def add_conversation(
        self,
        conversation_id: str,
        location: str,
        messages: Sequence[Message],
        labels: Mapping[str, object],
    ) -> None:
        """Add a test case. A duplicate conversation only adds its labels to the first one."""
        expected_values = self._parse_labels(labels, location)
        if not expected_values:
            self.unlabelled_count += 1
            return
        case_id = " ".join(conversation_id.split())
        transcript_hash = blake2b(format_transcript(messages).encode(), digest_size=16).hexdigest()
        case = self._cases_by_id_and_hash.setdefault(
            (case_id, transcript_hash),
            JudgeTestCase(case_id, location, messages, transcript_hash, labels={}),
        )
        for name, values in expected_values.items():
            first_values = case.labels.setdefault(name, values)
            if set(first_values) != set(values):
                cause = f"this conversation has a different `{name}` label at {case.location}"
                self.errors.append(f"{location}: {cause}; keep one")

    def _parse_labels(self, labels: Mapping[str, object], location: str) -> ExpectedValues:
        expected_values = {}
        for raw_name, raw_label in labels.items():
            name = "_".join(raw_name.lower().split())[:_MAX_LABEL_NAME_LENGTH]
            if name in self.ignored_labels:
                continue
            if name not in self.measures:
                self._record_unknown_label(name, location)
                continue
            signals = {name: self.measures[name].label_signal}
            raw_values = raw_label if isinstance(raw_label, list) else [raw_label]
            values: list[SignalValue] = []
            try:
                for raw_value in raw_values:
                    values += parse_answers({name: raw_value}, signals).values()
            except InvalidLabelError as error:
                self.errors.append(f"{location}: the label {error}")
                continue
            if values:
                expected_values[name] = tuple(values)
        return expected_values

    def _record_unknown_label(self, name: str, location: str) -> None:
        if name in self.unknown_labels or len(self.unknown_labels) >= _MAX_UNKNOWN_LABELS:
            return
        closest_match = suggest_name(name, self.measures, cutoff=_LABEL_SIMILARITY_CUTOFF)
        self.unknown_labels[name] = UnknownLabel(name, location, closest_match)
