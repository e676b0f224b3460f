"""What the import pipeline needs from a bag or a directory of images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np

from potvla.errors import PotvlaError
from potvla.geometry import Array
from potvla.observation import Camera, Detection
from potvla.perception.validation import check_normalized_depth
from potvla.recording.calibration import Calibration
from potvla.recording.depth_units import MILLIMETRE, infer_float_unit, is_count_scale, quantize_depth

MAX_SKEW_S = 0.25
"""Between a colour image and the depth image that it is paired with."""


@dataclass(frozen=True)
class ImportOptions:
    """User-supplied options. Those that are None are inferred from the source."""

    color: str | None = None
    depth: str | None = None
    base_frame: str | None = None
    calibration: Calibration = field(default_factory=Calibration)
    depth_scale: float | None = None
    table_height: float = 0.75
    table_point: tuple[float, float] | None = None
    fps: float | None = None


@dataclass(frozen=True, eq=False)
class SourceFrame:
    """Undistorted images, with uint16 depth that is aligned to the colour."""

    t: float
    t_color: float
    color: Array | bytes
    """RGB pixels, or a JPEG of the camera's size that is stored as it is."""
    depth: Array
    depth_png: bytes | None = None
    """The source's file, if it holds exactly ``depth``."""
    detections: Sequence[Detection] | None = None
    T_base_cam: Array | None = None
    T_world_base: Array | None = None


class SourcePoses(NamedTuple):
    """Describes the poses in a source's frames."""

    name: Literal["tf", "trajectory"]
    """TF's base frame has z up. A trajectory's frame is arbitrary, so only its motion is used."""
    note: str
    is_trusted: bool = False
    """Whether TF's frames follow conventions that make a check against the table unnecessary."""


class FrameSource(Protocol):
    camera: Camera
    description: str
    frame_count: int
    """The number of colour and depth pairs."""
    depth_image_count: int
    is_scale_assumed: bool
    poses: SourcePoses | None
    notes: list[str]

    def iter_decoders(self) -> Iterator[Callable[[], SourceFrame | None]]:
        """Yield a thread-safe function for each pair. It returns None if the source has no pose for that time."""


class DepthConverter:
    """Converts a source's depth to uint16 counts of ``scale`` metres, with one unit for all of its frames."""

    def __init__(self, options: ImportOptions, source_scale: float | None, is_float: bool) -> None:
        """``source_scale`` is the metres per unit that the source states."""
        camera = options.calibration.camera
        if camera and source_scale and not (options.depth_scale or np.isclose(camera.depth_scale, source_scale)):
            raise PotvlaError(
                f"the calibration's depth_scale is {camera.depth_scale:g}, but the source's is {source_scale:g}; "
                "correct it, or choose one with --depth-scale"
            )
        stated_scale = options.depth_scale or (camera and camera.depth_scale) or source_scale
        self._input_scale, self._is_forced = stated_scale or MILLIMETRE, options.depth_scale is not None
        self.scale = MILLIMETRE if is_float and not is_count_scale(self._input_scale) else self._input_scale
        self.is_scale_assumed = not (stated_scale or is_float)
        self._float_unit: float | None = None

    def convert_depth(self, depth: Array) -> Array:
        """The first floating-point image that has readings determines the unit of all."""
        if depth.dtype.kind != "f":
            return quantize_depth(depth, self._input_scale / self.scale)
        if self._float_unit is None and (unit := infer_float_unit(depth, self._input_scale)):
            if self._is_forced and unit != self._input_scale:
                raise PotvlaError("--depth-scale: it is for integer depth, and this floating-point depth is in metres")
            if unit == 1 and not self._is_forced:
                check_normalized_depth(depth)
            self._float_unit = unit
        return quantize_depth(depth, (self._float_unit or 1) / self.scale)


def match_timestamps(color_t: Sequence[float], depth_t: Sequence[float]) -> list[tuple[int, int]]:
    """Return the (colour, depth) indices of mutually nearest timestamps, in chronological order."""
    (colors, color_indices), (depths, depth_indices) = (np.unique(t, return_index=True) for t in (color_t, depth_t))
    to_depth, to_color = _find_nearest(depths, colors), _find_nearest(colors, depths)
    return [
        (int(color_indices[c]), int(depth_indices[d]))
        for c, d in enumerate(to_depth)
        if to_color[d] == c and abs(colors[c] - depths[d]) <= MAX_SKEW_S
    ]


def _find_nearest(sorted_values: Array, values: Array) -> Array:
    return np.searchsorted((sorted_values[1:] + sorted_values[:-1]) / 2, values)
