"""Built-in tasks, their scenes, teachers and scoring."""
