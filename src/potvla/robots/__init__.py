"""Implementations of the ``Robot`` protocol."""
