"""The pure rules of the health checks."""
