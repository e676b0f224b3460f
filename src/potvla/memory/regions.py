"""Regions: boxes that a task file gives by coordinates, fixed in the odometry frame or attached to an object."""

import math
from dataclasses import replace

import numpy as np

from potvla.geometry import Array, Box, make_pose
from potvla.memory.motion import Motion
from potvla.memory.snapshot import ObjectState
from potvla.plan.schema import Region


def create_region_state(name: str, region: Region, parent: ObjectState | None, T_base_world: Array) -> ObjectState:
    """Return a region as an object in the base frame. A part of ``parent`` is known only as well as that object is."""
    box = Box(np.add(region.min, region.max) / 2, np.subtract(region.max, region.min), region.yaw)
    if parent is None:
        return ObjectState(
            name,
            box.transform(T_base_world),
            visible=True,
            confidence=1.0,
            is_confirmed_by_depth=True,
            motion=Motion.STATIC,
            rest_duration=math.inf,
            is_region=True,
        )
    part = replace(parent, name=name, round=False, detection=None, image_box=None, geometry=None, is_region=True)
    if parent.travel is None:
        return part
    _, start, end, rotation = parent.travel
    moved = box.transform(make_pose(rotation, end - rotation @ start))
    travel = parent.travel._replace(start=box.xyz, end=moved.xyz)
    return replace(part, box=moved.transform(T_base_world), sigma=parent.tracking_sigma, travel=travel)
