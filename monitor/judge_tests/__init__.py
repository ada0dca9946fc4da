"""Validation, testing and scaffolding of judges."""
