"""The evidence that a track is what its query names, and not an invented mask or a similar object."""

import math
from enum import StrEnum
from typing import NamedTuple

_EPSILON = 1e-6


class TrackStatus(StrEnum):
    TENTATIVE = "tentative"
    DOUBTFUL = "doubtful"
    """Its masks have come and gone from the start, although it was in plain view."""
    CONFIRMED = "confirmed"
    REJECTED = "rejected"


class LabelBelief(NamedTuple):
    """Each frame counts with its weight, ``min(dt / correlation_time_s, 1)``, so no total depends on the frame rate."""

    score: float = 0.0
    """The running mean of its masks' scores."""
    log_odds: float = 0.0
    """Held at zero or above. It is infinite once the track is confirmed."""
    hit_weight: float = 0.0
    miss_weight: float = 0.0
    """Of all segmented frames in which it was in plain view and got no mask."""
    recent_miss_weight: float = 0.0
    """The same, since its last mask."""
    undetected_weight: float = 0.0
    """Of all segmented frames since its last mask, whatever the cause."""

    @property
    def status(self) -> TrackStatus:
        if self.log_odds == math.inf:
            return TrackStatus.CONFIRMED
        is_doubtful = self.miss_weight >= 2 - _EPSILON
        if is_doubtful and self.miss_weight > 1.5 * self.hit_weight + 1:
            return TrackStatus.REJECTED
        return TrackStatus.DOUBTFUL if is_doubtful else TrackStatus.TENTATIVE

    @property
    def is_repeated(self) -> bool:
        """Whether its masks amount to two independent observations."""
        return self.hit_weight >= 2 - _EPSILON

    @property
    def is_missed(self) -> bool:
        """Whether the segmenter keeps missing it in plain view."""
        return self.recent_miss_weight >= 2 - _EPSILON

    @property
    def is_unsupported(self) -> bool:
        """Whether its one mask may have been invented: later frames missed it in plain view, or for long."""
        return not self.is_repeated and (self.is_missed or self.undetected_weight >= 4 - _EPSILON)

    @property
    def support(self) -> float:
        """Its masks' score, times the fraction of plain views in which it got one."""
        return self.score * self.hit_weight / max(self.hit_weight + self.miss_weight, 1)

    def confirm(self) -> "LabelBelief":
        return self._replace(log_odds=math.inf, hit_weight=max(self.hit_weight, 2.0))

    def add_hit(self, score: float, weight: float, confirm_odds: float) -> "LabelBelief":
        """Count a mask. Segmenters score on different scales, so even a low score is evidence for the object."""
        mean_score = self.score + (score - self.score) * weight * max(1 / (self.hit_weight + weight), 0.3)
        log_odds = self.log_odds - weight * math.log(min(max(1 - score, 0.02), 0.6))
        log_odds = math.inf if log_odds >= math.log(confirm_odds) - _EPSILON else log_odds
        return LabelBelief(mean_score, log_odds, self.hit_weight + weight, self.miss_weight)

    def add_miss(self, weight: float, is_in_view: bool, is_near_hand: bool) -> "LabelBelief":
        """Count a segmented frame without a mask. A hand nearby excuses half of a miss."""
        penalty = weight * is_in_view * (0.5 if is_near_hand else 1.0)
        return self._replace(
            log_odds=max(self.log_odds - penalty, 0.0),
            miss_weight=self.miss_weight + penalty,
            recent_miss_weight=self.recent_miss_weight + weight * (is_in_view and not is_near_hand),
            undetected_weight=self.undetected_weight + weight,
        )
