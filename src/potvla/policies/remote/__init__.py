"""Policies in another process: the GR00T and openpi protocols."""
