"""The cost of a round of jobs by number of projects, and the limit on concurrent polls."""

import asyncio

import pytest
from sqlalchemy import event

from monitor.daemon.limiter import ExpiringSemaphore
from monitor.domain.durations import HOUR


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


async def test_query_count_is_linear_in_projects(pipeline):
    statements = []
    event.listen(pipeline.db.engine, "before_cursor_execute", lambda *_: statements.append(None))
    statements_per_project = []
    for project_count in (2, 12):
        names = [f"{project_count}-{index}" for index in range(project_count)]
        pipeline.update_settings(projects=names)
        for name in names:
            pipeline.add_turn("t", HOUR, project=name)
        statements.clear()
        assert await pipeline.run_once()
        statements_per_project.append(len(statements) / project_count)
    assert pipeline.openai.call_count == 14
    assert statements_per_project[1] < 1.1 * statements_per_project[0]


async def test_slots_are_limited_and_expire_once():
    semaphore = ExpiringSemaphore(2, hold_seconds=0.2)
    started_indexes = []

    async def hold_slot(index):
        async with semaphore.acquire_slot():
            started_indexes.append(index)
            await asyncio.Event().wait()

    for _ in range(2):  # A slot that was released twice would raise the limit in the second round.
        started_indexes.clear()
        tasks = [asyncio.create_task(hold_slot(index)) for index in range(3)]
        await asyncio.sleep(0)
        assert started_indexes == [0, 1]
        await asyncio.sleep(0.25)
        await asyncio.sleep(0.01)  # A late event loop runs both timers in one iteration.
        assert started_indexes == [0, 1, 2]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
