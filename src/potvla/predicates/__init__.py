"""Evaluates the predicates of a task file on the memory: true, false or unknown."""
