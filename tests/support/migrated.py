"""A `sqlite_url` fixture that copies a migrated database. Import it into a conftest.py."""

import shutil

import pytest

from monitor.storage.database import Database


@pytest.fixture
def sqlite_url(tmp_path, tmp_path_factory):
    template = tmp_path_factory.getbasetemp() / "migrated.sqlite"
    if not template.exists():
        Database(f"sqlite:///{template}").close()
    return f"sqlite:///{shutil.copy(template, tmp_path / 'monitor.db')}"
