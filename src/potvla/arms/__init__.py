"""The hand of any serial arm with a gripper, from its kinematic chain and its joint states."""
