"""Decides whether an object is at rest, by a velocity fit over time. The result does not depend on the frame rate."""

import math
from collections.abc import Hashable, Sequence
from enum import StrEnum
from typing import NamedTuple

from potvla.config import MonitorConfig
from potvla.geometry import Vector, add_vectors, subtract_vectors

_BIN_S = 0.045
"""Positions closer together in time are averaged into one sample."""
_HISTORY_S = 2.0
_MIN_SAMPLE_COUNT = 3
_WINDOW_FACTORS = (1, 2, 3.3, 6)
"""Multiples of the rest duration. Noisy positions need a longer window to show rest."""
_INDEPENDENT_INTERVAL_S = 0.1
"""Residuals closer together than this do not average out: they may be curvature."""
_MIN_NOISE_M = 0.0003
_MIN_EXCURSION_M = 0.007
"""The least distance from its recent mean at which a resting object may have started to move."""


class Motion(StrEnum):
    UNKNOWN = "unknown"
    """Seen too briefly to tell."""
    STATIC = "static"
    MOVING = "moving"


class Sample(NamedTuple):
    t: float
    position: Vector
    source: Hashable
    """Positions from different cameras or methods have different biases, and are never subtracted from each other."""
    weight: int = 1


class MotionHistory(NamedTuple):
    """Recent positions in the world frame, and what they show."""

    state: Motion = Motion.UNKNOWN
    samples: tuple[Sample, ...] = ()
    rest_duration: float = 0.0
    """Seconds over which a fit shows it at rest. It is infinite once the state is STATIC."""
    drift: float = 0.0
    """How far odometry may have erred within the history, in metres."""
    excursion_t: float | None = None
    """When a STATIC object was first seen slightly off its position."""
    speed_bound: float = math.inf
    """For an object that is not STATIC: the least speed plus error of a fit over the rest duration, in m/s."""

    def translate(self, offset: Vector) -> "MotionHistory":
        """Move every sample: the estimate of the centre has changed, and the object has not."""
        return self._replace(samples=tuple(s._replace(position=add_vectors(s.position, offset)) for s in self.samples))

    def add_drift(self, dt: float, drift: float) -> "MotionHistory":
        return self._replace(drift=self.drift * math.exp(-dt) + drift) if drift or self.drift else self

    def add_sample(self, sample: Sample, sigma: float, required_s: float, config: MonitorConfig) -> "MotionHistory":
        """Take in a position with standard deviation ``sigma``. Rest must be seen for ``required_s`` seconds."""
        samples, excursion_t = _append_sample(self.samples, sample), None
        if self.state is Motion.STATIC:
            oldest_t = self.samples[-1].t - _MIN_EXCURSION_M / config.rest_speed_m_s * 1.5 if self.samples else 0.0
            earlier = [s.position for s in self.samples if s.source == sample.source and s.t >= oldest_t]
            mean = [sum(values) / len(earlier) for values in zip(*earlier, strict=True)] or sample.position
            excess = math.dist(sample.position, mean) / (max(_MIN_EXCURSION_M, 2 * sigma) + 3 * self.drift)
            if excess > 1:
                excursion_t = sample.t if self.excursion_t is None else self.excursion_t
            # One slightly odd position is more likely a bad mask than motion.
            if excursion_t is None or (excess < 2 and sample.t - excursion_t < _INDEPENDENT_INTERVAL_S):
                return MotionHistory(Motion.STATIC, samples, math.inf, self.drift, excursion_t)
            return MotionHistory(Motion.MOVING, samples[-2:], 0.0, self.drift)
        max_speed, state, rest_duration = config.rest_speed_m_s + 3 * self.drift, self.state, 0.0
        speed_bound = math.inf
        for factor in _WINDOW_FACTORS:
            window = _select_window(samples, factor * required_s)
            span, (speed, error) = window[-1].t - window[0].t, fit_velocity(window)
            speed_bound = min(speed_bound, speed + error) if span >= required_s - 1e-6 else speed_bound
            if speed > max_speed + 2 * error + (2 * sigma / span if span else 0.0):
                return MotionHistory(Motion.MOVING, samples, 0.0, self.drift, None, speed_bound)
            if speed + error < max_speed:
                rest_duration = span
                break
            if len(window) == len(samples):
                break
        if rest_duration >= required_s - 1e-6 and len(window) >= _MIN_SAMPLE_COUNT:
            return MotionHistory(Motion.STATIC, window, math.inf, self.drift)
        return MotionHistory(
            state, samples, rest_duration if state is Motion.UNKNOWN else 0.0, self.drift, None, speed_bound
        )


def fit_velocity(samples: Sequence[Sample]) -> tuple[float, float]:
    """Return the least-squares speed and its standard error, in m/s, with one intercept for each source."""
    groups: dict[Hashable, list[Sample]] = {}
    for sample in samples:
        groups.setdefault(sample.source, []).append(sample)
    time_variation = position_variation = x = y = z = 0.0
    for group in groups.values():
        mean_t = sum(s.t for s in group) / len(group)
        mean = [sum(values) / len(group) for values in zip(*(s.position for s in group), strict=True)]
        for sample in group:
            dt, (dx, dy, dz) = sample.t - mean_t, subtract_vectors(sample.position, mean)
            time_variation, position_variation = (
                time_variation + dt * dt,
                position_variation + dx * dx + dy * dy + dz * dz,
            )
            x, y, z = x + dt * dx, y + dt * dy, z + dt * dz
    if not time_variation:
        return 0.0, math.inf
    speed = math.hypot(x, y, z) / time_variation
    variance = (position_variation - speed**2 * time_variation) / max(len(samples) - len(groups) - 1, 1) / 3
    correlation = max(len(samples) / ((samples[-1].t - samples[0].t) / _INDEPENDENT_INTERVAL_S + 1), 1.0)
    return speed, math.sqrt(max(variance, _MIN_NOISE_M**2) * correlation / time_variation)


def _append_sample(samples: tuple[Sample, ...], sample: Sample) -> tuple[Sample, ...]:
    start = 0
    while start <= len(samples) - _MIN_SAMPLE_COUNT and sample.t - samples[start].t > _HISTORY_S:
        start += 1
    for index in range(len(samples) - 1, start - 1, -1):
        last = samples[index]
        if sample.t - last.t >= _BIN_S:
            break
        if last.source == sample.source:
            fraction = 1 / (last.weight + 1)
            position = [old + fraction * (new - old) for old, new in zip(last.position, sample.position, strict=True)]
            merged = Sample(last.t + fraction * (sample.t - last.t), position, last.source, last.weight + 1)
            return (*samples[start:index], *samples[index + 1 :], merged)
    return (*samples[start:], sample)


def _select_window(samples: tuple[Sample, ...], duration: float) -> tuple[Sample, ...]:
    """Return the fewest recent samples that span ``duration`` seconds and allow a fit, or else all."""
    start = max(len(samples) - _MIN_SAMPLE_COUNT, 0)
    while start and samples[-1].t - samples[start].t < duration - 1e-6:
        start -= 1
    return samples[start:]
