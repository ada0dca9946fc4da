"""OpenTelemetry spans as a source of traces."""
