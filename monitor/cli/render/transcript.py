"""Terminal output of one session: its transcript and verdicts."""

from collections.abc import Iterator

from rich.padding import Padding

from monitor.cli.terminal import render_plain_text, stdout_console
from monitor.domain.conversation import Message
from monitor.domain.session import Session
from monitor.domain.timestamps import format_utc_minute
from monitor.domain.verdict import StoredVerdict
from monitor.formatting import format_usd
from monitor.sessions.core.lifecycle import get_no_verdict_reason
from monitor.sessions.records import SessionRecord

_ROLE_STYLES = frozendict(user="cyan", assistant="green", tool="yellow")
_HANDOFF_LABELS = frozendict(
    {True: "handed off", False: "not handed off", None: "hand-off not known"}
)
_INDENT_WIDTH = 4


def print_session_record(record: SessionRecord) -> None:
    """Print a session's header, its numbered messages, and every verdict on it."""
    verdict = record.verdict
    _print_header(record)
    stdout_console.print()
    evidence = verdict.evidence if verdict else ()
    for number, message in enumerate(record.messages, 1):
        _print_message(number, message, is_evidence=number in evidence)
    stdout_console.print()
    for stored in record.verdicts:
        _print_verdict(stored, is_current=stored.verdict is verdict)
    if verdict is None:
        _print_line(f"No verdict. {get_no_verdict_reason(record.session)}\n", "bold")


def _print_header(record: SessionRecord) -> None:
    session = record.session
    _print_line(f"{record.project.name} / {session.thread_id}", "bold")
    _print_line(
        f"{format_utc_minute(session.started_at)} to {format_utc_minute(session.ended_at)}; "
        f"{session.state}; revision {session.revision}; {_HANDOFF_LABELS[session.is_handed_off]}"
    )
    if activity := "; ".join(_format_activity(session)):
        _print_line(activity, "dim")
    if session.metadata:
        _print_line(", ".join(f"{key}={value}" for key, value in session.metadata.items()), "dim")


def _format_activity(session: Session) -> Iterator[str]:
    if usage := session.agent_usage:
        yield f"agent used {usage.input_tokens:,} input and {usage.output_tokens:,} output tokens"
        if usage.cost_usd is not None:
            yield f"cost {format_usd(usage.cost_usd)}"
    if session.reply_seconds is not None:
        yield f"mean reply time {session.reply_seconds:.1f} s"
    if session.failed_tools:
        yield f"failed tools: {', '.join(session.failed_tools)}"


def _print_message(number: int, message: Message, *, is_evidence: bool) -> None:
    speaker = f"{number} {message.role} {message.name}".strip()
    heading = render_plain_text(speaker, _ROLE_STYLES[message.role])
    if is_evidence:
        heading += render_plain_text(" (evidence)", "bold")
    stdout_console.print(heading)
    tool_calls = "\n".join(f"calls {call.name} {call.arguments}" for call in message.tool_calls)
    for text, style in ((message.text, ""), (tool_calls, "dim"), (message.note, "italic")):
        if text:
            # The indent keeps a line of the text from imitating another message's heading.
            stdout_console.print(_render_indented_text(text, style), soft_wrap=False)


def _print_verdict(stored: StoredVerdict, *, is_current: bool) -> None:
    verdict = stored.verdict
    title, style = ("Verdict", "bold") if is_current else ("Other verdict", "dim")
    judged_at = format_utc_minute(stored.judged_at)
    _print_line(
        f"{title} (revision {stored.revision}, judge {verdict.judge_version}, {judged_at})", style
    )
    signals = ", ".join(f"{name}={value}" for name, value in verdict.signals.items())
    lines = [signals, verdict.reasoning]
    if verdict.shortened:
        lines.append(f"Shortened for the judge: {verdict.shortened}")
    stdout_console.print(_render_indented_text("\n".join(lines)), "", soft_wrap=False)


def _print_line(text: str, style: str = "") -> None:
    stdout_console.print(render_plain_text(text, style))


def _render_indented_text(text: str, style: str = "") -> Padding:
    return Padding.indent(render_plain_text(text, style), _INDENT_WIDTH)
