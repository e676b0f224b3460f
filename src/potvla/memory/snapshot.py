"""The memory as its readers get it: frozen, and in the base frame."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from potvla.geometry import Array, Box, Vector, transform_points
from potvla.memory.box_filter import BoxEstimate
from potvla.memory.label import TrackStatus
from potvla.memory.motion import Motion
from potvla.memory.surface_model import SurfaceModel
from potvla.memory.track import Disturbance, Event, Track
from potvla.observation import Hand, Side
from potvla.perception.depth_frame import DepthFrame
from potvla.perception.faces import find_bottom_face
from potvla.perception.measurement import Shape
from potvla.perception.visibility import Visibility

_CONFIDENCE_HALF_LIFE_S = 6.0
_SHAPE_ERROR_FRACTION = 0.02
"""The centre's error from rounded and unsampled edges, as a fraction of the box's diagonal."""
_UNSEEN_MOTION_M_S = 0.1
"""How fast the error grows for an object that was last seen moving, or was released or touched since."""
_MAX_UNSEEN_MOTION_M = 0.3


class Geometry(NamedTuple):
    """An object's oriented box and surface. Its methods give results in the base frame."""

    estimate: BoxEstimate
    surface: SurfaceModel
    T_base_world: Array

    def get_rotation(self) -> Array:
        return self.T_base_world[:3, :3] @ self.estimate.rotation

    def get_points(self, is_latest: bool = False) -> Array:
        """Return the (N, 3) surface points that have been seen: in all views, or in the latest alone."""
        points = self.surface.latest.get_local_points() if is_latest else self.surface.get_local_points(self.estimate)
        center = transform_points(self.T_base_world, self.estimate.center)
        return points @ self.get_rotation().T + center

    @property
    def is_bottom_observed(self) -> bool:
        return self.estimate.is_known[find_bottom_face(self.estimate.rotation)]

    @property
    def is_top_observed(self) -> bool:
        return self.estimate.is_known[find_bottom_face(self.estimate.rotation) - 3]

    @property
    def is_bottom_known(self) -> bool:
        """Whether the bottom was observed, or inferred from the surrounding surface."""
        return self.estimate.is_height_inferred or self.is_bottom_observed

    def count_unknown_sides(self) -> int:
        """Return how many of the four side faces were never observed."""
        vertical_axis = find_bottom_face(self.estimate.rotation) % 3
        return sum(not is_known for face, is_known in enumerate(self.estimate.is_known) if face % 3 != vertical_axis)

    def get_hidden_sigma(self, is_horizontal: bool = False) -> float:
        """Return the centre's standard deviation that is due to faces that were never observed, in metres."""
        vertical_axis = find_bottom_face(self.estimate.rotation) % 3 if is_horizontal else None
        return math.hypot(*(sigma for axis, sigma in enumerate(self.estimate.hidden_sigmas) if axis != vertical_axis))


class Travel(NamedTuple):
    """An object's motion since it was first seen, in the odometry frame. Seeing more of it changes both centres."""

    identity: object
    """The same object for two states only if their ``start`` is that of one track."""
    start: Vector
    end: Vector
    rotation: Array


@dataclass(frozen=True, eq=False)
class ObjectState:
    """One object of the plan. Lengths are metres in the base frame, and durations seconds."""

    name: str
    box: Box | None = None
    """The upright box around it: None until it is first seen; afterwards, where it is or last was."""
    round: bool = False
    visible: bool = False
    """A mask shows it or, in a frame without masks, depth follows it."""
    confidence: float = 0.0
    sigma: float = 0.0
    """Bounds the error of the centre: at most 5% of errors exceed three times this."""
    tracking_sigma: float = 0.0
    """The part of ``sigma`` that varies from frame to frame: without calibration and unseen faces."""
    age: float = 0.0
    """Since it was last seen."""
    detection: int | None = None
    image_box: tuple[float, float, float, float] | None = None
    """Left, top, right and bottom, as fractions of the image."""
    held_by: tuple[Side, ...] = ()
    gone: bool = False
    """Depth shows its position empty, or the base has moved without odometry."""
    ambiguous: bool = False
    is_confirmed_by_depth: bool = False
    """Depth shows it in place, even if the segmenter has missed it."""
    carried_distance: float = 0.0
    """How far it has been seen to move with the hand that holds it."""
    lift_height: float = 0.0
    """Of its centre above the lowest position in which it has rested."""
    was_held: bool = False
    displacement: float = 0.0
    """Of its centre from where it was first seen."""
    vertical_speed: float = 0.0
    motion: Motion = Motion.UNKNOWN
    rest_duration: float = 0.0
    speed_bound: float = math.inf
    disturbance: Disturbance = Disturbance.NONE
    events: Event = Event.NONE
    rejection: str | None = None
    """Why a mask of its query was not taken for it."""
    shape: Shape = Shape.BOX
    geometry: Geometry | None = field(default=None, repr=False)
    travel: Travel | None = field(default=None, repr=False)
    is_region: bool = False
    """The task file gives its box, so it has no surface."""

    @property
    def located(self) -> Box | None:
        """Its box, if its position is known."""
        return None if self.gone else self.box

    @cached_property
    def surface_points(self) -> Array:
        return self.geometry.get_points() if self.geometry else np.zeros((0, 3))


