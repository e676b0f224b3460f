"""Language models for planning, replanning and visual questions."""
