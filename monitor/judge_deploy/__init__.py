"""Deployment of judges to LangSmith."""
