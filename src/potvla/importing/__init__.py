"""Converts RGB-D sources to recordings: the shared pipeline, and directories of images."""
