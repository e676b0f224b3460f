"""Poses as continuous, piecewise functions of time."""

from bisect import bisect_right
from collections.abc import Callable
from math import sqrt

import cv2

from .transforms import Array

GRAVITY = 9.81
PoseFunction = Callable[[float], Array]


def ease_minimum_jerk(fraction: float) -> float:
    """Return the minimum-jerk progress, with ``fraction`` clamped to [0, 1]."""
    fraction = min(max(fraction, 0), 1)
    return fraction**3 * (10 - 15 * fraction + 6 * fraction**2)


def ease_in(fraction: float) -> float:
    return fraction**2


def ease_out(fraction: float) -> float:
    return 1 - (1 - fraction) ** 2


def make_interpolator(start: Array, end: Array) -> PoseFunction:
    """Return a function from progress in [0, 1] to the pose between ``start`` and ``end``."""
    rotation_vector = cv2.Rodrigues(start[:3, :3].T @ end[:3, :3])[0]

    def interpolate_pose(progress: float) -> Array:
        pose = start + progress * (end - start)
        pose[:3, :3] = start[:3, :3] @ cv2.Rodrigues(progress * rotation_vector)[0]
        return pose

    return interpolate_pose


class Trajectory:
    """A pose over time, built by appending segments. The pose is constant between and after segments."""

    def __init__(self, initial_pose: Array) -> None:
        self.end_pose = initial_pose
        self.end_time = 0.0
        self._start_times = [0.0]
        self._segments: list[tuple[float, PoseFunction]] = [(1.0, lambda _: initial_pose)]

    def get_pose(self, time: float) -> Array:
        """Return the pose at ``time`` >= 0 seconds."""
        index = bisect_right(self._start_times, time) - 1
        duration, function = self._segments[index]
        return function(min((time - self._start_times[index]) / duration, 1))

    def wait_until(self, time: float) -> None:
        self.end_time = max(self.end_time, time)

    def append_segment(self, duration: float, function: PoseFunction) -> None:
        """Append ``function``, which maps the elapsed fraction of ``duration`` to a pose."""
        end_pose = function(1)
        self._start_times += [self.end_time, self.end_time + duration]
        self._segments += [(duration, function), (1.0, lambda _: end_pose)]
        self.end_time += duration
        self.end_pose = end_pose

    def move_to(self, pose: Array, duration: float, easing: Callable[[float], float] = ease_minimum_jerk) -> None:
        """Append a straight motion."""
        interpolate_pose = make_interpolator(self.end_pose, pose)
        self.append_segment(duration, lambda fraction: interpolate_pose(easing(fraction)))

    def transfer_to(self, pose: Array, duration: float, transfer_height: float) -> None:
        """Append a blended motion: up to ``transfer_height``, horizontally, then down to ``pose``."""
        interpolate_pose = make_interpolator(self.end_pose, pose)
        start_z, end_z = self.end_pose[2, 3], pose[2, 3]
        top_z = max(transfer_height, start_z, end_z)

        def compute_pose(fraction: float) -> Array:
            result = interpolate_pose(ease_minimum_jerk((fraction - 0.2) / 0.6))
            ascent, descent = ease_minimum_jerk(fraction / 0.35), ease_minimum_jerk((fraction - 0.65) / 0.35)
            result[2, 3] = start_z + (top_z - start_z) * ascent + (end_z - top_z) * descent
            return result

        self.append_segment(duration, compute_pose)

    def fall_to(self, pose: Array) -> None:
        """Append a free fall from rest, if ``pose`` is lower than the last pose."""
        if (height := self.end_pose[2, 3] - pose[2, 3]) > 1e-6:
            self.move_to(pose, sqrt(2 * height / GRAVITY), ease_in)

    def bounce_to(self, pose: Array, apex_height: float) -> None:
        """Append a ballistic arc that rises ``apex_height`` above the straight line to ``pose``."""
        interpolate_pose = make_interpolator(self.end_pose, pose)

        def compute_pose(fraction: float) -> Array:
            result = interpolate_pose(fraction)
            result[2, 3] += 4 * apex_height * fraction * (1 - fraction)
            return result

        self.append_segment(2 * sqrt(2 * apex_height / GRAVITY), compute_pose)

    def follow(self, leader: "Trajectory", offset: Array, end_time: float) -> None:
        """Append a motion that keeps the pose ``offset`` in the frame of ``leader`` until ``end_time``."""
        start_time, duration = self.end_time, end_time - self.end_time
        self.append_segment(duration, lambda fraction: leader.get_pose(start_time + fraction * duration) @ offset)
