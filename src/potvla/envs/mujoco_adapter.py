"""Observations from any MuJoCo model: its cameras, the masks of a plan's objects, and its grippers."""

import math
from collections.abc import Callable, Mapping, Sequence

import mujoco
import numpy as np

from potvla.envs.gripper import Gripper
from potvla.envs.model_names import get_element_id, label_geoms
from potvla.envs.renderer import SceneRenderer
from potvla.errors import PotvlaError
from potvla.geometry import Array, invert_pose, make_pose, make_yaw_matrix
from potvla.observation import Detection, Observation, Side
from potvla.plan.schema import Plan, normalize_query

Physics = tuple[mujoco.MjModel, mujoco.MjData]


class MujocoAdapter:
    """Renders for itself, so the environment needs no depth or segmentation option. The odometry frame is the world.

    Args:
        get_physics: Returns the current model and data. A reset may replace them.
        cameras: Camera names. A task file's ``box`` and ``point`` are pixels of the first one.
        grippers: By hand side. Without them, the monitor infers grasps and releases from depth.
        bodies: For a query, the name of its body or geom, or the names of several look-alikes. By default a query is
            a body's name, with spaces for underscores.
        base_body: The robot's base. The base frame is at floor height under it.
        base_yaw_rad: From that body's x axis to the direction that the robot faces.
        size: Image width and height in pixels.
        geom_groups: The geom groups that cameras see.
        color: Whether to render colour, which only a segmenter, an ``ask`` predicate or a recording needs.
        masks: Whether observations carry the simulator's masks. Without them, the monitor needs a segmenter.
    """

    def __init__(
        self,
        get_physics: Callable[[], Physics],
        cameras: str | Sequence[str],
        grippers: Mapping[Side, Gripper] | None = None,
        *,
        bodies: Mapping[str, str | Sequence[str]] | None = None,
        base_body: str = "world",
        base_yaw_rad: float = 0.0,
        size: tuple[int, int] = (320, 240),
        geom_groups: tuple[int, ...] = (0, 1, 2),
        color: bool = False,
        masks: bool = True,
    ) -> None:
        self.get_physics, self.cameras = get_physics, (cameras,) if isinstance(cameras, str) else tuple(cameras)
        if not self.cameras or len(set(self.cameras)) < len(self.cameras):
            raise PotvlaError(f"cameras: expected one or more distinct names, got {cameras!r}")
        if len(size) != 2 or not all(isinstance(side, int) and 16 <= side <= 4096 for side in size):
            raise PotvlaError(f"size: expected a width and a height of 16 to 4096 pixels, got {size!r}")
        self.grippers, self.color, self.masks = dict(grippers or {}), color, masks
        self._bodies, self._size, self._geom_groups = dict(bodies or {}), size, geom_groups
        self._base_body, self._base_yaw_rad = base_body, base_yaw_rad
        self._renderer: SceneRenderer | None = None
        self._queries: list[str] = []
        self._geom_labels = np.full(1, -1)

    def reset(self, plan: Plan) -> None:
        """Start an episode, after the environment's own reset."""
        model, _ = self.get_physics()
        queries = {
            normalize_query(spec.query): spec.query for spec in plan.objects.values() if spec.query and self.masks
        }
        self._queries, labels = label_geoms(model, list(queries.values()), self._bodies)
        self._geom_labels = np.append(labels, -1)  # The background's geom id, -1, selects the last entry.
        self._camera_ids = [get_element_id(model, "camera", name) for name in self.cameras]
        self._base_id = get_element_id(model, "body", self._base_body)
        if not (self._renderer and self._renderer.model is model):
            self.close()
            self._renderer = SceneRenderer(model, *self._size, self._geom_groups)

    def get_time(self) -> float:
        return float(self.get_physics()[1].time)

    def read_observations(self) -> list[Observation]:
        """Return one observation for each camera."""
        assert self._renderer is not None
        model, data = self.get_physics()
        T_world_base = self._get_base_pose(model, data)
        T_base_world = invert_pose(T_world_base)
        hands = {side: gripper.read_hand(model, data, T_base_world) for side, gripper in self.grippers.items()}
        observations = []
        for name, camera_id in zip(self.cameras, self._camera_ids, strict=True):
            view = self._renderer.render_view(data, camera_id, self.color)
            labels = self._geom_labels[view.geom_ids]
            found = [Detection(query, labels == label) for label, query in enumerate(self._queries)]
            observations.append(
                Observation(
                    t=float(data.time),
                    camera=view.camera,
                    color=view.color,
                    depth=view.depth,
                    T_base_cam=T_base_world @ view.T_world_cam,
                    T_world_base=T_world_base,
                    hands=hands,
                    detections=[each for each in found if each.mask.any()] if self.masks else None,
                    camera_id=name,
                )
            )
        return observations

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()
        self._renderer = None

    def _get_base_pose(self, model: mujoco.MjModel, data: mujoco.MjData) -> Array:
        planes = data.geom_xpos[model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE), 2]
        (x, y, _), rotation = data.xpos[self._base_id], data.xmat[self._base_id]
        yaw = math.atan2(rotation[3], rotation[0]) + self._base_yaw_rad
        return make_pose(make_yaw_matrix(yaw), (x, y, min(planes.tolist(), default=0.0)))
