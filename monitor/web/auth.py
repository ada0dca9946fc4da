"""Authentication, cross-site request checks and security headers. See docs/reference/console.md."""

import asyncio
import hmac
import re
from typing import Annotated

from fastapi import APIRouter, Form, Request
from fastapi.responses import RedirectResponse, Response
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from monitor.config.settings import Settings
from monitor.domain.errors import StoreError
from monitor.privacy import cookies
from monitor.web.binding import get_web_token, is_loopback
from monitor.web.context import PageContext, PageContextDependency
from monitor.web.parameters import get_referrer_url, is_local_url
from monitor.web.throttle import SignInThrottle

AUTH_COOKIE_NAME = "monitor_console"
SECURITY_HEADERS = frozendict(
    {
        "Content-Security-Policy": (
            "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
            "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
        ),
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
)
_SAFE_METHODS = ("GET", "HEAD")

router = APIRouter(include_in_schema=False)


class _ThrottledError(Exception):
    def __init__(self, retry_seconds: int) -> None:
        self._retry_seconds = retry_seconds

    def build_response(self, page: PageContext) -> Response:
        response = page.build_error_response(
            429, "Too many wrong tokens", f"Try again in {self._retry_seconds} seconds."
        )
        response.headers["Retry-After"] = str(self._retry_seconds)
        return response


class AuthMiddleware:
    """Checks every request before routing, so that a new route is protected by default."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._token = get_web_token(settings)
        self._throttle = SignInThrottle()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_security_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(SECURITY_HEADERS)
                headers["Cache-Control"] = "no-cache" if _is_static(scope) else "no-store"
            await send(message)

        page = PageContext(Request(scope))
        page.request.state.sign_in_throttle = self._throttle
        rejection = (
            self._check_host(page) or _check_origin(page) or await self._check_credentials(page)
        )
        handler = rejection or self._app
        await handler(scope, receive, send_with_security_headers)

    def _check_host(self, page: PageContext) -> Response | None:
        """Return a 400 response if no token is set and the Host header is not loopback.

        This prevents DNS rebinding, in which another site resolves its name to 127.0.0.1. That
        site cannot obtain the cookie, so with a token every host is allowed, as a proxy requires.
        """
        hostname = re.sub(r":\d+$", "", _get_host_header(page.request))
        if self._token or is_loopback(hostname):
            return None
        return page.build_error_response(
            400,
            "Unknown host",
            "The Host header must be localhost or a loopback address. "
            "Set MONITOR_WEB_TOKEN to allow other host names.",
        )

    async def _check_credentials(self, page: PageContext) -> Response | None:
        """Return a 401 response if the request needs a cookie or bearer token and has neither."""
        request = page.request
        if not self._token or _is_static(request.scope) or request.scope["path"] == "/login":
            return None
        cookie = request.cookies.get(AUTH_COOKIE_NAME, "")
        try:
            request.state.is_signed_in = bool(cookie) and await asyncio.to_thread(
                cookies.is_cookie_valid, page.app_context, self._token, cookie
            )
            if request.state.is_signed_in or _has_bearer_token(page):
                return None
        except _ThrottledError as error:
            return error.build_response(page)
        except StoreError:
            return page.build_error_response(
                503, "Database unavailable", "Sign-in cannot be checked. Try again later."
            )

        if page.is_api_request:
            response = page.build_error_response(
                401, "Unauthorized", "Send MONITOR_WEB_TOKEN as `Authorization: Bearer`."
            )
        elif request.method in _SAFE_METHODS:
            requested_url = request.url.path + (
                f"?{request.url.query}" if request.url.query else ""
            )
            response = _render_login_form(page, requested_url)
        else:
            response = _render_login_form(page, get_referrer_url(request) or "/")
        response.headers["WWW-Authenticate"] = "Bearer"
        return response


@router.get("/login")
def show_login_form(page: PageContextDependency) -> Response:
    if not get_web_token(page.app_context.settings):
        return RedirectResponse("/")
    return _render_login_form(page, "/", status_code=200)


@router.post("/login")
async def log_in(
    page: PageContextDependency,
    token: Annotated[str, Form()] = "",
    next_url: Annotated[str, Form(alias="next")] = "/",
) -> Response:
    """Set the cookie if `token` is correct, and redirect to `next_url` if it is a local path."""
    try:
        if not _check_token(page, token):
            return _render_login_form(page, next_url, is_token_invalid=True)
    except _ThrottledError as error:
        return error.build_response(page)

    response = RedirectResponse(next_url if is_local_url(next_url) else "/", 303)
    # SameSite=Lax sends the cookie when a user follows a link in an alert. `_check_origin` protects
    # the requests that write.
    response.set_cookie(
        AUTH_COOKIE_NAME,
        cookies.issue_cookie(get_web_token(page.app_context.settings)),
        max_age=cookies.COOKIE_MAX_AGE_SECONDS,
        httponly=True,
        samesite="lax",
        secure=page.request.headers.get("origin", "").startswith("https://"),
    )
    return response


@router.post("/logout")
def log_out(page: PageContextDependency) -> Response:
    if getattr(page.request.state, "is_signed_in", False):
        cookies.revoke_cookie(page.app_context, page.request.cookies[AUTH_COOKIE_NAME])
    response = RedirectResponse("/login", 303)
    response.delete_cookie(AUTH_COOKIE_NAME)
    return response


def _render_login_form(
    page: PageContext, next_url: str, *, status_code: int = 401, is_token_invalid: bool = False
) -> Response:
    return page.render_template(
        "login.html", status_code=status_code, next_url=next_url, is_token_invalid=is_token_invalid
    )


def _check_origin(page: PageContext) -> Response | None:
    """Return a 403 response for a cross-site request that writes."""
    if page.request.method in _SAFE_METHODS or not _is_cross_site(page.request):
        return None
    return page.build_error_response(
        403, "Forbidden", "Cross-site requests cannot modify data. Use the console's own pages."
    )


def _is_cross_site(request: Request) -> bool:
    """Return True if the Sec-Fetch-Site or Origin header identifies another origin.

    Browsers send one of them with every write. Other clients do not have the user's cookie.
    """
    if fetch_site := request.headers.get("sec-fetch-site"):
        return fetch_site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.lower().partition("://")[2] != _get_host_header(request)


def _has_bearer_token(page: PageContext) -> bool:
    scheme, _, credentials = page.request.headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and _check_token(page, credentials)


def _check_token(page: PageContext, candidate: str) -> bool:
    """Return whether `candidate` is the console's token, and count it if it is not.

    Raises `_ThrottledError`, without comparing, if the client has sent too many wrong tokens.
    """
    request = page.request
    throttle: SignInThrottle = request.state.sign_in_throttle
    client = request.client.host if request.client else ""
    if retry_seconds := throttle.get_retry_seconds(client):
        raise _ThrottledError(retry_seconds)
    token = get_web_token(page.app_context.settings)
    if token and hmac.compare_digest(candidate.strip().encode(), token.encode()):
        return True
    throttle.record_failure(client)
    return False


def _get_host_header(request: Request) -> str:
    return request.headers.get("host", "").lower()


def _is_static(scope: Scope) -> bool:
    return bool(scope["path"].startswith("/static/"))
