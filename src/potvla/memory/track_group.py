"""The tracks of one query, and the plan's names that are bound to them.

Look-alikes that the plan does not name get tracks too, so that they cannot be mistaken for the named objects.
"""

import copy
import math
from collections.abc import Collection, Iterable, Mapping

from potvla.config import MonitorConfig
from potvla.memory import association
from potvla.memory.attachment import HandTracker
from potvla.memory.hints import PixelHint
from potvla.memory.label import TrackStatus
from potvla.memory.object_model import Traits
from potvla.memory.track import Track
from potvla.perception.depth_frame import DepthFrame
from potvla.perception.measurement import Measurement
from potvla.perception.visibility import Visibility

_MAX_UNNAMED_COUNT = 16
_PUSH_RADIUS_M = 0.15
"""How far a hand may have pushed an object between two frames."""
_SINGLE_MASK_TIMEOUT_S = 1.5
"""How long an unnamed track is kept that rests on one mask, which may have been invented."""


class TrackGroup:
    def __init__(self, traits: Traits, config: MonitorConfig) -> None:
        self.traits, self._config = traits, config
        self.names: list[str] = []
        self.tracks: list[Track] = []
        self.bindings: dict[str, Track] = {}
        self.measurements: dict[Track, Measurement] = {}
        """Of the current frame."""
        self._last_id = 0

    def create_track(self, measurement: Measurement, is_touched: bool) -> Track:
        self._last_id += 1
        track = Track(self._last_id, self.traits, measurement, is_touched, self._config)
        self.tracks.append(track)
        self.measurements[track] = measurement
        return track

    def bind(self, name: str, track: Track) -> None:
        """Bind a name on the user's word. If the track has another name, the two names swap."""
        previous = self.bindings.pop(name, None)
        for other in [other for other, bound in self.bindings.items() if bound is track]:
            del self.bindings[other]
            if previous:
                self.bindings[other] = previous
                previous.confirm_identity()
        self.bindings[name] = track
        track.confirm_identity()

    def forget(self, name: str) -> None:
        if track := self.bindings.pop(name, None):
            self.tracks.remove(track)

    def fork(self) -> "TrackGroup":
        """Return an independent copy."""
        group, copies = copy.copy(self), {track: track.fork() for track in self.tracks}
        group.tracks, group.bindings = list(copies.values()), {name: copies[t] for name, t in self.bindings.items()}
        return group

    def select_unnamed(self, tracks: Iterable[Track]) -> list[Track]:
        named = set(self.bindings.values())
        return [track for track in tracks if track not in named]

    def has_rival(self, track: Track) -> bool:
        """Whether an undetected object may be the look-alike that has appeared elsewhere since it was last seen."""
        if track.visibility in (Visibility.DETECTED, Visibility.DEPTH_ONLY) or track.attachment:
            return False
        return any(
            other.id > track.id
            and other.id not in track.distinct_ids
            and other.seen_t > track.seen_t
            and other.label.is_repeated
            and other.label.status in (TrackStatus.TENTATIVE, TrackStatus.CONFIRMED)
            and other.model.diagonal < 2 * track.model.diagonal
            for other in self.select_unnamed(self.tracks)
        )

    def update_bindings(
        self, frame: DepthFrame, hands: HandTracker, hints: Mapping[str, PixelHint], regrounded: Collection[str]
    ) -> None:
        """Find lost objects again, bind free names, and delete tracks that no longer matter."""
        for name in regrounded:
            if name in self.bindings and self.bindings[name].is_swappable and frame.observation.detections is not None:
                self.bindings[name].confirm_identity()
        if len(self.tracks) > 1 or len(self.bindings) < len(self.names):
            self._reidentify_tracks(hands, regrounded if frame.observation.detections is not None else ())
            self._rebind_doubtful_names(hints)
            self._bind_free_names(frame, hints)
            self._record_distinct_tracks()
            self._delete_tracks(frame.t)

    def _reidentify_tracks(self, hands: HandTracker, regrounded: Collection[str]) -> None:
        """Let lost objects, named or not, take over the new tracks that they must be."""
        names = {track: name for name, track in self.bindings.items()}
        undetected = [t for t in self.tracks if t not in self.measurements and (t in names or t.label.is_repeated)]
        for track in undetected:
            # A tracker that loses its object often settles on the gripper.
            candidates = {
                new: self.measurements[new]
                for new in self.select_unnamed(self.measurements)
                if new.id > track.id or track.label.is_unsupported or names.get(track) in regrounded
                if not hands.is_empty_hand(new)
                or (hands.is_near(track.box, _PUSH_RADIUS_M) and new.model.diagonal < 1.2 * track.model.diagonal)
            }
            if not candidates:
                continue
            force, new = names.get(track) in regrounded and not track.is_confirmed_by_depth, None
            if force or association.is_lost(track):
                # An unnamed track that arose since, and was never seen beside this one, may be this one on its way.
                rivals = [
                    other
                    for other in undetected
                    if other is not track and association.is_lost(other)
                    if other in names or other.id < track.id or other.id in track.distinct_ids
                ]
                new = association.find_successor(track, candidates, rivals, self._config, force)
            keeps_shape = new is not None and not track.label.is_unsupported
            if new := new or _find_replacement(track, candidates, self._config):
                for other in self.measurements if keeps_shape and not force else ():
                    if other is not new and other.label.is_repeated and association.is_on_path(other, track, new):
                        other.mark_ambiguous(is_permanent=True)
                        track.mark_ambiguous(is_permanent=True)
                self.tracks.remove(new)
                self.measurements[track] = self.measurements.pop(new)
                track.reacquire(new, self.measurements[track], keeps_shape)

    def _rebind_doubtful_names(self, hinted: Collection[str]) -> None:
        """Move a name from an object that was never confirmed to one that the segmenter keeps finding."""
        for name, track in list(self.bindings.items()):
            if track.label.status in (TrackStatus.DOUBTFUL, TrackStatus.REJECTED) and name not in hinted:
                rivals = [t for t in self.select_unnamed(self.tracks) if t.bounds and t.label.is_repeated]
                best = max(rivals, key=lambda rival: rival.label.support, default=None)
                if best and best.label.support > 1.5 * track.label.support and not track.attachment:
                    self.bindings[name] = best

    def _bind_free_names(self, frame: DepthFrame, hints: Mapping[str, PixelHint]) -> None:
        """Without a hint in the task file, bind the masks with the highest scores, from left to right."""
        free_names = [name for name in self.names if name not in self.bindings]
        for name in [name for name in free_names if name in hints]:
            free_names.remove(name)
            u, v = hints[name].get_pixel(frame)
            distances = {
                track: math.dist((u, v), ((left + right) / 2, (top + bottom) / 2))
                for track in self.select_unnamed(self.measurements)
                for left, top, right, bottom in [self.measurements[track].bounds]
                if left <= u <= right and top <= v <= bottom
            }
            if distances:
                self.bind(name, min(distances, key=distances.__getitem__))
        bounds = {track: self.measurements[track].bounds for track in self.select_unnamed(self.measurements)}
        best = sorted(bounds, key=lambda track: (-track.label.score, bounds[track]))[: len(free_names)]
        self.bindings |= zip(free_names, sorted(best, key=bounds.__getitem__), strict=False)

    def _record_distinct_tracks(self) -> None:
        """Objects that are seen at one time, apart from each other, are never taken for each other."""
        existing_ids = frozenset(track.id for track in self.tracks)
        for track in self.measurements:
            new_ids = {
                other.id
                for other in self.measurements
                if other.id not in track.distinct_ids and not association.is_adjacent(track, other)
            }
            track.mark_distinct(track.distinct_ids & existing_ids | new_ids)

    def _delete_tracks(self, t: float) -> None:
        for rank, track in enumerate(sorted(self.select_unnamed(self.tracks), key=lambda track: -track.seen_t)):
            is_lost = association.is_lost(track)
            is_spurious = not track.label.is_repeated and (is_lost or t - track.detected_t > _SINGLE_MASK_TIMEOUT_S)
            if (
                is_spurious
                or (is_lost and t - track.seen_t > self._config.track_timeout_s)
                or rank >= _MAX_UNNAMED_COUNT
            ):
                self.tracks.remove(track)


def _find_replacement(track: Track, candidates: Mapping[Track, Measurement], config: MonitorConfig) -> Track | None:
    """Return an object that keeps being seen at the track's position while no mask fits it: its box must be wrong."""
    if not track.label.is_missed:
        return None
    for new, measurement in candidates.items():
        is_steady = new.label.is_repeated and new.id not in track.distinct_ids
        is_fuller = new.model.is_size_known or new.box.diagonal > track.box.diagonal
        is_plausible = not track.model.is_size_known or (
            association.has_compatible_size(track, measurement, config)
            and not track.model.is_part(measurement.upright_fit.faces)
        )
        if is_steady and is_fuller and is_plausible and association.is_adjacent(track, new):
            return new
    return None
