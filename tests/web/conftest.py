from contextlib import closing

import pytest

from tests.support.migrated import sqlite_url as sqlite_url
from tests.web import factories
from tests.web.browser import PHONE_VIEWPORT, BrowserSession


@pytest.fixture
def app_context(sqlite_url):
    with factories.open_app_context(sqlite_url) as app_context:
        yield app_context


@pytest.fixture
def client(app_context):
    with factories.open_console_client(app_context) as client:
        yield client


@pytest.fixture(scope="session")
def regression_sessions():
    return list(factories.generate_regression_sessions())


@pytest.fixture(scope="session")
def populated_client(regression_sessions, tmp_path_factory):
    """A console client over `regression_sessions`. It is shared, so tests must not store labels."""
    database_path = tmp_path_factory.mktemp("web") / "monitor.db"
    with factories.open_app_context(f"sqlite:///{database_path}") as app_context:
        factories.store_sessions(app_context, regression_sessions)
        with factories.open_console_client(app_context) as client:
            yield client


@pytest.fixture(scope="session")
def browser_session():
    with closing(BrowserSession()) as browser_session:
        yield browser_session


@pytest.fixture
def page(browser_session):
    """A Playwright page of 1280x800, without cookies."""
    with browser_session.use_tab("first") as tab:
        yield tab


@pytest.fixture
def second_page(browser_session):
    """Like `page`, but with separate cookies, as in another person's browser."""
    with browser_session.use_tab("second") as tab:
        yield tab


@pytest.fixture
def phone_page(browser_session):
    """Like `page`, but 390 pixels wide and with a touch screen."""
    with browser_session.use_tab("phone", viewport=PHONE_VIEWPORT, has_touch=True) as tab:
        yield tab
