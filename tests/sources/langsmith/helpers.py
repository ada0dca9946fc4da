import time

from monitor.domain.durations import DAY

#: Outside the server's default window, so that a query without a time bound finds nothing.
BASE_TIME = float(int(time.time()) - 3 * DAY)


async def scan_refs(source, start=BASE_TIME, end=BASE_TIME + 3600):
    return [ref async for batch in source.scan_traces(start, end) for ref in batch]


async def read_traces(source, start=BASE_TIME, end=BASE_TIME + 3600):
    """Scan and fetch the range, and assert that each trace matches its ref."""
    refs = await scan_refs(source, start, end)
    traces = await source.fetch_traces(refs)

    def get_ref_fields(item):
        return item.id, item.thread_id, item.started_at, item.ended_at, item.fingerprint

    assert list(map(get_ref_fields, traces)) == list(map(get_ref_fields, refs))
    return traces


def add_turns(fake_langsmith, turn_count, interval=1.0, **options):
    return [
        fake_langsmith.add_turn(
            "support",
            f"t{index}",
            BASE_TIME + index * interval,
            f"ask {index}",
            f"reply {index}",
            **options,
        )
        for index in range(turn_count)
    ]
