"""The Chromium process that all browser tests share. conftest.py has the fixtures."""

import asyncio
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.servers import require_executable

expect.set_options(timeout=30_000)
#: These save CPU time by disabling GPU emulation and the rendering of the address bar.
CHROMIUM_FLAGS = [
    *("--disable-gpu", "--disable-software-rasterizer", "--in-process-gpu"),
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,RenderDocument",
]
DESKTOP_VIEWPORT = {"width": 1280, "height": 800}
PHONE_VIEWPORT = {"width": 390, "height": 844}


class BrowserSession:
    """Chromium and its tabs, which are reused because each new tab starts new processes.

    Playwright leaves its event loop registered as the thread's running loop, which would break
    `asyncio.run` in other tests. So the loop is registered only while a tab is in use.
    """

    def __init__(self):
        executable_path = require_executable("chromium")
        self._playwright = sync_playwright().start()
        self._browser = self._playwright.chromium.launch(
            executable_path=executable_path, args=CHROMIUM_FLAGS
        )
        self._tabs_by_name = {}
        self._errors = []
        self._loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)

    @contextmanager
    def use_tab(self, name, **context_options):
        """Yield the tab `name`, which has cookies of its own, after resetting it.

        A script error or a Content-Security-Policy violation fails the test.
        """
        asyncio._set_running_loop(self._loop)
        try:
            if name not in self._tabs_by_name:
                self._tabs_by_name[name] = self._open_tab(context_options)
            tab = self._tabs_by_name[name]
            tab.context.clear_cookies()
            tab.set_viewport_size(context_options.get("viewport", DESKTOP_VIEWPORT))
            tab.emulate_media(color_scheme="light")
            self._errors.clear()
            yield tab
            assert self._errors == []
        finally:
            asyncio._set_running_loop(None)

    def close(self):
        asyncio._set_running_loop(self._loop)
        self._browser.close()
        self._playwright.stop()
        asyncio._set_running_loop(None)

    def _open_tab(self, context_options):
        tab = self._browser.new_page(**context_options)
        tab.on("pageerror", lambda error: self._errors.append(error.message))
        tab.on(
            "console",
            lambda message: "Security Policy" in message.text and self._errors.append(message.text),
        )
        return tab


def press_and_navigate(page, *keys):
    """Press `keys`, and wait for the navigation that the last one triggers."""
    with page.expect_navigation():
        for key in keys:
            page.keyboard.press(key)
