"""Plug-ins for LeRobot's commands: a processor step, a rollout strategy, a camera and a simulated arm."""
