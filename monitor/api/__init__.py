"""The Python API. The `monitor` package exports its public names."""
