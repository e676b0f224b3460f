"""The ground truth of one episode, in the scene frame: the table top is z = 0 and the camera is on the -y side."""

from dataclasses import dataclass, field
from math import inf
from typing import Any, Literal

import numpy as np
from numpy.random import Generator

from .shapes import FINGER, FINGER_THICKNESS, PALM, Shape
from .trajectory import Trajectory
from .transforms import Array, make_pose

HandData = Literal["present", "absent", "dropout"]


class RejectedSampleError(Exception):
    """The sampled layout violates a constraint, and the scene must be sampled again."""


@dataclass(eq=False)
class Body:
    """A shape in motion. Bodies with ``is_segmented`` get masks."""

    shape: Shape
    trajectory: Trajectory
    is_segmented: bool = True


@dataclass(eq=False)
class Scene:
    """Filled in by a scene generator. The plan's objects are the bodies ``item`` and, if present, ``goal``."""

    rng: Generator
    hand_data: HandData
    bodies: dict[str, Body] = field(default_factory=dict)
    subtasks: list[dict[str, Any]] = field(default_factory=list)
    gripper: Trajectory = field(default_factory=lambda: Trajectory(np.eye(4)))
    finger_openings: list[tuple[float, float]] = field(default_factory=list)
    """(time, distance between the fingers), interpolated linearly."""
    holding_interval: tuple[float, float] = (inf, inf)
    goal_time: float = inf
    """When a successful ending meets its goal."""
    fixed_duration: float | None = None
    """Set if the episode ends while the item is moving."""

    def add_body(self, name: str, shape: Shape, pose: Array, is_segmented: bool = True) -> Trajectory:
        """Add a body at ``pose`` and return its trajectory."""
        self.bodies[name] = Body(shape, Trajectory(pose), is_segmented)
        return self.bodies[name].trajectory

    def add_subtask(self, subtask_type: str, goal_role: str | None = None, **fields: Any) -> None:
        """Append a subtask whose target is ``item``, and whose ``goal_role`` is ``goal``."""
        roles = {"target": "item"} | ({goal_role: "goal"} if goal_role else {})
        self.subtasks.append({"name": subtask_type, "type": subtask_type, "roles": roles, **fields})

    def sample_pose(self) -> Array:
        """Return a pose at the origin with a random yaw."""
        return make_pose(yaw=self.rng.uniform(-np.pi, np.pi))

    def get_motion_end_time(self) -> float:
        return max(self.gripper.end_time, *(body.trajectory.end_time for body in self.bodies.values()))

    def get_posed_shapes(self, time: float) -> dict[str, tuple[Shape, Array]]:
        """Return the shape and pose of each body and gripper link at ``time``."""
        posed_shapes = {name: (body.shape, body.trajectory.get_pose(time)) for name, body in self.bodies.items()}
        gripper_pose = self.gripper.get_pose(time)
        offset = (np.interp(time, *zip(*self.finger_openings, strict=True)) + FINGER_THICKNESS) / 2
        return posed_shapes | {
            "palm": (PALM, gripper_pose),
            "left_finger": (FINGER, gripper_pose @ make_pose(y=offset)),
            "right_finger": (FINGER, gripper_pose @ make_pose(y=-offset)),
        }
