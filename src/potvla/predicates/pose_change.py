"""How far an object has moved and turned since a subtask started."""

import math

import numpy as np

from potvla.geometry import Array, Box, Vector, invert_pose, subtract_vectors
from potvla.memory.snapshot import ObjectState, Snapshot
from potvla.perception.measurement import Shape
from potvla.perception.visibility import Visibility, classify_visibility
from potvla.predicates.rotation_tracker import MIN_POINT_COUNT, RotationTracker, compute_angle

_MAX_VIEW_AGE_S = 4.0
"""Longer than a resting object goes unmeasured."""
_MAX_UNMOVED_M = 0.008
_MIN_SINKAGE_M, _MAX_SINKAGE_DRIFT_M = 0.004, 0.025


class PoseChange:
    """Follows one object from the first state that it is given. Vectors are in the odometry frame."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.is_complete = True
        """Whether the object has been followed from the start. If not, it may have moved more than is measured."""
        self._origin: tuple[object, Vector] | None = None
        self._start_box: Box | None = None
        self._top_points = np.zeros((0, 3))
        self._trackers: dict[str | None, RotationTracker] = {}
        self._surface: object = None

    def register_state(self, state: ObjectState, snapshot: Snapshot) -> None:
        """Take the starting position from ``state`` if there is none, or if the name has passed to another track."""
        if state.travel is None:
            self.is_complete = False
        elif self._origin is None or self._origin[0] is not state.travel.identity:
            is_complete = self.is_complete and self._origin is None
            self.reset()
            self.is_complete = is_complete
            self._origin = state.travel.identity, subtract_vectors(state.travel.end, state.travel.start)
            self._top_points = _get_top_points(state)
        if state.travel and state.box and self._origin and snapshot.T_base_world is not None:
            travel = subtract_vectors(subtract_vectors(state.travel.end, state.travel.start), self._origin[1])
            if math.hypot(*travel) < _MAX_UNMOVED_M:  # Until it moves, a fuller view only improves the starting box.
                box = state.box.transform(invert_pose(snapshot.T_base_world))
                self._start_box = Box(subtract_vectors(box.xyz, travel), box.sides, box.yaw)

    def compute_displacement(self, state: ObjectState) -> float | None:
        """Return the distance in metres from the starting position."""
        return math.dist(state.travel.end, self._start_box.xyz) if state.travel and self._start_box else None

    def compute_displacement_sigma(self, state: ObjectState, snapshot: Snapshot) -> float:
        """Return half of the change of the box's size, along its path or overall: either end may be misjudged."""
        if not (state.box and self._start_box) or snapshot.T_base_world is None:
            return 0.0
        box = state.box.transform(invert_pose(snapshot.T_base_world))
        path = box.centre - self._start_box.centre
        before, after = (np.ptp(each.get_corners() @ path) for each in (self._start_box, box))
        along_path = float(abs(after - before) / max(np.linalg.norm(path), _MAX_UNMOVED_M))
        return max(along_path, math.dist(sorted(box.sides), sorted(self._start_box.sides))) / 2

    def compute_sinkage(self, state: ObjectState, snapshot: Snapshot) -> float:
        """Return how far the top has descended, in metres. A button sinks into its housing: its box only shrinks."""
        top_points = _get_top_points(state)
        if not (len(top_points) and len(self._top_points)):
            return 0.0
        *sideways, depth = (np.median(self._top_points, axis=0) - np.median(top_points, axis=0)).tolist()
        if math.hypot(*sideways) > _MAX_SINKAGE_DRIFT_M:  # The old top is also absent once the object has slid away.
            return 0.0
        visibilities = (classify_visibility(frame, self._top_points, depth / 2) for frame in snapshot.world_frames)
        return depth if depth > _MIN_SINKAGE_M and Visibility.ABSENT in visibilities else 0.0

    def compute_rotation(self, state: ObjectState, snapshot: Snapshot) -> float | None:
        """Return the angle in radians of the rotation since the start, about any axis."""
        rotation = self._track_rotation(state, snapshot)
        return None if rotation is None else compute_angle(rotation)

    def compute_tilt(self, state: ObjectState, snapshot: Snapshot) -> float | None:
        """Return the angle in radians between the vertical and the axis that was vertical at the start."""
        rotation = self._track_rotation(state, snapshot)
        return None if rotation is None else math.acos(min(max(rotation[2, 2], -1.0), 1.0))

    def _track_rotation(self, state: ObjectState, snapshot: Snapshot) -> Array | None:
        """Return the rotation by the camera whose viewpoint has changed least. Two cameras overlap too little."""
        if state.geometry is None or state.travel is None or state.shape is Shape.SPHERE:
            return None
        surface, filter_rotation = state.geometry.surface, state.travel.rotation
        frame = next((f for f in snapshot.world_frames if f.observation.camera_id == snapshot.camera_id), None)
        is_new_view = surface is not self._surface and (state.visible or not self._trackers)
        if frame and is_new_view and len(surface.latest.points) >= MIN_POINT_COUNT:
            points, self._surface = surface.latest.points, surface
            if snapshot.camera_id in self._trackers:
                self._trackers[snapshot.camera_id].add_view(points, filter_rotation, frame)
            else:
                best = self._select_tracker(snapshot.t)
                rotation = best.predict_rotation(filter_rotation) if best else np.eye(3)
                self._trackers[snapshot.camera_id] = RotationTracker(points, rotation, filter_rotation, frame)
        tracker = self._select_tracker(max((each.t for each in self._trackers.values()), default=0.0))
        return tracker.predict_rotation(filter_rotation) if tracker else None

    def _select_tracker(self, t: float) -> "RotationTracker | None":
        def compute_cost(tracker: RotationTracker) -> tuple[bool, float]:
            return t - tracker.t > _MAX_VIEW_AGE_S, round(tracker.camera_travel, 1)

        return min(self._trackers.values(), key=compute_cost, default=None)


def _get_top_points(state: ObjectState) -> Array:
    """Return the highest points of the latest view, in the odometry frame."""
    if state.geometry is None:
        return np.zeros((0, 3))
    points = state.geometry.surface.core.points
    return points[points[:, 2] >= np.percentile(points[:, 2], 70)]
