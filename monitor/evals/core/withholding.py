"""Removal of production text from a trial, for storage that erasure cannot reach."""

import copy
import re
from collections.abc import Callable

from monitor.evals.core.checklist import Checklist
from monitor.evals.core.drafts import REASONING_CRITERION_PREFIX, STANDARD_CRITERIA
from monitor.evals.core.results import CheckResult, Trial
from monitor.evals.core.suite import EvalCase, EvalSuite

_TURN_PREFIX = re.compile(r"(Turn \d+: )?")


def withhold_text(
    trial: Trial,
    suite: EvalSuite,
    case: EvalCase,
    checklist: Checklist,
    redact: Callable[[str], str],
) -> Trial:
    """Return `trial` without its messages, its reasons and any text that is specific to `case`.

    Each finding keeps a text that identifies it: its own if that cannot come from production.
    """
    signal_names = checklist.signal_names_by_criterion
    labels = {
        (signal_names[text], path): redact(_label_criterion(text, number, suite))
        for path, texts in (("", (*case.criteria, *suite.criteria)), *case.paths.items())
        for number, text in enumerate(texts, 1)
        if text in signal_names
    }
    judge_signal_names = {*judge_file.signals for judge_file in checklist.judge_files}

    def label_finding(finding: CheckResult) -> str:
        if label := labels.get((finding.key, finding.path)):
            return label
        # A check can have the same key as a signal, but not a text of the form `key = value`.
        is_signal = finding.key in judge_signal_names and finding.text.startswith(
            f"{finding.key} = "
        )
        if is_signal or finding.key == "replies":
            return finding.text
        turn_prefix = _TURN_PREFIX.match(finding.text)
        assert turn_prefix
        return f"{turn_prefix[0]}The check `{finding.key}`"

    findings = tuple(
        copy.replace(finding, text=label_finding(finding), reason="") for finding in trial.findings
    )
    return copy.replace(trial, findings=findings, messages=())


def _label_criterion(text: str, number: int, suite: EvalSuite) -> str:
    """Return a label for the criterion `text`, which is at the 1-based `number` in its list."""
    if text in STANDARD_CRITERIA or text in suite.criteria:
        return text
    if text.startswith(REASONING_CRITERION_PREFIX):
        return REASONING_CRITERION_PREFIX
    return f"Criterion {number} of the case, in the suite file"