@dataclass(frozen=True, eq=False)
class Snapshot:
    t: float
    objects: Mapping[str, ObjectState]
    hands: Mapping[Side, Hand]
    signature: Hashable = None
    """Equal for two frames only if their depth is."""
    stale: str | None = None
    """Why the frame is no evidence, if it is repeated, late or out of sync."""
    world_frames: Sequence[DepthFrame] = ()
    """The latest frame of each camera."""
    T_base_world: Array | None = None
    camera_id: str | None = None
    """Of the frame that it was taken after."""

    @cached_property
    def frames(self) -> list[DepthFrame]:
        """``world_frames``, with points in the base frame."""
        return [
            DepthFrame(replace(frame.observation, T_world_base=self.T_base_world @ frame.T_world_base), frame.config)
            for frame in self.world_frames
            if self.T_base_world is not None
        ]

    def clear_detections(self) -> "Snapshot":
        """Return the snapshot for a frame that was ignored, to which no detection index or event belongs."""
        objects = {name: replace(state, detection=None, events=Event.NONE) for name, state in self.objects.items()}
        return replace(self, objects=objects)

    def mark_stale(self, t: float, reason: str) -> "Snapshot":
        objects = {
            name: replace(state, visible=False, is_confirmed_by_depth=False, detection=None)
            for name, state in self.objects.items()
        }
        return Snapshot(t, objects, self.hands, stale=reason)


def create_state(
    name: str, track: Track, frame: DepthFrame, has_rival: bool = False, rejection: str | None = None
) -> ObjectState:
    """Freeze a track. ``has_rival`` says that a look-alike which it may be has appeared elsewhere."""
    age, bounds, estimate, status = frame.t - track.seen_t, track.bounds, track.model.estimate, track.label.status
    width, height = frame.camera.width, frame.camera.height
    is_absent, is_detected = track.visibility is Visibility.ABSENT, track.visibility is Visibility.DETECTED
    disturbance, tracking_sigma = track.disturbance, estimate.tracking_sigma
    if disturbance is Disturbance.NONE and (has_rival or track.visibility is Visibility.CHANGED):
        disturbance = Disturbance.DISTURBED
    may_have_moved = not track.attachment and (disturbance is not Disturbance.NONE or not track.is_settled)
    sigma = math.hypot(
        estimate.position_sigma,
        frame.config.extrinsic_sigma_m,
        _SHAPE_ERROR_FRACTION * track.box.diagonal,
        *estimate.hidden_sigmas,
        may_have_moved * min(_UNSEEN_MOTION_M_S * age, _MAX_UNSEEN_MOTION_M),
    )
    is_tied = Event.AMBIGUOUS in track.events or track.is_swappable or (has_rival and not is_absent)
    return ObjectState(
        name=name,
        box=track.box.transform(frame.T_base_world),
        round=track.model.shape is not Shape.BOX
        and (track.model.shape is Shape.SPHERE or abs(estimate.rotation[2, 2]) > 0.8),
        visible=is_detected or bounds is not None,
        confidence=0.0
        if is_absent
        else track.label.score * 0.5 ** (0.0 if track.attachment else age / _CONFIDENCE_HALF_LIFE_S),
        sigma=sigma,
        tracking_sigma=tracking_sigma,
        age=age,
        detection=track.detection_index,
        image_box=bounds and (bounds[0] / width, bounds[1] / height, bounds[2] / width, bounds[3] / height),
        held_by=track.held_by,
        gone=is_absent or status is TrackStatus.REJECTED,
        ambiguous=is_tied or (status is TrackStatus.DOUBTFUL and not track.attachment),
        is_confirmed_by_depth=is_detected or track.is_confirmed_by_depth,
        carried_distance=track.attachment.carried_distance if track.attachment else 0.0,
        lift_height=track.box.xyz[2] - track.lowest_rest_height,
        was_held=track.was_held,
        displacement=track.displacement,
        vertical_speed=estimate.mean.item(5),
        motion=track.motion.state,
        rest_duration=track.motion.rest_duration,
        speed_bound=track.motion.speed_bound,
        disturbance=disturbance,
        events=track.events,
        rejection=rejection,
        shape=track.model.shape,
        geometry=Geometry(estimate, track.model.surface, frame.T_base_world),
        travel=Travel(track.identity, track.initial_position, track.box.xyz, track.model.total_rotation),
    )
