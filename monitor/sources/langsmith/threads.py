"""Listing the turns of one thread through LangSmith's thread index."""

from typing import Any
from urllib.parse import quote

from msgspec import Struct

from monitor.sources.langsmith.client import LIST_PAGE_SIZE, LangSmithClient
from monitor.sources.langsmith.errors import RequestRejectedError
from monitor.sources.langsmith.runs import parse_run_timestamp

MAX_THREAD_TURNS = 5000


class ThreadTurn(Struct):
    """A root run of a thread."""

    trace_id: str | None = None
    start_time: Any = None

    @property
    def started_at(self) -> float:
        """The start time, or 0 if it is unknown."""
        return parse_run_timestamp(self.start_time) or 0


class _ThreadPage(Struct):
    items: list[ThreadTurn] | None = None
    next_cursor: str | None = None


async def list_thread_turns(
    client: LangSmithClient,
    project_name: str,
    thread_id: str,
    *,
    limit: int = MAX_THREAD_TURNS,
    timeout: float | None = None,
) -> list[ThreadTurn]:
    """Return the first `limit` turns of a thread, oldest first, or none if it is not indexed."""
    # Dots are escaped too, because the thread id ".." would change the path.
    escaped_thread_id = quote(thread_id, safe="").replace(".", "%2E")
    params: dict[str, object] = {
        "project_id": await client.get_project_id(project_name),
        "page_size": min(limit, LIST_PAGE_SIZE),
        "selects": ("TRACE_ID", "START_TIME"),
    }
    turns: list[ThreadTurn] = []
    for _ in range(0, limit, LIST_PAGE_SIZE):
        try:
            page = await client.send_request(
                "GET",
                f"/api/v2/threads/{escaped_thread_id}/traces",
                response_type=_ThreadPage,
                params=params,
                timeout=timeout,
            )
        except RequestRejectedError:
            return []
        turns += page.items or ()
        if not page.next_cursor:
            break
        params["cursor"] = page.next_cursor
    return turns
