"""From masks and depth to 3D evidence."""
