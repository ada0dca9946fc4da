"""Comparison of two releases, segments or periods."""
