"""Messages, their payloads and the retry policy."""
