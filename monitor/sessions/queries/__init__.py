"""The SQL for searching sessions."""
