"""The LangSmith source, its client and its feedback writer."""
