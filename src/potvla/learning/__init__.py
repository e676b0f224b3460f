"""Demonstrations, the network and its training."""
