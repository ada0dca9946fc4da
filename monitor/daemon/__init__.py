"""Start-up, scheduling and diagnostics of the daemon."""
