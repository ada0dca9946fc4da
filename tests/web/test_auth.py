import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import SecretStr
from structlog.testing import CapturingLogger

from monitor.config.settings import Settings
from monitor.domain.errors import MonitorError
from monitor.privacy import cookies
from monitor.web import auth, throttle
from monitor.web.binding import validate_bind_address
from monitor.web.server import serve_console
from tests.support.commands import fetch_url, start_daemon_process
from tests.support.in_process import invoke_cli
from tests.support.servers import wait_until
from tests.web import factories

TOKEN = "a-long-enough-secret"
LABEL_FORM = {"revision": 1, "answer.tone": 1}


@pytest.fixture(scope="module")
def token_console_client(tmp_path_factory):
    """A client of a console that requires TOKEN."""
    url = f"sqlite:///{tmp_path_factory.mktemp('auth') / 'monitor.db'}"
    with factories.open_app_context(url, web_token=SecretStr(TOKEN)) as app_context:
        factories.store_sessions(app_context, [factories.build_session(1)])
        with factories.open_console_client(app_context) as client:
            yield client


@pytest.fixture
def signed_out_client(token_console_client):
    token_console_client.cookies.clear()
    return token_console_client


def run_command(command, monkeypatch, **settings):
    monkeypatch.setattr("monitor.log_config.configure_logs", lambda *_: None)
    for name, value in {"PROJECTS": factories.PROJECT, **settings}.items():
        monkeypatch.setenv(f"MONITOR_{name}", value)
    invoke_cli(command)


def test_host_header_must_be_loopback_without_token(populated_client):
    def get_status(host):
        return populated_client.get("/api/projects", headers={"Host": host}).status_code

    assert {get_status(host) for host in ("localhost:9", "LOCALHOST", "127.0.0.1", "[::1]:80")} == {
        200
    }
    assert {get_status(host) for host in ("other.example", "localhost.example", "a@localhost")} == {
        400
    }


def test_cross_site_writes_are_rejected(app_context, client):
    def post_label(headers):
        return client.post("/sessions/1/labels", data=LABEL_FORM, headers=headers).status_code

    factories.store_sessions(app_context, [factories.build_session(1)])
    for origin in ("https://other.example", "null", "http://127.0.0.1:1"):
        assert post_label({"Origin": origin}) == 403
    for fetch_site in ("cross-site", "same-site"):
        assert post_label({"Sec-Fetch-Site": fetch_site}) == 403
    assert client.get("/api/sessions/1").json()["labels"] == []
    assert post_label({"Origin": str(client.base_url).rstrip("/")}) == 303
    assert post_label({"Sec-Fetch-Site": "same-origin"}) == 303


def test_oversized_body_is_rejected(populated_client):
    response = populated_client.post("/sessions/1/labels", data=LABEL_FORM | {"note": "x" * 70_000})
    assert response.status_code == 413


def test_responses_have_content_security_policy_and_no_store(populated_client):
    for url in ("/", "/api/projects", "/nowhere"):
        headers = populated_client.get(url).headers
        assert "default-src 'none'" in headers["Content-Security-Policy"]
        assert headers["Cache-Control"] == "no-store"


def test_configured_token_is_required_on_loopback(signed_out_client):
    for url in ("/", "/sessions/1", "/review", "/experiments", "/api/sessions", "/api/docs"):
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": TOKEN}):
            response = signed_out_client.get(url, headers=headers)
            assert response.status_code == 401
            assert "printer" not in response.text and factories.PROJECT not in response.text
    assert signed_out_client.post("/sessions/1/labels", data=LABEL_FORM).status_code == 401


def test_bearer_token_is_accepted_for_any_host_header(signed_out_client):
    headers = {"Authorization": f"Bearer {TOKEN}", "Host": "monitor.example"}
    assert "printer" in signed_out_client.get("/api/sessions", headers=headers).text


def test_login_sets_signed_cookie_that_expires(signed_out_client, monkeypatch):
    assert signed_out_client.post("/login", data={"token": "wröng"}).status_code == 401
    cookie = signed_out_client.post("/login", data={"token": TOKEN}).headers["set-cookie"]
    assert "HttpOnly" in cookie and TOKEN not in cookie
    assert signed_out_client.get("/").status_code == 200
    assert (
        signed_out_client.post("/sessions/1/labels", headers={"Origin": "null"}).status_code == 403
    )
    valid_cookie = signed_out_client.cookies[auth.AUTH_COOKIE_NAME]
    after_expiry = time.time() + cookies.COOKIE_MAX_AGE_SECONDS + 5

    def get_status_with_cookie(value):
        return signed_out_client.get(
            "/", headers={"Cookie": f"{auth.AUTH_COOKIE_NAME}={value}"}
        ).status_code

    assert get_status_with_cookie(valid_cookie) == 200
    assert get_status_with_cookie(f"9{valid_cookie}") == 401
    monkeypatch.setattr(cookies.time, "time", lambda: after_expiry)
    assert get_status_with_cookie(valid_cookie) == 401


