"""Wall time of the session list: `python -m benchmarks.search URL...`

Fill each database first with `python -m benchmarks.fill URL 1000000`. A page that omits a slow
count fetches it from the API afterwards, and that request is timed too.
"""

import html
import re
import statistics
import sys
import time

import httpx

from benchmarks.fill import COMMON_WORD, RARE_WORD
from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.web.server import serve_console

REPEAT_COUNT = 3
QUERIES = (
    "",
    "resolution=unresolved&segment=department=hr",
    "resolution=unresolved&failure_reason=tool_failure",
    "resolution=unresolved&failure_reason=tool_failure&since=24h",
    "resolution=confirmed&handed_off=true",
    "q=zeppelin",
    "q=ORD-0000777",
    f"q={RARE_WORD}",
    f"q={RARE_WORD} {COMMON_WORD}&resolution=unresolved",
    "q=term400",
    "q=badge approval",
    f"q={COMMON_WORD}",
    f"q={COMMON_WORD}&since=24h",
    f"q={COMMON_WORD}&resolution=unresolved&since=24h",
    f"q={COMMON_WORD}&resolution=unresolved&segment=department=hr",
    'q="does not work"',
    'q="work not"',
)


def time_request(client, url, repeat_count):
    """Return the median milliseconds of `repeat_count` requests, and the last response."""
    samples = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        response = client.get(url).raise_for_status()
        samples.append(1000 * (time.perf_counter() - start))
    return statistics.median(samples), response


def measure_database(database_url):
    settings = Settings.model_construct(database_url=database_url, web_port=0)
    with (
        AppContext.from_settings(settings) as context,
        serve_console(context) as base_url,
        httpx.Client(base_url=base_url, timeout=300, trust_env=False) as client,
    ):
        print(f"{context.db}\n| Query | Matches | Page, ms | Later count, ms |")
        client.get(f"/sessions?q={RARE_WORD}")
        for query in QUERIES:
            page_milliseconds, page = time_request(client, f"/sessions?{query}", REPEAT_COUNT)
            if match := re.search(r'data-count-url="(.*?)"', page.text):
                milliseconds, response = time_request(client, html.unescape(match[1]), 1)
                total, count_time = f"{response.json()['total']:,}", f"{milliseconds:.0f}"
            else:
                total, count_time = re.search(r"([\d,]+) (matching )?session", page.text)[1], ""
            print(f"| `{query}` | {total} | {page_milliseconds:.0f} | {count_time} |", flush=True)


if __name__ == "__main__":
    for url in sys.argv[1:]:
        measure_database(url)
