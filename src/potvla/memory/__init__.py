"""Object records that persist."""
