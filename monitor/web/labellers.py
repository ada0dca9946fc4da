"""The cookies that identify a browser and remember its labeller's name, and the label form."""

from secrets import token_urlsafe
from typing import Annotated
from urllib.parse import quote, unquote

from fastapi import Depends, Form, Request
from fastapi.responses import Response
from msgspec import Struct

from monitor.domain.durations import DAY
from monitor.domain.session import hash_text

BROWSER_COOKIE_NAME = "monitor_browser"
LABELLER_COOKIE_NAME = "monitor_labeller"
COOKIE_MAX_AGE_SECONDS = 365 * DAY
#: The form field of a signal is this prefix followed by the signal's name.
_ANSWER_FIELD_PREFIX = "answer."


class LabellerBrowser:
    """The requesting browser. It owns its cases and labels, whatever name its user enters."""

    def __init__(self, request: Request) -> None:
        self._token = request.cookies.get(BROWSER_COOKIE_NAME) or token_urlsafe()
        #: A hash, so that the database holds no cookie and no unvalidated text.
        self.id = hash_text(self._token)
        #: The name that this browser last submitted, or "".
        self.name = unquote(request.cookies.get(LABELLER_COOKIE_NAME, ""))
        #: Stored with a label that has no name.
        self.default_name = f"Reviewer {self.id[:6]}"

    def set_cookies(self, response: Response, name: str | None = None) -> Response:
        """Renew the browser's cookie on `response`, and remember `name` unless it is None."""
        cookies = {BROWSER_COOKIE_NAME: self._token}
        if name is not None:
            cookies[LABELLER_COOKIE_NAME] = quote(" ".join(name.split()))
        for key, value in cookies.items():
            response.set_cookie(key, value, max_age=COOKIE_MAX_AGE_SECONDS, httponly=True)
        return response


LabellerBrowserDependency = Annotated[LabellerBrowser, Depends()]


class LabelForm(Struct, frozen=True):
    """The fields that templates/labels.html shows and posts."""

    revision: int
    answers: dict[str, object]
    labeller: str
    note: str


async def _parse_label_form(
    request: Request,
    revision: Annotated[int, Form()],
    labeller: Annotated[str, Form()] = "",
    note: Annotated[str, Form()] = "",
) -> LabelForm:
    fields = await request.form()
    answers: dict[str, object] = {
        name.removeprefix(_ANSWER_FIELD_PREFIX): value
        for name, value in fields.items()
        if name.startswith(_ANSWER_FIELD_PREFIX)
    }
    return LabelForm(revision, answers, labeller.strip(), note)


LabelFormDependency = Annotated[LabelForm, Depends(_parse_label_form)]
