"""The weekly summary of a project."""
