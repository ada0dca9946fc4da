"""From an idle session to a stored verdict."""
