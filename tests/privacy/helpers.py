from sqlalchemy import select

from monitor.storage import schema, text_index


def dump_database(db):
    """Return every row of every table as one string."""
    tables = [*schema.metadata.sorted_tables, text_index.documents]
    with db.begin_read() as tx:
        return repr([tx.execute(select(table)).all() for table in tables])
