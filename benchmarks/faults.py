"""The long fault test: `python -m benchmarks.faults [sqlite|postgresql]`. It mounts a tmpfs."""

import argparse
import logging
import time

from tests.faults.injector import run_fault_injection

DIALECTS = ("sqlite", "postgresql")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dialects", nargs="*", choices=DIALECTS, help="default: both")
    parser.add_argument("--count", type=int, default=20_000, help="the number of conversations")
    parser.add_argument("--kills", type=int, default=50)
    options = parser.parse_args()
    logging.disable()  # The fake servers' server reports each reply that they break off.
    for dialect in options.dialects or DIALECTS:
        start_time = time.monotonic()
        outcome = run_fault_injection(dialect, options.count, options.kills, fault_interval=2.5)
        print(
            f"{dialect}: equal to an undisturbed run, "
            f"in {time.monotonic() - start_time:.0f} s. {outcome}",
            flush=True,
        )


if __name__ == "__main__":
    main()
