"""What a robot senses at one instant. Nothing here is simulator truth."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Literal

import numpy as np

from potvla.errors import PotvlaError
from potvla.geometry import Array, validate_pose
from potvla.masks import convert_mask, convert_to_array

Side = Literal["left", "right"]
SIDES: tuple[Side, Side] = ("left", "right")
_FARTHEST_POSE = 1e8
"""In metres. Odometry may be in a frame of the whole Earth."""


@dataclass(frozen=True)
class Camera:
    """Pinhole intrinsics in pixels. A depth value times ``depth_scale`` is metres."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    depth_scale: float

    def __post_init__(self) -> None:
        if not all(0 < value < np.inf for value in (self.width, self.height, self.fx, self.fy, self.depth_scale)):
            raise PotvlaError("camera: expected a positive size, focal lengths and depth_scale")
        side = max(self.width, self.height)
        if not all(side / 25 < focal < 1e6 for focal in (self.fx, self.fy)):
            raise PotvlaError(f"camera: expected fx and fy in pixels, got {self.fx:g} and {self.fy:g}")
        if not all(abs(centre) < 1e5 for centre in (self.cx, self.cy)):
            raise PotvlaError(f"camera: expected cx and cy in pixels, got {self.cx:g} and {self.cy:g}")

    def project(self, points_cam: Array) -> Array:
        """(N, 3) points in the optical frame to (N, 2) pixels; those behind the camera land far outside."""
        z = np.maximum(points_cam[:, 2:], 1e-6)
        return points_cam[:, :2] / z * (self.fx, self.fy) + (self.cx, self.cy)

    def unproject(self, u: Array, v: Array, z: Array) -> Array:
        """Pixel columns, rows and depths in metres to (N, 3) points in the optical frame."""
        return np.array([(u - self.cx) * z / self.fx, (v - self.cy) * z / self.fy, z]).T


@dataclass(frozen=True, eq=False)
class Detection:
    """A mask for a phrase. It carries no identity.

    ``mask`` is stored as an (H, W) boolean array. It may be given in any form that ``convert_mask`` accepts.
    """

    query: str
    mask: Array
    score: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.query, str):
            raise PotvlaError(f"query: expected a string, got {self.query!r:.60}")
        score = convert_to_array(self.score, f"score of {self.query!r}")
        if score.size != 1 or not 0 <= score.item() <= 1:
            raise PotvlaError(f"score of {self.query!r}: expected 0 to 1, got {self.score}")
        vars(self).update(score=float(score.item()), mask=convert_mask(self.mask, f"mask of {self.query!r}"))


@dataclass(frozen=True, eq=False)
class Hand:
    """``T_base_hand`` has its origin where a held object sits.

    ``holding`` says that the fingers are told to close and that something stops them.
    """

    T_base_hand: Array
    holding: bool

    def __post_init__(self) -> None:
        holding = convert_to_array(self.holding, "holding")
        if holding.size != 1 or holding.item() not in (0, 1):
            raise PotvlaError(f"holding: expected True or False, got {self.holding!r:.60}")
        vars(self).update(T_base_hand=convert_to_array(self.T_base_hand, "T_base_hand"), holding=bool(holding.item()))


@dataclass(frozen=True, eq=False)
class Observation:
    """One RGB-D frame at time ``t`` (seconds). Colour is (H, W, 3) RGB; depth (H, W) is aligned to it."""

    t: float
    camera: Camera
    color: Array
    depth: Array
    T_base_cam: Array
    T_world_base: Array | None = None
    hands: Mapping[Side, Hand] = field(default_factory=dict)
    detections: Sequence[Detection] | None = None
    """None where no segmenter has looked at the frame; empty where one has and found nothing."""
    joints: Array | None = None
    """Measured joint angles, in the order of ``potvla.action.JOINTS``. Only policies read them."""
    t_color: float | None = None
    t_pose: float | None = None
    """When the colour image and the poses were taken, where that differs from the depth's ``t``."""
    fault: str | None = None
    """Why the robot was stopped, if it was."""
    camera_id: str | None = None
    """Names the camera, where there are several. Observations of different cameras may share a timestamp."""

    def __post_init__(self) -> None:
        if not isinstance(self.camera_id, str | None):
            raise PotvlaError(f"camera_id: expected a string or None, got {self.camera_id!r}")
        self._convert_fields()
        stamps = [self.t, *(stamp for stamp in (self.t_color, self.t_pose) if stamp is not None)]
        if not all(isinstance(stamp, Real) and math.isfinite(stamp) for stamp in stamps):
            raise PotvlaError("t: expected finite numbers of seconds")
        size = (self.camera.height, self.camera.width)
        images = [("color", self.color, (*size, 3)), ("depth", self.depth, size)]
        images += [(f"detections[{i}].mask", found.mask, size) for i, found in enumerate(self.detections or ())]
        for name, image, shape in images:
            if image.shape != shape:
                raise PotvlaError(f"{name}: expected the camera's shape {shape}, got {image.shape}")
        poses = {"T_base_cam": self.T_base_cam, "T_world_base": self.T_world_base}
        poses |= {f"hands.{side}.T_base_hand": hand.T_base_hand for side, hand in self.hands.items()}
        if strangers := set(self.hands) - set(SIDES):
            raise PotvlaError(f"hands: expected the keys left and right, got {strangers.pop()!r}")
        for name, matrix in poses.items():
            try:
                if matrix is not None and max(map(abs, validate_pose(matrix)[:3, 3].tolist())) > _FARTHEST_POSE:
                    raise ValueError(f"expected a position within {_FARTHEST_POSE:g} m")
            except ValueError as error:
                raise PotvlaError(f"{name}: {error}") from None

    def _convert_fields(self) -> None:
        """Convert lists and tensors to arrays, and reject fields of other types."""
        fields = vars(self)
        if not isinstance(self.camera, Camera):
            raise PotvlaError(f"camera: expected a potvla.Camera, got {type(self.camera).__name__}")
        for name in ("color", "depth", "T_base_cam", "T_world_base", "joints"):
            if fields[name] is not None or name not in ("T_world_base", "joints"):
                fields[name] = convert_to_array(fields[name], name)
        if self.depth.shape[2:] == (1,):
            fields["depth"] = self.depth[..., 0]
        if getattr(self.t, "shape", None) == ():
            fields["t"] = float(self.t)
        hands = fields["hands"] = {} if self.hands is None else self.hands
        if not (isinstance(hands, Mapping) and all(isinstance(hand, Hand) for hand in hands.values())):
            raise PotvlaError("hands: expected a mapping of left or right to a potvla.Hand")
        if self.detections is not None:
            if not isinstance(self.detections, list | tuple):
                fields["detections"] = list(self.detections) if isinstance(self.detections, Iterable) else [None]
            if not all(isinstance(detection, Detection) for detection in self.detections):
                raise PotvlaError("detections: expected a list of potvla.Detection, or None")
