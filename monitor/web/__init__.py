"""The web console and its JSON API. See docs/reference/console.md."""
