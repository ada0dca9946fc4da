"""The drop detector, its baseline and cause attribution. No I/O."""
