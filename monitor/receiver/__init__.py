"""The OTLP/HTTP receiver: it stages redacted spans, and assembles them into turns."""
