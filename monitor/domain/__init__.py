"""Shared types and rules. No I/O."""
