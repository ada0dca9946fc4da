"""Planning of a judge deployment. No I/O."""
