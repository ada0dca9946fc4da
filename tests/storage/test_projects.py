from contextlib import closing
from copy import replace

import pytest

from monitor.domain.signals import Scale, YesNo
from monitor.storage import projects
from monitor.storage.database import Database


@pytest.fixture
def db(database_url):
    with closing(Database(database_url)) as db:
        yield db


@pytest.fixture
def project_id(db):
    with db.begin_write() as tx:
        return projects.get_or_create_project(tx, "support").id


@pytest.fixture
def apply_update(db, project_id):
    """A function that calls `update(tx, project, ...)` under the lock and returns the project."""

    def apply_update(update, *arguments):
        with db.lock_project(project_id) as (tx, project):
            update(tx, project, *arguments)
            return projects.get_project(tx, project_id)

    return apply_update


def test_lock_project_commits_on_exit_and_rolls_back_on_exception(db, project_id):
    with db.lock_project(project_id) as (tx, _):
        projects.add_unthreaded_runs(tx, project_id, 3)
        projects.add_unthreaded_runs(tx, project_id, -1)
    with pytest.raises(ZeroDivisionError), db.lock_project(project_id) as (tx, _):
        projects.add_unthreaded_runs(tx, project_id, 10)
        raise ZeroDivisionError
    with db.lock_project(project_id) as (_, project):
        assert project.unthreaded == 2


def test_signals_are_loaded_parsed_and_in_their_original_order(db, project_id):
    signals = frozendict(
        tone=Scale(type="scale", question="Was it polite?", anchors={1: "Rude"}),
        bug=YesNo(type="yes_no", question="Was a bug reported?"),
    )
    with db.lock_project(project_id) as (tx, project):
        assert project.signals == frozendict()
        projects.save_configuration(tx, replace(project, signals=signals))
    with db.lock_project(project_id) as (_, project):
        assert isinstance(project.signals, frozendict)
        assert list(project.signals.items()) == list(signals.items())
        assert project.changes == 1


def test_watermark_starts_at_the_first_advance_and_never_moves_back(apply_update):
    for read_until, expected in [(100, 100), (300, 300), (200, 300)]:
        project = apply_update(projects.advance_watermark, read_until)
        assert (project.read_from, project.live_from, project.read_until) == (100, 100, expected)


def test_backfill_sets_the_read_range_only_before_live_ingestion_starts(apply_update):
    project = apply_update(projects.finish_backfill, (100, 500))
    assert (project.read_from, project.live_from, project.read_until) == (100, None, 500)
    apply_update(projects.start_watermark, 400)
    project = apply_update(projects.finish_backfill, (50, 900))
    assert (project.read_from, project.live_from, project.read_until) == (100, 400, 400)


def test_backfill_cursor_never_moves_back(apply_update):
    for cursor, expected in [(100, 100), (300, 300), (200, 300)]:
        assert apply_update(projects.advance_backfill_cursor, cursor).backfill_cursor == expected


def test_accepted_drops_accumulate_and_increment_changes(apply_update):
    apply_update(projects.record_accepted_drops, ["tone", "resolution"], 100)
    project = apply_update(projects.record_accepted_drops, ["tone"], 200)
    assert (project.accepted, project.changes) == ({"tone": [100, 200], "resolution": [100]}, 2)
