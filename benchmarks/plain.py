"""The plain recipe: section 3.1 of the paper read literally. It is the baseline of every benchmark here.

It takes the best mask for each phrase, back-projects every valid pixel, filters by a workspace, and keeps the
mean and the min/max box.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from potvla.geometry import Array
from potvla.observation import Observation

WORKSPACE = np.array([[0.0, -1.5, 0.0], [2.5, 1.5, 2.0]])


class Lifted(NamedTuple):
    centroid: Array
    low: Array
    high: Array


def lift(observation: Observation, mask: Array) -> Lifted | None:
    camera, T = observation.camera, observation.T_base_cam
    v, u = np.nonzero(mask & (observation.depth > 0))
    z = observation.depth[v, u] * camera.depth_scale
    points = np.stack([(u - camera.cx) * z / camera.fx, (v - camera.cy) * z / camera.fy, z], axis=1)
    points = points @ T[:3, :3].T + T[:3, 3]
    points = points[((points > WORKSPACE[0]) & (points < WORKSPACE[1])).all(axis=1)]
    return Lifted(points.mean(axis=0), points.min(axis=0), points.max(axis=0)) if len(points) else None


def refresh(observation: Observation, queries: Iterable[str]) -> dict[str, Lifted | None]:
    records = {}
    for query in queries:
        found = [detection for detection in observation.detections or () if detection.query == query]
        records[query] = lift(observation, max(found, key=lambda d: d.score).mask) if found else None
    return records


def contained(item: Lifted, container: Lifted) -> bool:
    """The centroid is over the container's box, and the item reaches below its rim."""
    over = (item.centroid > container.low)[:2].all() and (item.centroid < container.high)[:2].all()
    return bool(over and item.low[2] < container.high[2])


def supported(item: Lifted, support: Lifted) -> bool:
    over = (item.centroid > support.low)[:2].all() and (item.centroid < support.high)[:2].all()
    return bool(over and abs(item.low[2] - support.high[2]) < 0.02)
