"""The time of every feature, by the size and the kind of the database. See `__main__`."""
