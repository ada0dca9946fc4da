"""Reports for CI systems: JUnit XML, and Markdown for a job summary or a pull request comment."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree import ElementTree

from monitor.domain.conversation import Message
from monitor.domain.errors import MonitorError
from monitor.evals import summaries
from monitor.evals.core.comparison import EvalComparison
from monitor.evals.core.results import CaseResult, EvalRun
from monitor.formatting import escape_markdown, sanitize_text

#: Keeps a report within GitHub's limit of 65,536 characters for a comment.
MAX_MARKDOWN_ROWS = 80
_MAX_CELL_LENGTH = 300
_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def write_report_file(path: Path, content: bytes, *, append: bool = False) -> None:
    """Write `content` to `path`, creating its parent directories. Raise MonitorError on failure."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab" if append else "wb") as file:
            file.write(content)
    except OSError as error:
        raise MonitorError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


def format_case_failure(case: CaseResult) -> str:
    """Format the failure reasons and the transcript of the worst trial of `case`."""
    lines = []
    if len(case.trials) > 1:
        lines.append(f"{case.pass_count} of {case.graded_count} repeats passed.")
    trial = case.worst_trial
    lines += [*trial.failure_reasons, "", *map(_format_message, trial.messages)]
    return "\n".join(lines)


def render_junit_xml(run: EvalRun) -> bytes:
    """Render one test for each case. An unfinished run gets an extra test with an error."""
    suite_name = run.experiment.suite
    cases = run.cases
    status_counts = run.status_counts
    extra_test_count = 1 if run.missing_trial_count > 0 else 0
    root = ElementTree.Element("testsuites")
    suite_element = _add_element(
        root,
        "testsuite",
        name=suite_name,
        tests=len(cases) + extra_test_count,
        failures=status_counts["failed"],
        errors=status_counts["error"] + extra_test_count,
        skipped=status_counts["unfinished"],
    )
    for case in cases:
        _add_case_element(suite_element, suite_name, case)
    if extra_test_count:
        test_element = _add_element(
            suite_element, "testcase", classname=suite_name, name="(the run finishes)"
        )
        _add_element(test_element, "error", message=summaries.format_run_summary(run))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def render_run_markdown(run: EvalRun) -> bytes:
    """Render a summary of `run`, and a table of the cases that did not pass."""
    rows = [
        (
            case.id,
            summaries.format_pass_count(case),
            summaries.format_score_percent(case.score),
            _join_failure_reasons(case),
        )
        for case in run.cases
        if case.status != "passed"
    ]
    title = f"{run.experiment.suite}, {run.experiment.title}"
    summary = f"{summaries.format_run_summary(run)} {summaries.format_run_cost(run)}".strip()
    return _render_markdown_section(title, summary, ("Case", "Result", "Score", "Reason"), rows)


def render_comparison_markdown(comparison: EvalComparison) -> bytes:
    """Render a summary of `comparison`, and a table of the cases that changed."""
    rows = [
        (
            case.id,
            case.change,
            summaries.format_pass_count(case.before),
            summaries.format_pass_count(case.after),
            summaries.format_score_change(case, " to "),
            _join_failure_reasons(case.after) if case.after else "",
        )
        for case in comparison.case_comparisons
        if case.change != "same"
    ]
    return _render_markdown_section(
        summaries.format_comparison_title(comparison),
        summaries.format_comparison_summary(comparison),
        ("Case", "Change", "Before", "After", "Score", "Reason"),
        rows,
    )


def _format_message(message: Message) -> str:
    parts = [message.text] if message.text else []
    parts += [f"calls {call.name}({call.arguments})" for call in message.tool_calls]
    speaker = f"{message.role} {message.name}".strip()
    content = " ".join(parts).replace("\n", "\n    ")
    return f"{speaker}: {content}"


def _add_case_element(parent: ElementTree.Element, suite_name: str, case: CaseResult) -> None:
    duration_seconds = sum(trial.seconds for trial in case.trials)
    test_element = _add_element(
        parent, "testcase", classname=suite_name, name=case.id, time=f"{duration_seconds:.3f}"
    )
    if case.status == "unfinished":
        _add_element(test_element, "skipped", message=summaries.format_pass_count(case))
    elif case.status != "passed":
        tag = "failure" if case.status == "failed" else "error"
        element = _add_element(test_element, tag, message=case.worst_trial.failure_reasons[0])
        element.text = _sanitize_xml(format_case_failure(case))


def _add_element(parent: ElementTree.Element, tag: str, **values: object) -> ElementTree.Element:
    attributes = {name: _sanitize_xml(str(value)) for name, value in values.items()}
    return ElementTree.SubElement(parent, tag, attributes)


def _sanitize_xml(text: str) -> str:
    return _INVALID_XML_CHARACTER.sub("\ufffd", text)


def _join_failure_reasons(case: CaseResult) -> str:
    return "; ".join(case.worst_trial.failure_reasons)


def _render_markdown_section(
    title: str, summary: str, headings: Sequence[str], rows: Sequence[Sequence[str]]
) -> bytes:
    lines = [f"### {_escape_markdown(title)}", "", summary, ""]
    if rows:
        lines += [_format_table_row(headings), _format_table_row(["---"] * len(headings))]
        lines += [_format_table_row(map(_escape_markdown, row)) for row in rows[:MAX_MARKDOWN_ROWS]]
    if len(rows) > MAX_MARKDOWN_ROWS:
        lines += ["", f"And {len(rows) - MAX_MARKDOWN_ROWS} more."]
    return "\n".join((*lines, "")).encode()


def _format_table_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _escape_markdown(text: str) -> str:
    """Truncate `text` to one line that has no markup, control characters, links or mentions."""
    text = sanitize_text(" ".join(text.split()))
    if len(text) > _MAX_CELL_LENGTH:
        text = f"{text[:_MAX_CELL_LENGTH]}..."
    return escape_markdown(text)
