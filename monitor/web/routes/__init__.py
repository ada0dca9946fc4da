"""One route module for each entry of `pages.CONSOLE_PAGES`, and one for the JSON API."""
