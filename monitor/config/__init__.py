"""Settings, and loading of configuration files."""
