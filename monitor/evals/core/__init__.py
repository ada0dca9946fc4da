"""Suite definitions, grading and comparison of eval runs. No I/O."""
