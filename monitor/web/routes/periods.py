"""The target of the period picker's form, which converts two days to `since` and `until`."""

from datetime import date, timedelta
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import RedirectResponse, Response

from monitor.domain.errors import MonitorError
from monitor.web.page_url import PageUrl
from monitor.web.parameters import is_local_url

router = APIRouter()


@router.get("/period")
def redirect_to_period(
    next_url: Annotated[str, Query(alias="next")] = "/", first_day: str = "", last_day: str = ""
) -> Response:
    """Redirect to `next_url` with the period that includes both days. An empty day is no limit."""
    first, last = _parse_day("first_day", first_day), _parse_day("last_day", last_day)
    if first and last and first > last:
        raise MonitorError(f"The first day, {first}, must not be after the last day, {last}.")
    url = PageUrl.from_text(next_url if is_local_url(next_url) else "/").build_link(
        since=first or "all", until=last + timedelta(days=1) if last and last < date.max else None
    )
    return RedirectResponse(url, 303)


def _parse_day(name: str, text: str) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise MonitorError(
            f"{name} must be a date such as 2026-03-02, got {text[:50]!r}."
        ) from None
