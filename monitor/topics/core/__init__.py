"""Clustering, keywords and ranking, with no I/O."""
