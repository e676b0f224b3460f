"""GR00T N1.7 with object tokens, as the LeRobot policy ``potvla``. LeRobot finds each part by its file's name."""

from potvla.groot.draccus_patch import patch_argument_types

# LeRobot imports plug-ins before it builds its parser.
patch_argument_types()
