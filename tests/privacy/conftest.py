from tests.calibration.conftest import harness as harness
from tests.calibration.conftest import multi_database_harness as multi_database_harness
from tests.support.migrated import sqlite_url as sqlite_url
