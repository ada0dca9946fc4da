"""Incidents: the drops, floor breaches and health conditions that belong together."""
