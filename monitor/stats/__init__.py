"""Estimates and statistical tests. No I/O."""
