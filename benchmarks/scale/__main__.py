"""Times every feature, and prints one table: `python -m benchmarks.scale URL...`.

Each URL is a database from `benchmarks.fill`, to which this adds labels and sessions.
`--projects COUNT` times the scrape of many small projects instead.
"""

import argparse
import asyncio
import logging
import re
import sys

import structlog

from benchmarks.scale import daemon, interfaces
from benchmarks.scale.fixture import open_fixture
from benchmarks.scale.many_projects import print_scrape_times

PARTS = {
    "cli": interfaces.measure_commands,
    "python": interfaces.measure_python_calls,
    "console": interfaces.measure_requests,
    "jobs": daemon.measure_jobs,
    "daemon": daemon.measure_daemon,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urls", nargs="*", metavar="URL")
    parser.add_argument("--part", action="append", choices=PARTS, help="default: all")
    parser.add_argument("--match", default="", help="only commands, calls and pages that match")
    parser.add_argument("--cpu", action="store_true", help="CPU time, without PostgreSQL's own")
    parser.add_argument("--projects", type=int, metavar="COUNT")
    options = parser.parse_args()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    if options.projects:
        asyncio.run(print_scrape_times(options.projects))
        return

    columns = []
    for url in options.urls:
        with open_fixture(url, re.compile(options.match), uses_cpu_time=options.cpu) as fixture:
            cells = {}
            for part in options.part or PARTS:
                for name, cell in PARTS[part](fixture):
                    print(f"{fixture.title}: {name}: {cell}", file=sys.stderr)
                    cells[name] = cell
            columns.append((fixture.title, cells))
    print("| Work |", " | ".join(title for title, _ in columns), "|")
    print("|---|" + "--:|" * len(columns))
    for name in dict.fromkeys(name for _, cells in columns for name in cells):
        print(f"| {name} |", " | ".join(cells.get(name, "") for _, cells in columns), "|")


if __name__ == "__main__":
    main()
