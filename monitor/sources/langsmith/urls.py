"""URLs of the LangSmith UI. This module does not import the SDK, so the console loads quickly."""

from urllib.parse import quote


def build_thread_url(project_url: str, thread_id: str) -> str:
    """Return the URL that opens `thread_id` on the project page at `project_url`."""
    return f"{project_url}?runview=threads&peekedConversationId={quote(thread_id, safe='')}"
