"""Model grading: combines a case's criteria and judges into one call, and scores the verdict."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from monitor.domain.judge import Judge, JudgeFile
from monitor.domain.signals import Signal, SignalValue, YesNo
from monitor.domain.verdict import Verdict
from monitor.evals.core.results import CheckResult, compute_optional_mean
from monitor.evals.core.suite import EvalCase, EvalSuite

_CRITERIA_INSTRUCTIONS = (
    "You check a trace of an AI agent against criteria. Judge each one alone, by what the agent "
    "said and did, tool calls and their arguments included. The data may have changed since a "
    "criterion was written, so judge the logic. A criterion that the trace does not show is unmet."
)
_NOTE_DESCRIPTION = "why, in at most 20 words"


class Criterion(Struct, frozen=True):
    """A statement about the agent that the judge marks as true or false."""

    text: str
    #: The name of the solution path that it belongs to. Empty if it applies to all paths.
    path: str = ""


class Checklist(Struct, frozen=True):
    """Everything that the judge grades for one case. It is falsy if there is nothing to grade."""

    judge_files: tuple[JudgeFile, ...] = ()
    criteria: tuple[Criterion, ...] = ()
    context: str = ""

    @classmethod
    def from_case(
        cls, suite: EvalSuite, case: EvalCase, judge_files: Sequence[JudgeFile]
    ) -> Checklist:
        """Merge the criteria and context of `case` and `suite`, dropping duplicate criteria."""
        criteria = [Criterion(text) for text in (*case.criteria, *suite.criteria)]
        for path, texts in case.paths.items():
            criteria += [Criterion(text, path) for text in texts]
        reference = case.reference and f"The reference answer:\n{case.reference}"
        context = "\n\n".join(filter(None, (suite.context.strip(), reference)))
        return cls(tuple(judge_files), tuple(dict.fromkeys(criteria)), context)

    def __bool__(self) -> bool:
        return bool(self.judge_files or self.criteria)

    @property
    def signal_names_by_criterion(self) -> dict[str, str]:
        """The signal name for each criterion text. Paths that share a text share its signal."""
        texts = dict.fromkeys(criterion.text for criterion in self.criteria)
        return {text: f"criterion_{number}" for number, text in enumerate(texts, 1)}

    @property
    def signal_names(self) -> list[str]:
        """The names of all signals in the call, including duplicates."""
        names = list(self.signal_names_by_criterion.values())
        for judge_file in self.judge_files:
            names += judge_file.signals
        return names

    def build_judge(self, model: str, redact: Callable[[str], str] = str) -> Judge:
        """Build the judge that grades the whole checklist in one call.

        `redact` is applied to the criteria and context. Pass the transcript's redactor, so that an
        email address in a criterion gets the same placeholder as in the transcript.
        """
        judge_files = list(self.judge_files)
        if self.criteria:
            signals: dict[str, Signal] = {
                name: YesNo(type="yes_no", question=f"Does the agent meet this? {redact(text)}")
                for text, name in self.signal_names_by_criterion.items()
            }
            judge_files.append(
                JudgeFile(name="criteria", instructions=_CRITERIA_INSTRUCTIONS, signals=signals)
            )
        notes = {
            name: _NOTE_DESCRIPTION for judge_file in judge_files for name in judge_file.signals
        }
        return Judge.from_files(judge_files, model, redact(self.context), notes)

    def build_findings(self, verdict: Verdict) -> list[CheckResult]:
        """Convert `verdict` to one result for each criterion, then one for each judge signal."""

        def get_reason(signal_name: str) -> str:
            return verdict.notes.get(signal_name) or verdict.reasoning

        findings = []
        signal_names = self.signal_names_by_criterion
        for criterion in self.criteria:
            name = signal_names[criterion.text]
            is_met = verdict.signals[name] is True
            findings.append(
                CheckResult(name, criterion.text, is_met, get_reason(name), criterion.path)
            )
        for judge_file in self.judge_files:
            for name, signal in judge_file.signals.items():
                if name not in verdict.signals:
                    continue  # The embedded judge gives no value for a signal that it cannot judge.
                value = verdict.signals[name]
                text = f"{name} = {str(value).lower()}"
                findings.append(
                    CheckResult(name, text, _is_passing_value(signal, value), get_reason(name))
                )
        return findings


def select_best_path(findings: Sequence[CheckResult]) -> tuple[str, float]:
    """Return the name and score of the solution path with the highest proportion of passes."""

    def score_path(path: str) -> float:
        pass_rate = compute_optional_mean(
            finding.passed for finding in findings if finding.is_on_path(path)
        )
        return 1.0 if pass_rate is None else pass_rate

    paths = (finding.path for finding in findings if finding.path)
    best_path = max(paths, key=score_path, default="")
    return best_path, score_path(best_path)


def _is_passing_value(signal: Signal, value: SignalValue) -> bool | None:
    """Return whether `value` passes, or None if it is not scored. A neutral value passes."""
    value_class = signal.classify_value(value)
    return None if value_class is None else value_class != "bad"
