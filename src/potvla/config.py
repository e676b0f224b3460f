"""The monitor's thresholds. Each name ends in its unit; a name without one is a ratio or a flag."""

import math
from dataclasses import dataclass, fields
from numbers import Real

from potvla.errors import PotvlaError


@dataclass(frozen=True, kw_only=True)
class MonitorConfig:
    """Passed as ``Monitor(plan, config=...)``. A run stores it, so that ``verify`` reaches the same verdict."""

    # Sensors.
    noise_free_depth: bool = False
    """The depth comes from a simulator, so a repeated image does not mean a frozen camera."""
    min_depth_m: float = 0.08
    max_depth_m: float = 10.0
    """Depth outside this range is a hole. Some codecs decode a hole as 10 mm."""
    depth_sigma_m: float = 0.001
    depth_sigma_per_m: float = 0.002
    """The depth noise is ``depth_sigma_m + depth_sigma_per_m * range ** 2``."""
    mask_spill_rad: float = 0.006
    """How far a mask may extend past its object: 3 pixels of a 640 x 480 camera."""
    extrinsic_sigma_m: float = 0.003
    """The error of the camera pose, which averaging cannot reduce."""
    odometry_sigma_per_m: float = 0.007
    max_skew_s: float = 0.05
    """The largest difference between a frame's depth, colour and pose timestamps."""
    max_camera_lag_s: float = 0.25
    """How long one camera's frame remains evidence while other cameras report."""
    clock_reset_s: float = 1.0
    """A timestamp that steps back by more than this is a clock reset; by less, a late frame."""

    # Motion.
    correlation_time_s: float = 0.2
    """Frames closer together than this share one unit of evidence."""
    rest_speed_m_s: float = 0.014
    rest_duration_s: float = 0.3
    soft_rest_duration_s: float = 1.2
    """An object is at rest once a velocity fit over this duration is below ``rest_speed_m_s``, its error included."""
    mounted_rest_speed_m_s: float = 0.02
    """The same for the target of ``open`` or ``close``: a door that was let go creeps on its hinges for a long time."""
    displacement_m: float = 0.018
    """An object this far from its resting position is reported as moved."""
    static_walk_m_per_sqrt_s: float = 0.002
    moving_walk_m_per_sqrt_s: float = 0.04
    """Random walk of the position of an object that is at rest, and of one that is not."""
    max_fall_speed_m_s: float = 0.25
    """An object that descends faster is falling, not carried."""

    # Identity.
    confirm_odds: float = 100.0
    """The odds at which a track is taken to be what its query names."""
    gate_m: float = 0.03
    """How far beyond its uncertainty a resting object may be from its mask. It doubles for a moving object."""
    ambiguity_m: float = 0.005
    """Two assignments of masks to tracks whose costs differ by less are a tie."""
    max_size_ratio: float = 1.4
    """A mask that implies a size this many times larger is not of the same rigid object."""
    max_mask_fraction: float = 0.95
    """A mask that covers more of the image is rejected."""
    track_timeout_s: float = 30.0
    """How long a lost track without a name is kept."""
    max_measurement_age_s: float = 3.0
    """The longest time for which a resting object is not measured again while its mask and depth are unchanged."""
    max_mask_age_s: float = 8.0
    """The longest time for which depth alone follows an object when a segmenter is attached."""

    # Hands and contact.
    grasp_radius_m: float = 0.03
    """A held object's box is within this distance of the grasp point."""
    contact_radius_m: float = 0.06
    """A hand within this distance may touch an object, or lie under the edge of its mask."""
    max_rest_gap_m: float = 0.012
    """Without hand data, an object rests on a surface that is at most this far below it."""
    min_lift_m: float = 0.025
    """Without hand data, an object counts as grasped once it is carried this far above its resting position."""
    max_upright_tilt_rad: float = 0.28

    # Supervisor.
    goal_memory_s: float = 1.0
    """How long a confirmed goal of the active subtask outlasts the occlusion of its objects."""
    failure_duration_s: float = 0.1
    """How long a failure must persist, over at least two frames, before its handler runs."""
    uncertain_timeout_s: float = 2.0
    """How long an uncertain status lasts before its handler runs. The robot's own hand often causes it."""
    reobserve_duration_s: float = 3.0
    near_miss_m: float = 0.06
    """An object released within this distance of its goal was misplaced; farther away, it was dropped."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(field.default, bool):
                if not isinstance(value, bool):
                    raise PotvlaError(f"{field.name}: expected true or false, got {value!r}")
            elif isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
                raise PotvlaError(f"{field.name}: expected a positive number, got {value!r}")
        if self.min_depth_m >= self.max_depth_m:
            raise PotvlaError(
                f"min_depth_m: expected less than max_depth_m, {self.max_depth_m}, got {self.min_depth_m}"
            )


DEFAULT_CONFIG = MonitorConfig()
