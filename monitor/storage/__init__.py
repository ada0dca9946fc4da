"""The database engine, every table, and the queries that features share.

Each module holds the statements for one subject, as functions that take a connection, and works
on both SQLite and PostgreSQL. The caller chooses the transaction, with `Database.begin_read`,
`Database.begin_write` or `Database.lock_project`.
"""
