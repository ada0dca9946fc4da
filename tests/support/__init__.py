"""Fake servers, real servers and builders that tests and benchmarks share."""
