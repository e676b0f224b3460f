"""Decides when depth alone no longer supports the memory, so that the segmenter is worth its cost."""

import math
from collections.abc import Collection

from potvla.memory.label import TrackStatus
from potvla.memory.motion import Motion
from potvla.memory.object_memory import ObjectMemory
from potvla.memory.track import Disturbance, Event, Track
from potvla.perception.depth_frame import DepthFrame
from potvla.perception.visibility import Visibility

_RETRY_INTERVAL_S = 1.0
"""Between attempts to find an object that stays missing, or is only partly known."""
_OCCLUDED_INTERVAL_S = 3.0
_VERIFIED_LIFT_M = 0.03
_HAND_OCCLUSION_M = 0.12
_MAX_CANDIDATE_HIT_WEIGHT = 4.0


def needs_masks(memory: ObjectMemory, active_names: Collection[str]) -> bool:
    """Whether the next frame should be segmented. ``active_names`` are the objects that are being judged."""
    frame = memory.frame
    if frame is None or memory.regrounded_names:
        return True
    bindings, mask_age = memory.bindings, frame.t - memory.segmented_t
    return any(
        mask_age >= _get_interval(memory, frame, bindings.get(name), name in active_names) for name in memory.specs
    )


def _get_interval(memory: ObjectMemory, frame: DepthFrame, track: Track | None, is_active: bool) -> float:
    """Return the longest acceptable time between masks for one object, in seconds."""
    if track is None:
        return 0.0 if is_active else _RETRY_INTERVAL_S
    visibility, status = track.visibility, track.label.status
    search_interval = 0.0 if frame.t - track.seen_t < 2 * _RETRY_INTERVAL_S else _RETRY_INTERVAL_S / 3
    if visibility is Visibility.ABSENT or track.label.is_unsupported or status is TrackStatus.REJECTED:
        return search_interval if is_active else _RETRY_INTERVAL_S
    is_in_view = visibility in (Visibility.DETECTED, Visibility.DEPTH_ONLY)
    if is_in_view and status is not TrackStatus.CONFIRMED and not (track.attachment and track.label.is_repeated):
        return 0.0
    if not is_active:
        return math.inf
    if attachment := track.attachment:  # One mask after the lift shows that it came along, and how it lies in the hand.
        if attachment.carried_distance < _VERIFIED_LIFT_M < math.dist(track.box.xyz, attachment.origin):
            return 0.5 if visibility is Visibility.OUT_OF_VIEW else 0.0
        return (
            0.0 if not attachment.is_reported else _RETRY_INTERVAL_S if visibility is Visibility.CHANGED else math.inf
        )
    # Depth cannot tell a flat object from the surface under it.
    is_flat = track.box.sides[2] < 3 * frame.get_depth_sigma(math.dist(track.box.xyz, frame.camera_position))
    if track.traits.is_animate or visibility is Visibility.CHANGED or Event.AMBIGUOUS in track.events:
        return 0.0
    if track.model.is_large:
        return math.inf if visibility is Visibility.OUT_OF_VIEW else _RETRY_INTERVAL_S
    if track.disturbance is Disturbance.RELEASED or track.motion.state is Motion.MOVING:
        return search_interval
    if is_in_view and (is_flat or track.label.undetected_weight):
        return 0.0
    if visibility is Visibility.OCCLUDED:
        if memory.hands.is_near(track.box, _HAND_OCCLUSION_M):
            return _OCCLUDED_INTERVAL_S
        if _has_new_candidate(memory, track):
            return 0.0
        # An object that moves towards the camera occludes its own last position, so segment at once and then back off.
        max_interval = 0.5 if track.disturbance is Disturbance.DISTURBED else _OCCLUDED_INTERVAL_S
        return min(0.5 * (frame.t - track.seen_t), max_interval)
    if visibility is Visibility.OUT_OF_VIEW:
        return math.inf
    if sum(track.model.estimate.is_known) < 5:
        return min(0.1 * track.label.hit_weight, memory.config.max_mask_age_s)
    return memory.config.max_mask_age_s


def _has_new_candidate(memory: ObjectMemory, track: Track) -> bool:
    """Whether the last masks showed a new, unnamed object of its query, which it may turn out to be."""
    return any(
        new.detected_t == memory.segmented_t
        and new.label.hit_weight < _MAX_CANDIDATE_HIT_WEIGHT
        and new.id not in track.distinct_ids
        for group in memory.groups.values()
        if track in group.tracks
        for new in group.select_unnamed(group.tracks)
    )
