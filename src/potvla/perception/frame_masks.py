"""Runs a tracking network on crops of one image, and returns masks in the image's pixels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from potvla.geometry import Array
from potvla.perception.crop_windows import Target, WindowPlanner
from potvla.perception.mask_roi import Bounds
from potvla.perception.mask_track import MaskTrack, ObjectMask, crop_image
from potvla.perception.tracking_network import MaskPrediction, PixelBox, TrackingNetwork

MIN_SCORE = 0.4
_POINT_WINDOW_SCALE = 1.25
"""A point's object has an unknown size. It is first segmented in a window of this many times its input size."""


class FrameSegmentation:
    """Each crop of ``color`` is encoded once."""

    def __init__(self, network: TrackingNetwork, color: Array) -> None:
        self._network, self.color = network, color
        self.planner = WindowPlanner((color.shape[1], color.shape[0]), network.input_size)
        self._features: dict[tuple[Bounds, int], Any] = {}

    def propagate_masks(self, window: Bounds, tracks: Mapping[str, MaskTrack]) -> dict[str, ObjectMask]:
        """Return the best mask of each object that is in ``window``."""
        features, selected = self._get_features(window, self._network.input_size), {}
        predictions = self._network.propagate_masks(features, [track.memories for track in tracks.values()])
        for (name, track), candidates in zip(tracks.items(), predictions, strict=True):
            pairs = [
                (mask, each)
                for each in candidates
                if each.score >= MIN_SCORE and (mask := self._convert_prediction(each, window))
            ]
            if pairs:
                selected[name] = pairs[track.select_candidate([mask for mask, _ in pairs])]
        memories = self._network.encode_predictions(features, [prediction for _, prediction in selected.values()])
        return {
            name: replace(selected[name][0], memory=memory) for name, memory in zip(selected, memories, strict=True)
        }

    def segment_boxes(
        self, boxes: Mapping[str, PixelBox], points: Mapping[str, tuple[float, float]], size: int
    ) -> dict[str, ObjectMask]:
        """Return the object in each box, unless its mask is empty. ``points`` has a pixel on some of the objects."""
        targets = {name: Target.from_box(box) for name, box in boxes.items()}
        return {
            name: mask
            for window, names in self.planner._replace(input_size=size).group_targets(targets).items()
            for name in names
            for mask in self._segment_prompt(window, size, boxes[name], points.get(name))
        }

    def segment_point(self, point: tuple[float, float], others: Sequence[tuple[float, float]]) -> ObjectMask | None:
        """A point may mean a part, an object or a group: select the largest mask that excludes the ``others``."""
        size = self._network.point_input_size
        for side in (_POINT_WINDOW_SCALE * size, max(self.planner.image_size)):
            candidates = [
                mask
                for mask in self._segment_prompt(self.planner.center_window(np.array(point), side), size, None, point)
                if mask.score >= MIN_SCORE and not any(mask.count_inside((u, v, u + 1, v + 1)) for u, v in others)
            ]
            largest = max(candidates, key=lambda mask: mask.area, default=None)
            if largest and not largest.is_truncated:
                return largest
        return None

    def add_memories(self, masks: Mapping[str, ObjectMask]) -> dict[str, ObjectMask]:
        """Return prompted masks with their memories, encoded in the windows in which they will be tracked."""
        targets, encoded = {name: Target.from_box(mask.bounds) for name, mask in masks.items()}, {}
        for window, names in self.planner.group_targets(targets).items():
            features = self._get_features(window, self._network.input_size)
            for name in names:
                cropped = crop_image(masks[name].to_image(self.color.shape[:2]), window)
                encoded[name] = replace(masks[name], memory=self._network.encode_mask(features, cropped))
        return encoded

    def _segment_prompt(
        self, window: Bounds, size: int, box: PixelBox | None, point: tuple[float, float] | None
    ) -> list[ObjectMask]:
        def normalize(pixels: Any) -> Any:
            fractions = (np.reshape(pixels, (-1, 2)) - window[:2]) / np.subtract(window[2:], window[:2])
            return tuple(fractions.clip(0, 1).ravel().tolist())

        features = self._get_features(window, size)
        predictions = self._network.segment_prompt(features, box and normalize(box), point and normalize(point))
        return [mask for prediction in predictions if (mask := self._convert_prediction(prediction, window))]

    def _get_features(self, window: Bounds, size: int) -> Any:
        if (window, size) not in self._features:
            self._features[window, size] = self._network.encode_image(crop_image(self.color, window), size)
        return self._features[window, size]

    def _convert_prediction(self, prediction: MaskPrediction, window: Bounds) -> ObjectMask | None:
        mask = cv2.resize(prediction.logits, (window[2] - window[0], window[3] - window[1])) > 0
        return ObjectMask.from_window(self.color, window, mask, prediction.score)
