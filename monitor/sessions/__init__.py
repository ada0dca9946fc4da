"""Session state changes, search and export."""
