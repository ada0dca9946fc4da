"""Session search and pagination, shared by the sessions page and the JSON API."""

import math
import re
from copy import replace
from typing import Self

from msgspec import Struct

from monitor.domain.project import Project
from monitor.sessions.filters import START_CURSOR, SearchCursor, SessionFilter
from monitor.sessions.listing import SessionListing, build_session_listing
from monitor.web import urls
from monitor.web.context import PageContext

DEFAULT_PAGE_SIZE = 50
_PINNED_CURSOR_PATTERN = re.compile(r"(?P<key>[^~]*)~(?P<now>\d{1,12})~(?P<until>\d{1,12})")


class PageCursor(Struct, frozen=True):
    """The value of the `before` parameter. It pins the period of the first page."""

    key: SearchCursor
    #: The time to which a relative `since` or `until` refers.
    now: int
    #: Sessions that end at or after this time arrived after the first page, and are omitted.
    until: float = math.inf

    @classmethod
    def from_text(cls, text: str, now: float) -> Self:
        """Parse the output of `format_text`, or a bare key. An empty `text` is the first page."""
        if match := _PINNED_CURSOR_PATTERN.fullmatch(text):
            return cls(urls.parse_cursor(match["key"]), int(match["now"]), int(match["until"]))
        return cls(urls.parse_cursor(text), int(now))

    def format_text(self) -> str:
        key_text = "" if self.key == START_CURSOR else urls.format_cursor(self.key)
        return f"{key_text}~{self.now}~{self.until:.0f}"


class SearchPage(Struct, frozen=True):
    session_filter: SessionFilter
    listing: SessionListing
    #: The value of `before` for this page, and the URLs of its neighbours.
    cursor_text: str
    previous_url: str | None
    next_url: str | None


def search_sessions(
    page: PageContext, project: Project, before: str, limit: int = DEFAULT_PAGE_SIZE
) -> SearchPage:
    """Return the page at cursor `before` of the filter in the request's query string."""
    cursor = PageCursor.from_text(before, page.app_context.now())
    session_filter = urls.parse_session_filter(
        page.request.query_params.multi_items(), project.signals, cursor.now
    )
    listing = build_session_listing(
        page.app_context,
        project,
        replace(session_filter, until=min(session_filter.until, cursor.until)),
        cursor.key,
        limit,
        needs_count=page.is_api_request,
        needs_offset=not page.is_api_request,
    )
    if cursor.until == math.inf:
        # An imported session may end in the future.
        newest_end = max([cursor.now, *(record.session.ended_at for record in listing.records)])
        cursor = replace(cursor, until=math.floor(newest_end) + 1)

    def build_page_url(key: SearchCursor | None) -> str | None:
        return key and page.url.build_link(before=replace(cursor, key=key).format_text())

    return SearchPage(
        session_filter,
        listing,
        cursor.format_text(),
        build_page_url(listing.previous_cursor),
        build_page_url(listing.next_cursor),
    )


def get_search_parameters(page: PageContext) -> dict[str, list[str]]:
    """Return the non-empty values of the request's query parameters, without the cursor."""
    query_parameters = page.request.query_params
    values_by_name = {}
    for name in query_parameters:
        values = [
            value
            for value in query_parameters.getlist(name)
            if not urls.is_empty_value(name, value)
        ]
        if values and name != "before":
            values_by_name[name] = values
    return values_by_name
