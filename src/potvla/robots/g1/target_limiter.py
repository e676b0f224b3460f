"""Bounds the step that a motor receives, whichever commands a link loses."""

from collections import deque

import numpy as np

from potvla.geometry import Array


class TargetLimiter:
    """Keeps each target within ``max_step`` of every earlier target that the robot may still hold.

    The robot does not acknowledge commands. One counts as delivered if state messages arrived without a gap before and
    after it was published. While none arrive, the targets therefore advance by one step at most.
    """

    def __init__(self, targets: Array, max_step: Array) -> None:
        self._max_step = max_step
        self._candidates = deque([(-np.inf, targets)])
        """The publication time and targets of the last delivered command, and of each later one."""

    @property
    def delivered_targets(self) -> Array:
        return self._candidates[0][1]

    def limit_targets(self, targets: Array, connected_interval: tuple[float, float]) -> Array:
        start, end = connected_interval
        delivered_index = max((i for i, (t, _) in enumerate(self._candidates) if start <= t <= end), default=0)
        for _ in range(delivered_index):
            self._candidates.popleft()
        held = np.array([candidate for _, candidate in self._candidates])
        return np.clip(targets, held.max(axis=0) - self._max_step, held.min(axis=0) + self._max_step)

    def record_publication(self, t: float, targets: Array) -> None:
        self._candidates.append((t, targets))
