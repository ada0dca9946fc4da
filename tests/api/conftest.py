from tests.support.migrated import sqlite_url as sqlite_url
