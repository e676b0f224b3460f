"""Random scenes for the built-in tasks."""