def test_sign_out_revokes_copies_of_the_cookie_but_no_other_sign_in(signed_out_client):
    def sign_in():
        signed_out_client.post("/login", data={"token": TOKEN})
        return {"Cookie": f"monitor_console={signed_out_client.cookies['monitor_console']}"}

    other_headers, copied_headers = sign_in(), sign_in()
    signed_out_client.post("/logout")
    assert signed_out_client.get("/api/sessions", headers=copied_headers).status_code == 401
    assert signed_out_client.get("/api/sessions", headers=other_headers).status_code == 200


def test_wrong_tokens_are_logged_and_throttled(sqlite_url, monkeypatch):
    monkeypatch.setattr(throttle, "log", log := CapturingLogger())
    with (
        factories.open_app_context(sqlite_url, web_token=SecretStr(TOKEN)) as app_context,
        factories.open_console_client(app_context) as client,
    ):

        def get_bearer_status(token):
            return client.get(
                "/api/projects", headers={"Authorization": f"Bearer {token}"}
            ).status_code

        for index in range(5):
            assert client.post("/login", data={"token": f"guess-{index}"}).status_code == 401
            assert get_bearer_status("guess") == 401
        response = client.post("/login", data={"token": TOKEN})
        assert response.status_code == get_bearer_status(TOKEN) == 429
        assert 0 < int(response.headers["Retry-After"]) <= 300
        assert len(log.calls) == 10 and "guess" not in str(log.calls)
        monkeypatch.setattr(throttle, "WINDOW_SECONDS", 0)
        assert get_bearer_status(TOKEN) == 200


@pytest.mark.parametrize(
    "token", ["1", "hunter2", "a" * 40, "password12345678", "secret1secret1secret1"]
)
def test_guessable_token_is_refused_only_off_loopback(token):
    validate_bind_address(Settings(web_token=token))
    with pytest.raises(MonitorError, match="MONITOR_WEB_TOKEN is easy to guess"):
        validate_bind_address(Settings(web_host="0.0.0.0", web_token=token))


@pytest.mark.parametrize(
    "next_url", ["https://other.example", "//other.example", "/\\other", "/\t/x"]
)
def test_login_does_not_redirect_to_other_hosts(signed_out_client, next_url):
    assert (
        signed_out_client.post("/login", data={"token": TOKEN, "next": next_url}).headers[
            "location"
        ]
        == "/"
    )


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "monitor.example"])
def test_non_loopback_bind_address_requires_token(host):
    for empty_token in (None, "  "):
        with pytest.raises(MonitorError, match="MONITOR_WEB_TOKEN"):
            validate_bind_address(Settings(web_host=host, web_token=empty_token))
    validate_bind_address(Settings(web_host=host, web_token=TOKEN))


@pytest.mark.parametrize("command", ["run", "web"])
def test_bind_address_is_validated_before_any_io(command, fake_servers, tmp_path, monkeypatch):
    with pytest.raises(MonitorError, match="MONITOR_WEB_TOKEN"):
        run_command(command, monkeypatch, WEB_HOST="0.0.0.0")
    assert not fake_servers[0].requests and not list(tmp_path.glob("*.db"))


def test_port_in_use_error_names_setting(populated_client, sqlite_url):
    with (
        factories.open_app_context(
            sqlite_url, web_port=populated_client.base_url.port
        ) as app_context,
        pytest.raises(MonitorError, match="MONITOR_WEB_PORT"),
        serve_console(app_context),
    ):
        pass


def test_web_command_serves_console_until_sigterm(app_context, tmp_path):
    factories.store_sessions(app_context, [factories.build_session(1)])
    log_path = tmp_path / "log"
    with log_path.open("w") as log, start_daemon_process("web", log_file=log) as process:
        url = wait_until(lambda: re.search(r"Console: (http\S+)", log_path.read_text()))[1]
        assert "printer" in fetch_url(f"{url}sessions/1")[1]
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0


def test_daemon_serves_console_until_sigterm(fake_servers, app_context, monkeypatch):
    def fetch_page_and_stop_daemon():
        (listening_event,) = wait_until(lambda: log.calls)
        try:
            return fetch_url(f"{listening_event.kwargs['console']}sessions/1")[1]
        finally:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)

    factories.store_sessions(app_context, [factories.build_session(1)])
    log = CapturingLogger()
    monkeypatch.setattr("monitor.daemon.main.log", log)
    with ThreadPoolExecutor(1) as pool:
        page_future = pool.submit(fetch_page_and_stop_daemon)
        run_command("run", monkeypatch, WEB_PORT="0", METRICS_PORT="0")
    assert "printer" in page_future.result()
