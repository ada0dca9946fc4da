"""Terminal output. Results go to standard output, and everything else to standard error."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from monitor.formatting import sanitize_text

stdout_console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
stderr_console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def render_plain_text(text: str, style: str = "") -> Text:
    """Render untrusted `text` without control characters, and without interpreting markup."""
    return Text(sanitize_text(text), style)


def create_progress_bar() -> Progress:
    """Create a progress display on standard error. Each task requires a `note` field."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        TimeElapsedColumn(),
        console=stderr_console,
        transient=True,
        disable=not stderr_console.is_terminal,
    )
