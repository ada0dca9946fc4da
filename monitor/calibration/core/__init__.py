"""Label sampling and rate correction. No I/O."""
