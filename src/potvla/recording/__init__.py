"""RGB-D frames on disk."""
