"""Which hand holds which object, and what a hand or a moving object may have disturbed."""

import math
from collections.abc import Sequence
from itertools import permutations

from potvla.config import MonitorConfig
from potvla.geometry import Array, Box, Vector, invert_pose
from potvla.memory.motion import Motion
from potvla.memory.track import Disturbance, Track
from potvla.observation import Side
from potvla.perception.depth_frame import DepthFrame
from potvla.perception.visibility import Visibility

_SLIP_M = 0.015
"""How far beyond the grasp radius a held object may be seen before it counts as left behind."""


class HandTracker:
    """Attributes are replaced, never changed in place, so a shallow copy is a snapshot."""

    def __init__(self, config: MonitorConfig) -> None:
        self._config = config
        self._poses: dict[Side, Array] = {}
        self._grasp_points: dict[Side, Vector] = {}
        self._holding: set[Side] = set()
        self._closing: set[Side] = set()

    def is_near(self, box: Box, radius: float | None = None) -> bool:
        """Whether a grasp point is within ``radius``, by default the contact radius, of a box."""
        radius = radius or self._config.contact_radius_m
        return any(box.distance(point) < radius for point in self._grasp_points.values())

    def may_touch(self, track: Track) -> bool:
        """Whether a hand is near the object or, with its data missing, may still be carrying it."""
        return self.is_near(track.box) or (track.attachment is not None and track.motion.state is not Motion.STATIC)

    def is_empty_hand(self, track: Track) -> bool:
        """Whether the track lies at the grasp point of a hand that holds nothing, so that it may be that hand."""
        empty_points = (point for side, point in self._grasp_points.items() if side not in self._holding)
        return any(track.box.distance(point) < self._config.grasp_radius_m for point in empty_points)

    def propagate_tracks(self, frame: DepthFrame, tracks: Sequence[Track]) -> None:
        """Before association: move held objects with their hand, or release them.

        A hand that the frame does not report has released nothing. Its object is followed by masks alone.
        """
        hands, previous_poses = frame.observation.hands, self._poses
        self._poses = {side: frame.T_world_base @ hand.T_base_hand for side, hand in hands.items()}
        self._grasp_points = {side: T[:3, 3].tolist() for side, T in self._poses.items()}
        holding = {side for side, hand in hands.items() if hand.holding}
        self._closing, self._holding = holding - self._holding, holding
        for track in [track for track in tracks if track.attachment]:
            if sides := [side for side in track.held_by if side in holding and side in previous_poses]:
                T_new_old = self._poses[sides[0]] @ invert_pose(previous_poses[sides[0]])
                for contents in [other for other in tracks if not other.attachment and _is_carried_by(other, track)]:
                    contents.carry(T_new_old, frame)
                track.carry(T_new_old, frame)
            remaining = tuple(side for side in track.held_by if side in holding or side not in hands)
            is_reported = bool(holding.intersection(remaining))
            if remaining != track.held_by or is_reported != track.follows_hand:
                track.set_hands(remaining, is_reported=is_reported)

    def update_grasps(self, tracks: Sequence[Track]) -> None:
        """After association: a hand holds the object that is in it, and not one that is seen elsewhere."""
        radius = self._config.grasp_radius_m
        for side in sorted(self._holding):
            point = self._grasp_points[side]
            held = next((track for track in tracks if side in track.held_by), None)
            if held and held.box.distance(point) > radius + _SLIP_M:
                held.set_hands(tuple(other for other in held.held_by if other != side))
            elif not held:
                # A hand that passes an occluded object with something else in it does not take that along.
                candidates = [
                    track
                    for track in tracks
                    if (track.detection_index is not None or side in self._closing)
                    and track.visibility is not Visibility.ABSENT
                    and track.box.distance(point) < radius
                ]
                if candidates:
                    track = min(candidates, key=lambda each: (each.label.is_unsupported, _get_grasp_cost(each, point)))
                    track.set_hands((*track.held_by, side))
        if len(self._holding) == 2:
            self._merge_grasps([track for track in tracks if self._holding.intersection(track.held_by)])

    def mark_disturbed(self, tracks: Sequence[Track]) -> None:
        """Mark the unseen objects that a hand or a moving object has come near."""
        unseen = [t for t in tracks if t.bounds is None and not t.attachment and t.disturbance is Disturbance.NONE]
        movers = [t for t in tracks if not t.is_settled and t.visibility is not Visibility.ABSENT] if unseen else []
        for track in unseen:
            if self.is_near(track.box) or (
                not track.model.is_large and any(_can_reach(mover, track) for mover in movers)
            ):
                track.mark_disturbed()

    def _merge_grasps(self, held: Sequence[Track]) -> None:
        """A hand on the rim of what the other hand carries holds that too, and not an item in it that it touches."""
        for item, carrier in permutations(held, 2):
            point, box = self._grasp_points[item.held_by[0]], carrier.box
            is_at_edge = math.dist(box.xyz[:2], point[:2]) > 0.35 * min(box.sides[:2])
            is_on_rim = is_at_edge and box.distance(point) < self._config.grasp_radius_m
            if _is_carried_by(item, carrier) and is_on_rim and not _encloses(item, point):
                carrier.set_hands(carrier.held_by + item.held_by)
                item.set_hands((), is_release=False)
                return


def _can_reach(mover: Track, track: Track) -> bool:
    """Where a held object goes is known; a loose one may bounce."""
    reach = max(mover.box.sides) / 2 + 0.012 if mover.attachment else max(mover.box.sides)
    return track.box.distance(mover.box.xyz) < reach


def _is_carried_by(track: Track, carrier: Track) -> bool:
    """Whether the track is much smaller than the carrier, and lies in it or on it."""
    if track.visibility is Visibility.ABSENT or track.box.diagonal > 0.6 * carrier.box.diagonal:
        return False
    is_within_height = carrier.box.bottom - 0.06 < track.box.bottom < carrier.box.top + 0.02  # A held basket may droop.
    return is_within_height and carrier.box.distance((*track.box.xyz[:2], carrier.box.xyz[2])) == 0


def _encloses(track: Track, point: Vector) -> bool:
    """Whether the point lies in the ellipsoid within the box, padded by a centimetre. The box's corners may be air."""
    offsets = zip(track.box.offset(point), track.box.sides, strict=True)
    return math.hypot(*(offset / (side / 2 + 0.01) for offset, side in offsets)) < 1


def _get_grasp_cost(track: Track, point: Vector) -> float:
    """A hand inside a basket holds the ball in it, not the basket."""
    return track.box.distance(point) + 0.2 * math.dist(track.box.xyz, point) + 0.2 * track.box.diagonal
