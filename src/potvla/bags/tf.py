"""A bag's tree of transforms."""

from bisect import bisect_left, insort
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from potvla.geometry import Array, invert_pose
from potvla.importing.transforms import interpolate_poses, make_quaternion_pose

_MAX_GAP_S, _MAX_AGE_S = 1.0, 0.05
"""The maximum interpolation interval of a moving link, and the maximum age of the nearest transform otherwise."""
_MIN_REPUBLISH_PERIOD_S = 1.0


class _Sample(NamedTuple):
    t: float
    record_time: float
    values: tuple[float, ...]
    """The translation and the xyzw quaternion."""


def get_timestamp(header: Any) -> float:
    return header.stamp.sec + 1e-9 * header.stamp.nanosec


def to_matrix(transform: Any) -> Array:
    return _make_matrix(_get_values(transform))


def _get_values(transform: Any) -> tuple[float, ...]:
    translation, rotation = transform.translation, transform.rotation
    return translation.x, translation.y, translation.z, rotation.x, rotation.y, rotation.z, rotation.w


@lru_cache(256)
def _make_matrix(values: tuple[float, ...]) -> Array:
    return make_quaternion_pose(values)


class TransformTree:
    """Add every message before the first look-up."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}
        self._static: dict[str, Any] = {}
        self._samples: dict[str, list[_Sample]] = {}
        self._moving: set[str] = set()

    @property
    def frames(self) -> set[str]:
        return {*self._parents, *self._parents.values()}

    def add_message(self, message: Any, record_time: float, static: bool) -> None:
        for link in message.transforms:
            child = link.child_frame_id.lstrip("/")
            self._parents[child] = link.header.frame_id.lstrip("/")
            if static:
                self._static[child] = link.transform
                continue
            samples = self._samples.setdefault(child, [])
            sample = _Sample(get_timestamp(link.header) or record_time, record_time, _get_values(link.transform))
            if samples and sample.values != samples[0].values:
                self._moving.add(child)
            insort(samples, sample)

    def use_record_times(self) -> None:
        """Time the transforms by the bag's clock, for images whose header stamps are unusable."""
        for samples in self._samples.values():
            samples[:] = sorted(sample._replace(t=sample.record_time) for sample in samples)

    def list_ancestors(self, frame: str) -> list[str]:
        """Return the chain from ``frame`` to the root, both included."""
        chain = [frame.lstrip("/")]
        while chain[-1] in self._parents and self._parents[chain[-1]] not in chain:
            chain.append(self._parents[chain[-1]])
        return chain

    def are_connected(self, first: str, second: str) -> bool:
        return self.list_ancestors(first)[-1] == self.list_ancestors(second)[-1]

    def look_up_fixed_transform(self, target: str, source: str) -> Array | None:
        """Return ``T_target_source`` for connected frames, or None if a link between them moves."""
        return self.look_up_transform(target, source, None)

    def look_up_transform(self, target: str, source: str, t: float | None) -> Array | None:
        """Return ``T_target_source`` for connected frames, or None if a link is unknown at time ``t``."""
        chains = self.list_ancestors(target), self.list_ancestors(source)
        poses = [np.eye(4), np.eye(4)]
        for side, chain in enumerate(chains):
            for frame in (frame for frame in chain if frame not in chains[1 - side]):
                if (T_parent_frame := self._look_up_link(frame, t)) is None:
                    return None
                poses[side] = T_parent_frame @ poses[side]
        return invert_pose(poses[0]) @ poses[1]

    def _look_up_link(self, child: str, t: float | None) -> Array | None:
        if child in self._static:
            return to_matrix(self._static[child])
        samples = self._samples[child]
        if child not in self._moving:  # A fixed link that is republished, perhaps slowly.
            first, last = samples[0].t, samples[-1].t
            margin = 2 * max((last - first) / max(len(samples) - 1, 1), _MIN_REPUBLISH_PERIOD_S)
            return _make_matrix(samples[0].values) if t is None or first - margin <= t <= last + margin else None
        if t is None:
            return None
        index = bisect_left(samples, (t,))
        before, after = samples[max(index - 1, 0)], samples[min(index, len(samples) - 1)]
        is_bracketed = before.t < after.t
        if is_bracketed and before.values == after.values and after.t - before.t < 5 * _MAX_GAP_S:
            return _make_matrix(before.values)
        if not is_bracketed or after.t - before.t >= _MAX_GAP_S:
            nearest = before if abs(before.t - t) < abs(after.t - t) else after
            return _make_matrix(nearest.values) if abs(nearest.t - t) <= _MAX_AGE_S else None
        start, end = _make_matrix(before.values), _make_matrix(after.values)
        return interpolate_poses(start, end, (t - before.t) / (after.t - before.t))
