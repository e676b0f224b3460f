"""The G1's joint layout and rates. This module does not import MuJoCo."""

WAIST = slice(0, 3)
ARMS = {"left": slice(3, 10), "right": slice(10, 17)}
FINGERS = {"left": slice(17, 24), "right": slice(24, 31)}
"""Slices of ``potvla.action.JOINTS``."""
CONTROL_PERIOD_S, FRAME_PERIOD_S = 0.02, 0.2
MAX_BASE_SPEED = (1.2, 1.0, 2.5)
"""Forward, lateral and yaw. Faster odometry is treated as a jump."""
STANDING_HEIGHT = 0.74
"""The nominal pelvis height, in metres."""
