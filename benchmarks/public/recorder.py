"""Collects an ending's states while it is simulated, and renders them only if the ending is kept."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import mujoco
import numpy as np

from potvla.envs import MonitorWrapper
from potvla.envs.model_geometry import compute_vertices
from potvla.geometry import Array
from potvla.plan.schema import Plan
from public.cache import Ending, TaskCache
from public.labels import Label, compute_label

FRAME_PERIOD_S = 0.2
START_FRAME_COUNT = 3
_REST_FRAME_COUNT, _MAX_SETTLING_FRAME_COUNT = 6, 20
_MAX_REST_STEP_M = 0.0005
"""Objects that move less between two frames are at rest, and their view is reused. The noise is drawn anew."""
_SCENE_RADIUS_M = 3.0
"""robosuite stores the objects that a task does not use far away."""


class Frame(NamedTuple):
    t: float
    qpos: Array
    markers: Array
    """(N, 3, 3): for each body, the points 3 cm along its axes."""
    holding: bool
    check: bool


class Recorder:
    """Belongs to one reset of an environment. ``joint_ids`` are the joints of the objects that the task manipulates."""

    def __init__(
        self, env: MonitorWrapper, plan: Plan, cache: TaskCache, check: Callable[[], bool], joint_ids: Sequence[int]
    ) -> None:
        self.adapter, self.check_success, self.joint_ids = env.adapter, check, joint_ids
        self.model, self.data = self.adapter.get_physics()
        self.frames: list[Frame] = []
        self._plan, self._cache = plan, cache
        self._views: list[tuple[Frame, int]] = []
        self._body_ids = np.flatnonzero(np.linalg.norm(self.data.xpos, axis=1) < _SCENE_RADIUS_M)
        self._is_manipulated = np.isin(self._body_ids, self.model.jnt_bodyid[list(joint_ids)])
        self.adapter.reset(plan)

    def add_frame(self, holding: bool, delay_s: float = FRAME_PERIOD_S) -> None:
        """Add the current state, ``delay_s`` after the previous frame."""
        mujoco.mj_forward(self.model, self.data)
        t = round(self.frames[-1].t + delay_s, 3) if self.frames else 0.0
        markers = (self.data.xpos[:, :, None] + 0.03 * self.data.xmat.reshape(-1, 3, 3))[self._body_ids]
        self.frames.append(Frame(t, self.data.qpos.copy(), markers, holding, self.check_success()))

    def settle(self, advance: Callable[[], None]) -> bool:
        """Call ``advance`` and add a frame until the objects have rested for over a second. Return whether they did."""
        rest_count = 0
        for _ in range(_MAX_SETTLING_FRAME_COUNT):
            advance()
            self.add_frame(holding=False)
            step = np.abs(self.frames[-1].markers - self.frames[-2].markers)[self._is_manipulated].max()
            rest_count = rest_count + 1 if step < _MAX_REST_STEP_M else 0
            if rest_count == _REST_FRAME_COUNT:
                return True
        return False

    def compute_label(self) -> Label:
        checks = [(frame.t, frame.check) for frame in self.frames]
        return compute_label(self.model, self.data, self.check_success, self.joint_ids, checks)

    def store_ending(self, label: Label) -> None:
        frames = [(frame.t, self._render_view(frame), frame.check) for frame in self.frames]
        self.data.qpos[:] = self.frames[-1].qpos
        mujoco.mj_kinematics(self.model, self.data)
        centers = {}
        for body_id in self.model.jnt_bodyid[list(self.joint_ids)]:
            points = compute_vertices(self.model, self.data, body_id, (0, 1, 2))
            centers[self.model.body(body_id).name] = ((points.min(axis=0) + points.max(axis=0)) / 2).round(4).tolist()
        plan = self._plan.model_dump(mode="json", exclude_none=True, by_alias=True)
        self._cache.endings.append(Ending(plan, frames, *label, centers))

    def _render_view(self, frame: Frame) -> int:
        for other, index in reversed(self._views):
            if other.holding == frame.holding and np.abs(other.markers - frame.markers).max() < _MAX_REST_STEP_M:
                return index
        self.data.qpos[:] = frame.qpos
        mujoco.mj_forward(self.model, self.data)
        observations = self.adapter.read_observations()
        hands = {side: replace(hand, holding=frame.holding) for side, hand in observations[0].hands.items()}
        self._views.append((frame, self._cache.add_view([replace(each, hands=hands) for each in observations])))
        return self._views[-1][1]
