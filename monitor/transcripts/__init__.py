"""Trace parsing, transcript assembly and redaction. No I/O."""
