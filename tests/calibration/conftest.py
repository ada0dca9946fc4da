import pytest

from tests.calibration.helpers import CalibrationHarness
from tests.support.migrated import sqlite_url as sqlite_url


@pytest.fixture
def harness(sqlite_url):
    """A harness on SQLite."""
    calibration_harness = CalibrationHarness(sqlite_url)
    yield calibration_harness
    calibration_harness.db.close()


@pytest.fixture
def multi_database_harness(database_url):
    """A harness on each supported database."""
    calibration_harness = CalibrationHarness(database_url)
    yield calibration_harness
    calibration_harness.db.close()
