"""Topics: what users came for, found by clustering, and the order in which to fix them."""
