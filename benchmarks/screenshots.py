"""Takes screenshots of a running console, such as that of `monitor demo`, in Chromium.

    uv run python -m benchmarks.screenshots http://127.0.0.1:8464          # The manual's pictures.
    uv run python -m benchmarks.screenshots http://127.0.0.1:8464 output   # Every page and mode.

The pictures show conversations, so use a console whose data may be published.
"""

import json
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

IMAGES_DIRECTORY = Path(__file__).parent.parent / "docs" / "images"
DISPLAY_MODES = {"light": ("light", 1280), "dark": ("dark", 1280), "narrow": ("light", 390)}


def list_page_paths(page, base_url):
    query = "failure_reason=tool_failure&handed_off=true&limit=20"
    failed = page.request.get(f"{base_url}api/sessions?{query}").text()
    longest = max(
        json.loads(failed)["sessions"], key=lambda session: min(len(session["messages"]), 8)
    )
    return {
        "overview": "",
        "session": f"sessions/{longest['id']}",
        "sessions": "sessions?resolution=partial,unresolved",
        "projects": "projects",
        "incidents": "incidents",
        "incident": "drops/resolution",
        "topics": "topics",
        "breakdown": "breakdown?by=topic&by=failure_reason",
        "compare": "compare?baseline=8d..16h&candidate=16h..",
        "review": "review",
        "calibration": "calibration",
        "experiments": "experiments",
        "api": "api/docs",
        "error": "sessions?tone=9",
    }


def main(console_url, output_directory=None):
    base_url = console_url.rstrip("/") + "/"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        paths = list_page_paths(page, base_url)
        if output_directory is None:
            page.set_viewport_size({"width": 1280, "height": 906})
            for name in ("overview", "topics", "session"):
                page.goto(base_url + paths[name])
                page.screenshot(path=IMAGES_DIRECTORY / f"{name}.png")
            return
        for mode, (scheme, width) in DISPLAY_MODES.items():
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 800})
            for name, path in paths.items():
                page.goto(base_url + path)
                page.screenshot(path=Path(output_directory) / f"{name}-{mode}.png", full_page=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
