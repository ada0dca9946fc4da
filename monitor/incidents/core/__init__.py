"""The pure rules of incidents."""
