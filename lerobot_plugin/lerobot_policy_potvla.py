"""LeRobot's commands import this module at start-up. Each import below registers its types."""

import potvla.groot.configuration_potvla
import potvla.plugins.camera
import potvla.plugins.sim_arm
import potvla.plugins.strategy  # noqa: F401
