"""The statistics of a comparison, with no I/O."""
