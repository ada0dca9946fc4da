"""The session state machine and sampling. No I/O."""
