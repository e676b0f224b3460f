"""Predicates, statuses and recoveries."""
