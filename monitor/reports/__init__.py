"""Reports on the metrics of a project for a period."""
