"""From a trace source to stored turns."""
