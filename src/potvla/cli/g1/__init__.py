"""The commands for a Unitree G1."""
