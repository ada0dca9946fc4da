"""SQL for labels and user outcomes."""
