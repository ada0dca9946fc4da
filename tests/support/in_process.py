"""Helpers that run commands in the test process, because a subprocess takes a second to start."""

import ssl

from typer.testing import CliRunner

from monitor.cli import app


def invoke_cli(*arguments, expected_exit_code=0):
    """Run a command and return its stdout. A MonitorError propagates instead of exiting with 2."""
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == expected_exit_code, result.output
    return result.stdout


def skip_certificate_loading(monkeypatch):
    """Skip loading CA certificates, the main cost of a new client. Fake servers use plain HTTP."""
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *_, **__: None)
