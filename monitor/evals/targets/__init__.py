"""The agents that an eval can call."""
