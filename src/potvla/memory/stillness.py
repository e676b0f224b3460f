"""Evidence of rest that needs no model of the object: from one viewpoint, its mask and its depth stay as they are."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from potvla.perception.measurement import Measurement

_PIXEL_MARGIN = 1.4
"""How many pixels an object at the rest speed must have time to cross, so that its mask's bounds would show it."""


class Stillness(NamedTuple):
    anchors: Mapping[str | None, Measurement] = {}
    """For each camera, the first of the latest run of masks that show no change."""
    confirmed_t: float = -math.inf
    """When a run was last long enough to show rest."""
    start_t: float = math.inf
    """When that run began."""

    def add_measurement(self, measurement: Measurement, required_s: float) -> "Stillness":
        """Extend the camera's run of unchanged masks, or start a new one."""
        frame = measurement.frame
        camera_id, max_speed = frame.observation.camera_id, frame.config.rest_speed_m_s
        anchor = self.anchors.get(camera_id)
        required_s = max(required_s, _PIXEL_MARGIN * measurement.pixel_size / max_speed)
        if anchor is None or not _is_unchanged(anchor, measurement, 0.7 * max_speed * required_s):
            anchors = {**self.anchors, camera_id: measurement}
            was_confirming = anchor is not None and anchor.t == self.start_t
            return Stillness(anchors) if was_confirming else self._replace(anchors=anchors)
        return self._replace(confirmed_t=frame.t, start_t=anchor.t) if frame.t - anchor.t >= required_s - 1e-6 else self


def _is_unchanged(anchor: Measurement, measurement: Measurement, max_depth_change: float) -> bool:
    """Spill moves opposite edges of a mask apart, whereas motion moves them the same way."""
    left, top, right, bottom = (new - old for new, old in zip(measurement.bounds, anchor.bounds, strict=True))
    if max(abs(left + right), abs(top + bottom)) > 1 or not anchor.is_unchanged(measurement.frame, measurement.bounds):
        return False
    return abs(anchor.compute_depth_change(measurement.frame)) < max_depth_change
