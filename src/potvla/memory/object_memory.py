"""The object memory (section 3.1 of the paper): the plan's names, bound to tracks that persist."""

import copy
import math
from collections.abc import Collection, Hashable, Mapping, Sequence

from potvla.config import MonitorConfig
from potvla.errors import PotvlaError
from potvla.files import describe_unknown
from potvla.memory import association, screening
from potvla.memory.attachment import HandTracker
from potvla.memory.hints import PixelHint
from potvla.memory.object_model import Traits
from potvla.memory.regions import create_region_state
from potvla.memory.snapshot import ObjectState, Snapshot, create_state
from potvla.memory.track import Track
from potvla.memory.track_group import TrackGroup
from potvla.perception.depth_frame import DepthFrame
from potvla.perception.ego_motion import SceneKeyframe
from potvla.perception.mask_roi import find_bounds
from potvla.perception.measurement import Measurement, measure_objects
from potvla.plan.schema import ObjectSpec, normalize_query

_HAND_SHADOW_M = 0.1
"""Within this distance of a hand, a missing mask is no surprise, and depth may show the hand."""
_MIN_WEIGHT = 1e-3


class ObjectMemory:
    def __init__(
        self, objects: Mapping[str, ObjectSpec], config: MonitorConfig, animate_names: Collection[str]
    ) -> None:
        """``animate_names`` are the objects that move by themselves."""
        self.config = config
        self.specs: Mapping[str, ObjectSpec] = {}
        """Of the objects that have a query."""
        self.objects: Mapping[str, ObjectSpec] = {}
        """The same with the regions, in the plan's order."""
        self.groups: dict[str, TrackGroup] = {}
        """By their query's phrase."""
        self.add_objects(objects, animate_names)
        self.hands = HandTracker(config)
        self.frame: DepthFrame | None = None
        self.segmented_t = -math.inf
        """When a segmenter last looked at a frame."""
        self.regrounded_names: frozenset[str] = frozenset()
        """At the next masks, each of these names that is unseen goes to the nearest object that it could be."""
        self._hints: dict[str, PixelHint] | None = None
        # These are replaced, never changed in place, so that a fork can share them.
        self._frames: Mapping[str | None, DepthFrame] = {}
        self._segmented_times: Mapping[str | None, float] = {}
        self._keyframes: Mapping[str | None, SceneKeyframe | None] = {}
        self._rejections: Mapping[str, str] = {}

    @property
    def tracks(self) -> list[Track]:
        return [track for group in self.groups.values() for track in group.tracks]

    @property
    def bindings(self) -> dict[str, Track]:
        return {name: track for group in self.groups.values() for name, track in group.bindings.items()}

    def add_objects(self, objects: Mapping[str, ObjectSpec], animate_names: Collection[str] = ()) -> None:
        """Add the new ones among ``objects``, which also lists those that the memory has."""
        new_names: dict[str, list[str]] = {}
        for name, spec in objects.items():
            if spec.query and name not in self.specs:
                new_names.setdefault(normalize_query(spec.query), []).append(name)
        for query, names in new_names.items():
            traits = [Traits(objects[name].flat, objects[name].soft, name in animate_names) for name in names]
            group = self.groups.setdefault(query, TrackGroup(Traits(*map(any, zip(*traits, strict=True))), self.config))
            group.names = [*group.names, *names]
        self.objects, self.specs = objects, {name: spec for name, spec in objects.items() if spec.query}

    def update(self, frame: DepthFrame) -> None:
        """Take in a frame: predict, measure, associate, update, create tracks, and bind names."""
        hints, weight = self.get_hints(frame), self._register_frame(frame)
        self.predict(frame)
        measurements, unchanged, rejections = screening.measure_detections(frame, self.groups)
        unmatched = {
            query: self._update_tracks(group, frame, measurements[query], unchanged[query], weight)
            for query, group in self.groups.items()
        }
        for query, group in self.groups.items():
            for measurement in sorted(unmatched[query], key=lambda measurement: -measurement.score):
                if reason := screening.find_rejection(measurement, group, self.groups.values()):
                    rejections.setdefault(query, reason)
                else:
                    group.create_track(measurement, self.hands.is_near(measurement.box))
            group.update_bindings(frame, self.hands, hints, self.regrounded_names)
        self.hands.update_grasps(tracks := self.tracks)
        self.hands.mark_disturbed(tracks)
        if frame.observation.detections is not None:
            self.segmented_t, self.regrounded_names, self._rejections = frame.t, frozenset(), rejections

    def predict(self, frame: DepthFrame) -> None:
        """Advance the tracks to a frame's time, odometry and hands, without looking at its images."""
        previous, self.frame, tracks = self.frame or frame, frame, self.tracks
        lacks_odometry = frame.observation.T_world_base is None
        has_moved = lacks_odometry and self._detect_ego_motion(frame)
        has_moved |= lacks_odometry != (previous.observation.T_world_base is None)
        # Odometry errs by a fraction of each step, and of each turn as seen from the base.
        (cos, _, _, x), (sin, _, _, y), (_, _, _, z), _ = previous.T_base_world.dot(frame.T_world_base).tolist()
        step, turn = math.hypot(x, y, z), abs(math.atan2(sin, cos))
        for track in tracks:
            lever = turn and math.dist(track.box.xyz[:2], frame.T_world_base[:2, 3])
            drift = self.config.odometry_sigma_per_m * math.hypot(step, turn * lever)
            track.predict(max(frame.t - previous.t, 0.0), drift if drift > 1e-9 else 0.0)
            if has_moved and not track.attachment:
                track.invalidate_position()
        self.hands.propagate_tracks(frame, tracks)

    def create_snapshot(self, signature: Hashable = None) -> Snapshot:
        """Freeze the named tracks, in the last frame's base frame."""
        frame = self.frame
        if frame is None:
            return Snapshot(0.0, {name: ObjectState(name) for name in self.objects}, {})
        states = {}
        for query, group in self.groups.items():
            for name in group.names:
                track, rejection = group.bindings.get(name), self._rejections.get(query)
                if track is None:
                    states[name] = ObjectState(name, rejection=rejection)
                else:
                    rejection = None if track.bounds else rejection or screening.describe_mismatch(track, group)
                    states[name] = create_state(name, track, frame, group.has_rival(track), rejection)
        recent = [each for each in self._frames.values() if each.t >= frame.t - self.config.max_camera_lag_s]
        objects = {
            name: create_region_state(name, spec.region, states.get(spec.parent or ""), frame.T_base_world)
            if spec.region
            else states[name]
            for name, spec in self.objects.items()
        }
        hands, camera_id = frame.observation.hands, frame.observation.camera_id
        return Snapshot(frame.t, objects, hands, signature, None, recent, frame.T_base_world, camera_id)

    def bind(self, name: str, detection_index: int) -> None:
        """Bind a name to the object under one of the last frame's detections."""
        group, frame = self.get_group(name), self.frame
        detections = (frame.observation.detections if frame else None) or ()
        if frame is None or not 0 <= detection_index < len(detections):
            raise PotvlaError(f"detection {detection_index}: the last frame has {len(detections)} detections")
        track = next((track for track in group.tracks if track.detection_index == detection_index), None)
        if track is None:
            bounds, flat_indices = (
                find_bounds(detections[detection_index].mask),
                [detection_index] * group.traits.is_flat,
            )
            measurements = measure_objects(frame, {detection_index: bounds} if bounds else {}, flat_indices)
            if not measurements:
                raise PotvlaError(f"detection {detection_index}: there is too little depth under its mask")
            group.forget(name)
            track = group.create_track(measurements[detection_index], is_touched=False)
        group.bind(name, track)

    def forget(self, name: str) -> None:
        self.get_group(name).forget(name)
        self._hints = self._hints and {other: hint for other, hint in self._hints.items() if other != name}

    def get_group(self, name: str) -> TrackGroup:
        if name not in self.specs:
            raise PotvlaError(
                describe_unknown("object with a query" if name in self.objects else "object", name, self.specs)
            )
        return self.groups[normalize_query(self.specs[name].query)]

    def fork(self) -> "ObjectMemory":
        """Return an independent copy."""
        memory = copy.copy(self)
        memory.groups, memory.hands = (
            {query: group.fork() for query, group in self.groups.items()},
            copy.copy(self.hands),
        )
        return memory

    def _register_frame(self, frame: DepthFrame) -> float:
        """Store a frame as its camera's latest. Return its share of one independent observation."""
        camera_id, previous = frame.observation.camera_id, self._frames.get(frame.observation.camera_id)
        previous_t = previous.t if previous else -math.inf
        self._frames = {**self._frames, camera_id: frame}
        if frame.observation.detections is not None:
            previous_t = self._segmented_times.get(camera_id, -math.inf)
            self._segmented_times = {**self._segmented_times, camera_id: frame.t}
        return min(max((frame.t - previous_t) / self.config.correlation_time_s + 1e-7, _MIN_WEIGHT), 1.0)

    def _update_tracks(
        self,
        group: TrackGroup,
        frame: DepthFrame,
        measurements: Sequence[Measurement],
        unchanged: Mapping[Track, Measurement],
        weight: float,
    ) -> list[Measurement]:
        """Update each track of a group, with its mask or by depth. Return the measurements that fit none."""
        tracks = [track for track in group.tracks if track not in unchanged]
        matches, unmatched = association.associate(tracks, measurements, self.config)
        group.measurements = {**unchanged, **{track: measurement for track, measurement, _ in matches}}
        for track, measurement in unchanged.items():
            track.record_detection(measurement, weight)
        for track, measurement, innovation in matches:
            track.update_with_mask(measurement, innovation, weight, self.hands.may_touch(track))
        for track in tracks:
            if track not in group.measurements:
                track.update_without_mask(frame, weight, self.hands.is_near(track.box, _HAND_SHADOW_M))
        return unmatched

    def _detect_ego_motion(self, frame: DepthFrame) -> bool:
        keyframe = self._keyframes.get(frame.observation.camera_id)
        has_moved = keyframe is not None and keyframe.has_changed(frame)
        if has_moved or keyframe is None:
            self._keyframes = {**self._keyframes, frame.observation.camera_id: SceneKeyframe.from_frame(frame)}
        return has_moved

    def get_hints(self, frame: DepthFrame) -> dict[str, PixelHint]:
        if self._hints is None:
            self._hints = {name: PixelHint(name, spec, frame) for name, spec in self.specs.items() if spec.pixel}
        return self._hints
