"""The console's ASGI application: its routers, middleware and error responses."""

from collections.abc import Sequence
from http import HTTPStatus

import structlog
from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import MAX_BODY_SIZE_SCOPE_KEY, RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from monitor.context import AppContext
from monitor.domain.errors import MonitorError, NotFoundError, StoreError
from monitor.web import auth, pages
from monitor.web.context import NoProjectsError, PageContext
from monitor.web.parameters import reject_unknown_parameters
from monitor.web.routes import analysis_api, api, incidents, periods, projects
from monitor.web.templating import WEB_DIRECTORY

MAX_REQUEST_BODY_BYTES = 64 * 1024

log = structlog.get_logger()


class _BodyLimitErrorMiddleware:
    """Replaces the plain text of Starlette's 413 response with an error page or a JSON error."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        max_body_size = 0

        async def send_unless_too_large(message: Message) -> None:
            nonlocal max_body_size
            if message.get("status") == HTTPStatus.CONTENT_TOO_LARGE:
                max_body_size = scope.get(MAX_BODY_SIZE_SCOPE_KEY, MAX_REQUEST_BODY_BYTES)
            if not max_body_size:
                await send(message)

        await self._app(scope, receive, send_unless_too_large)
        if max_body_size:
            message = f"The request body must have at most {max_body_size // 1024} KiB."
            page = PageContext(Request(scope))
            await page.build_error_response(413, "Request too large", message)(scope, receive, send)


def create_console_app(app_context: AppContext) -> FastAPI:
    """Create the application that serves `pages.CONSOLE_PAGES` and the JSON API."""
    # FastAPI's documentation pages are disabled because they load scripts from a CDN.
    app = FastAPI(
        title="monitor",
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
        dependencies=[Depends(reject_unknown_parameters)],
    )
    app.state.app_context = app_context
    app.state.console_pages = pages.CONSOLE_PAGES

    app.include_router(auth.router, include_in_schema=False)
    app.include_router(periods.router, include_in_schema=False)
    app.include_router(projects.router, include_in_schema=False)
    for console_page in pages.CONSOLE_PAGES:
        app.include_router(console_page.router, include_in_schema=False)
    app.include_router(api.router)
    app.include_router(incidents.api_router)
    app.include_router(analysis_api.router)
    app.mount("/static", StaticFiles(directory=WEB_DIRECTORY / "static"))

    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_REQUEST_BODY_BYTES)
    app.add_middleware(_BodyLimitErrorMiddleware)
    app.add_middleware(auth.AuthMiddleware, settings=app_context.settings)
    for error_type in (MonitorError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(error_type, _handle_error)
    return app


async def _handle_error(request: Request, error: Exception) -> Response:
    """Convert `error` to an error page, or to a JSON error for an API request."""
    page = PageContext(request)
    match error:
        case NoProjectsError() if not page.is_api_request:
            return page.render_template("welcome.html")
        case NotFoundError():
            return page.build_error_response(404, "Not found", str(error))
        case StoreError():
            log.error("console_without_database", error=str(error))
            return page.build_error_response(503, "Database unavailable", str(error))
        case MonitorError():
            return page.build_error_response(400, "Invalid request", str(error))
        case RequestValidationError():
            message = " ".join(
                f"{_format_location(detail['loc'])}: {detail['msg']}." for detail in error.errors()
            )
            if page.is_api_request and isinstance(error.body, bytes):
                message = "The body must be JSON. Send the header `Content-Type: application/json`."
            return page.build_error_response(400, "Invalid request", message)
        case HTTPException(status_code=status_code):
            title = HTTPStatus(status_code).phrase.capitalize()
            message = "Page not found. Check the URL." if status_code == 404 else error.detail
            response = page.build_error_response(status_code, title, message)
            response.headers.update(error.headers or {})
            return response
    return page.build_error_response(
        500, "Internal error", "An unexpected error occurred. The server log has the traceback."
    )


def _format_location(location: Sequence[str | int]) -> str:
    """Return the name of the invalid parameter, or "body" if the whole body is invalid."""
    request_part, *field_path = location
    return ".".join(key for key in field_path if isinstance(key, str)) or str(request_part)
