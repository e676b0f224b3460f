"""Object templates at their nominal sizes, in metres and kilograms."""

from typing import NamedTuple

from potvla.robots.sim.shapes import Vector

SIZE_SPREAD = 0.15


class Item(NamedTuple):
    shape: str
    noun: str
    extent: Vector
    mass: float
    x: tuple[float, float] = (0.06, 0.26)
    y: tuple[float, float] = (-0.24, 0.24)
    """The placement ranges: x from the furniture's near edge, y to the left of its centre."""
    grasped: bool = True
    """The right hand needs clearance around the object."""
    confusable_with: str | None = None


BALL = Item("ball", "ball", (0.066, 0.066, 0.066), 0.058)
CHIP_BOX = Item("block", "box", (0.05, 0.062, 0.14), 0.1)
CUP = Item("cup", "cup", (0.076, 0.076, 0.1), 0.04)
CAN = Item("can", "can", (0.062, 0.062, 0.095), 0.1)
BOTTLE = Item("bottle", "bottle", (0.058, 0.058, 0.19), 0.2)
COFFEE = Item("can", "coffee", (0.068, 0.068, 0.115), 0.18)
GARMENT = Item("cloth", "garment", (0.12, 0.16, 0.05), 0.08, x=(0.1, 0.3), y=(-0.32, 0.32))
BASKET = Item("basket", "basket", (0.19, 0.24, 0.08), 0.5, x=(0.13, 0.33), y=(-0.2, 0.2), grasped=False)
LAUNDRY = Item("basket", "basket", (0.27, 0.31, 0.1), 0.8, x=(0.1, 0.3), y=(-0.3, 0.3), grasped=False)
HAMPER = Item("hamper", "hamper", (0.25, 0.25, 0.1), 0.2, x=(0.09, 0.29), y=(-0.15, 0.15), grasped=False)
TRAY = Item("counter", "tray", (0.16, 0.2, 0.02), 0.4, x=(0.08, 0.28), y=(-0.15, 0.15), grasped=False)
