"""The console's address."""

from monitor.config.settings import Settings


def build_console_url(host: str, port: int) -> str:
    """Return the URL, with a trailing slash, of a console that listens on `host` and `port`."""
    host = host.strip("[]")
    if host in ("0.0.0.0", "::"):
        host = "localhost"
    elif ":" in host:
        host = f"[{host}]"
    return f"http://{host}:{port}/"


def get_link_base(settings: Settings) -> str:
    """Return the base of links in messages, without a trailing slash."""
    url = settings.console_url or build_console_url(settings.web_host, settings.web_port)
    return url.rstrip("/")
