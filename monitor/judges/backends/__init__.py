"""The model runtimes that answer a judge's prompt."""
