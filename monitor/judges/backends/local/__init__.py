"""The embedded judge's backend."""
