"""Grasp parameters for each object category, from ``tools/search_grasps.py``."""

from typing import NamedTuple

from scipy.spatial.transform import Rotation

from potvla.geometry import Array
from potvla.observation import Side


class Grasp(NamedTuple):
    """The right hand's pose relative to the grasp point on the object's top, along the base axes.

    Units are metres and radians. One hand grasps the centre of the top. With two, the left hand mirrors the right.
    """

    x: float
    y: float
    z: float
    roll: float
    pitch: float
    yaw: float
    approach_x: float
    approach_y: float
    """The hand descends at this offset from the grasp, and then closes the gap."""
    sink: float
    """The depth of the object's bottom below the destination's rim at release."""

    def get_rotation(self, side: Side) -> Array:
        sign = 1 if side == "right" else -1
        return Rotation.from_euler("xyz", (sign * self.roll, self.pitch, sign * self.yaw)).as_matrix()


GRASPS = {
    "ball": Grasp(-0.003, 0.002, -0.016, -0.846, 0.177, 0.17, 0.0, 0.0, 0.0),
    "box": Grasp(-0.004, -0.009, -0.045, -0.219, -0.096, -0.032, -0.013, -0.011, 0.033),
    "cup": Grasp(-0.014, -0.002, -0.022, -0.055, -0.073, 0.17, -0.015, -0.019, 0.017),
    "can": Grasp(-0.004, -0.013, -0.018, -0.321, 0.08, 0.085, -0.01, -0.014, 0.012),
    "bottle": Grasp(-0.004, -0.006, -0.06, -0.1, -0.05, 0.05, -0.013, -0.013, 0.0),
    "coffee": Grasp(-0.006, -0.004, -0.033, -0.1, -0.05, 0.05, -0.013, -0.016, 0.0),
    "handle": Grasp(-0.006, -0.007, -0.016, -0.064, 0.034, -0.201, -0.024, -0.015, -0.002),
    "garment": Grasp(-0.007, 0.0, -0.018, -1.532, 0.461, 0.24, -0.003, -0.007, -0.042),
    "hamper": Grasp(-0.01, 0.004, -0.017, -1.537, 0.624, 0.655, -0.003, -0.003, -0.001),
    "cart": Grasp(0.015, 0.0, -0.015, -1.5, 0.35, 0.1, 0.0, 0.0, 0.0),
}
"""By object category."""
TWO_HANDED = frozenset({"hamper", "cart"})
