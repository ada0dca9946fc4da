"""Loading and calling judges."""
