"""Judge selection, prompts and response parsing. No I/O."""
