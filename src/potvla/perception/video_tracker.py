"""A segmenter that follows each object through a video, with constant memory use."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations

from potvla.geometry import Array
from potvla.observation import Detection, Observation
from potvla.perception.crop_windows import Target
from potvla.perception.frame_masks import MIN_SCORE, FrameSegmentation
from potvla.perception.mask_roi import Bounds
from potvla.perception.mask_track import MaskTrack, ObjectMask
from potvla.perception.segmenter import Prompt, PromptKind
from potvla.perception.tracking_network import PixelBox, TrackingNetwork

DetectBoxes = Callable[[Array, Sequence[str]], Sequence[Sequence[PixelBox]]]
"""From an RGB image and queries to each query's boxes, best first."""
_DETECTION_INTERVAL_S = 1.0
_MIN_COLOR_OVERLAP = 0.5
"""The fraction of a mask's histogram that the object's known colours must explain, where its position does not."""
_MAX_DISTINCT_IOU = 0.7
_MIN_CONTINUOUS_IOU = 0.3


class VideoTracker:
    """Keeps one track for each prompt name and camera. One instance serves one video at a time."""

    def __init__(self, network: TrackingNetwork, detect_boxes: DetectBoxes) -> None:
        self._network, self._detect_boxes = network, detect_boxes
        self._tracks: dict[tuple[str | None, tuple[int, ...]], dict[str, MaskTrack]] = {}
        """By camera id and image shape, and then by name."""
        self._detection_times: dict[str | None, float] = {}

    def segment(self, observation: Observation, prompts: Sequence[Prompt]) -> list[Detection]:
        self._discard_tracks(prompts)
        frame = FrameSegmentation(self._network, observation.color)
        tracks = self._tracks.setdefault((observation.camera_id, observation.color.shape), {})
        masks = self._propagate_tracks(frame, tracks, prompts)
        masks |= self._prompt_from_memory(frame, prompts, masks)
        masks |= self._search_lost_objects(frame, tracks, masks)
        _drop_duplicates(masks, tracks)
        masks |= self._start_objects(frame, observation, prompts, masks)
        for name, track in tracks.items():
            track.update(masks.get(name))
        tracks |= {name: MaskTrack(mask) for name, mask in masks.items() if name not in tracks}
        return [
            Detection(prompt.query, mask.to_image(observation.color.shape[:2]), mask.score)
            for prompt in prompts
            if (mask := masks.get(prompt.name))
        ]

    def _discard_tracks(self, prompts: Sequence[Prompt]) -> None:
        names = {prompt.name for prompt in prompts if prompt.kind is not PromptKind.INITIAL}
        kept = {key: {name: tracks[name] for name in tracks if name in names} for key, tracks in self._tracks.items()}
        self._tracks = {key: tracks for key, tracks in kept.items() if tracks}
        if any(prompt.kind is PromptKind.INITIAL for prompt in prompts):
            self._detection_times.clear()

    def _list_tracks(self, name: str) -> list[MaskTrack]:
        """Return an object's track in each camera."""
        return [tracks[name] for tracks in self._tracks.values() if name in tracks]

    def _has_known_colors(self, name: str, mask: ObjectMask) -> bool:
        return any(track.compute_color_overlap(mask) >= _MIN_COLOR_OVERLAP for track in self._list_tracks(name))

    def _propagate_tracks(
        self, frame: FrameSegmentation, tracks: Mapping[str, MaskTrack], prompts: Sequence[Prompt]
    ) -> dict[str, ObjectMask]:
        """Look for each object around its last mask or, once it is lost, around the memory's box."""
        masks, targets = {}, {}
        for prompt in prompts:
            if (track := tracks.get(prompt.name)) is None:
                continue
            if track.last_mask.is_unchanged(frame.color):
                masks[prompt.name] = track.last_mask
            else:
                targets[prompt.name] = track.target._replace(box=(track.miss_count and prompt.box) or track.target.box)
        for window, names in frame.planner.group_targets(targets).items():
            masks |= self._propagate_in_window(frame, window, {name: tracks[name] for name in names})
        return masks

    def _propagate_in_window(
        self, frame: FrameSegmentation, window: Bounds, tracks: Mapping[str, MaskTrack]
    ) -> dict[str, ObjectMask]:
        masks = {}
        for name, first_pass in frame.propagate_masks(window, tracks).items():
            track = tracks[name]
            mask: ObjectMask | None = first_pass
            if first_pass.is_truncated:
                centered = frame.planner.select_window(Target.from_box(first_pass.bounds, track.target.size_px))
                mask = frame.propagate_masks(centered, {name: track}).get(name)
            # Once its object is hidden or outside the window, the network tends to select a similar one.
            is_continuous = mask and not track.miss_count and mask.compute_iou(track.last_mask) > _MIN_CONTINUOUS_IOU
            if mask and (is_continuous or self._has_known_colors(name, mask)):
                masks[name] = mask
        return masks

    def _prompt_from_memory(
        self, frame: FrameSegmentation, prompts: Sequence[Prompt], masks: Mapping[str, ObjectMask]
    ) -> dict[str, ObjectMask]:
        """Prompt again where depth shows an object that the network has lost, or has never seen in this camera.

        Depth cannot tell it from another object of its shape, so the mask must have its colours.
        """
        boxes = {
            prompt.name: prompt.box
            for prompt in prompts
            if prompt.box and prompt.kind is PromptKind.LOCATED and self._list_tracks(prompt.name)
            if not ((mask := masks.get(prompt.name)) and mask.count_inside(prompt.box))
        }
        accepted = {
            name: mask
            for name, mask in frame.segment_boxes(boxes, {}, self._network.input_size).items()
            if self._has_known_colors(name, mask) and _is_new_object(mask, masks.values())
        }
        return frame.add_memories(accepted)

    def _search_lost_objects(
        self,
        frame: FrameSegmentation,
        tracks: Mapping[str, MaskTrack],
        masks: Mapping[str, ObjectMask],
    ) -> dict[str, ObjectMask]:
        """Search one tile of a large image for each lost object, and the next tile at the next call."""
        found: dict[str, ObjectMask] = {}
        for name, track in tracks.items():
            if name not in masks and frame.planner.select_window(track.target) != (0, 0, *frame.planner.image_size):
                windows = frame.planner.list_search_windows(track.target)
                found |= self._propagate_in_window(frame, windows[track.miss_count % len(windows)], {name: track})
        return found

    def _start_objects(
        self,
        frame: FrameSegmentation,
        observation: Observation,
        prompts: Sequence[Prompt],
        masks: Mapping[str, ObjectMask],
    ) -> dict[str, ObjectMask]:
        """Segment the objects that no camera has a track of: by their box, their point or else their query."""
        new = [prompt for prompt in prompts if not self._list_tracks(prompt.name)]
        located = [prompt for prompt in new if prompt.kind is not PromptKind.PREDICTED]
        points = {prompt.name: prompt.point for prompt in located if prompt.point}
        boxes = {prompt.name: prompt.box for prompt in located if prompt.box}
        started = frame.segment_boxes(boxes, points, self._network.box_input_size)
        for name, point in points.items():
            others = [other for other_name, other in points.items() if other_name != name]
            if name not in boxes and (mask := frame.segment_point(point, others)):
                started[name] = mask
        unlocated = [prompt for prompt in new if not (prompt.box or prompt.point)]
        elapsed_s = abs(observation.t - self._detection_times.get(observation.camera_id, -math.inf))
        if unlocated and elapsed_s >= _DETECTION_INTERVAL_S:
            self._detection_times[observation.camera_id] = observation.t
            started |= self._detect_objects(frame, unlocated, {**masks, **started})
        return frame.add_memories(started)

    def _detect_objects(
        self,
        frame: FrameSegmentation,
        unlocated: Sequence[Prompt],
        masks: Mapping[str, ObjectMask],
    ) -> dict[str, ObjectMask]:
        """Give each of the ``unlocated`` prompts the best box of its query that no other object has."""
        queries = list(dict.fromkeys(prompt.query for prompt in unlocated))
        candidates = {
            query: list(boxes) for query, boxes in zip(queries, self._detect_boxes(frame.color, queries), strict=True)
        }
        found: dict[str, ObjectMask] = {}
        for prompt in unlocated:
            while prompt.name not in found and candidates[prompt.query]:
                box = {prompt.name: candidates[prompt.query].pop(0)}
                mask = frame.segment_boxes(box, {}, self._network.box_input_size).get(prompt.name)
                if mask and _is_new_object(mask, (*masks.values(), *found.values())):
                    found[prompt.name] = mask
        return found


def _is_new_object(mask: ObjectMask, others: Iterable[ObjectMask]) -> bool:
    return mask.score >= MIN_SCORE and all(mask.compute_iou(other) <= _MAX_DISTINCT_IOU for other in others)


def _drop_duplicates(masks: dict[str, ObjectMask], tracks: Mapping[str, MaskTrack]) -> None:
    """Of two names on one object, drop the one whose last mask overlaps it less."""

    def get_continuity(name: str) -> tuple[bool, float]:
        track = tracks.get(name)
        return (not track.miss_count, masks[name].compute_iou(track.last_mask)) if track else (False, 0.0)

    for first, second in combinations(list(masks), 2):
        if first in masks and second in masks and masks[first].compute_iou(masks[second]) > _MAX_DISTINCT_IOU:
            del masks[min(first, second, key=get_continuity)]
