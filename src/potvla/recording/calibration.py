"""The calibration file: camera parameters that an image source lacks."""

from pathlib import Path
from typing import Self

import numpy as np
from pydantic import model_validator

from potvla.errors import PotvlaError
from potvla.files import FieldError, StrictModel, load_json
from potvla.geometry import Array
from potvla.perception.registration import UNALIGNED_ADVICE, register_depth
from potvla.recording.schema import CameraEntry, Pose

_MAX_BASELINE_M = 1.0


class Calibration(StrictModel):
    camera: CameraEntry | None = None
    depth_camera: CameraEntry | None = None
    T_color_depth: Pose | None = None
    """For depth that is not aligned to the colour: its own intrinsics, and its pose in the colour camera's frame."""
    T_base_cam: Pose | None = None
    """For a camera that is fixed to the base."""
    T_torso_cam: Pose | None = None
    """For a G1, whose joint states give the torso pose. With neither pose, Unitree's URDF is used."""
    arm: str | None = None
    """For hands from joint states: so101, franka, or the path of an arm file, relative to this file."""
    color: str | None = None
    depth: str | None = None
    """A data set's keys, where it has more than one camera."""

    @model_validator(mode="after")
    def _check_single_pose(self) -> Self:
        if self.T_base_cam and self.T_torso_cam:
            raise FieldError(("T_torso_cam",), "expected this or T_base_cam, not both")
        return self

    @model_validator(mode="after")
    def _check_depth_camera(self) -> Self:
        if self.depth_camera and not self.T_color_depth:
            raise FieldError(("T_color_depth",), "this field is required with depth_camera")
        if self.T_color_depth and not self.depth_camera:
            raise FieldError(("depth_camera",), "this field is required with T_color_depth")
        if self.T_color_depth and (offset := np.linalg.norm(np.array(self.T_color_depth)[:3, 3])) > _MAX_BASELINE_M:
            raise FieldError(("T_color_depth",), f"expected a translation in metres, got a length of {offset:g}")
        if self.camera and self.depth_camera and self.camera.depth_scale != self.depth_camera.depth_scale:
            raise FieldError(("depth_camera", "depth_scale"), "expected the same value as camera.depth_scale")
        return self

    def align_depth(self, depth: Array) -> Array:
        """Return (H, W) depth, in units of ``depth_scale``, as the colour camera sees it. Needs ``camera``."""
        assert self.camera
        source = self.depth_camera or self.camera
        if depth.shape != (source.height, source.width):
            field, advice = ("depth_camera", "") if self.depth_camera else ("camera", f"; {UNALIGNED_ADVICE}")
            raise PotvlaError(
                f"depth: expected the {source.width} x {source.height} pixels of the calibration's {field}, "
                f"got {depth.shape[1]} x {depth.shape[0]}{advice}"
            )
        if not self.depth_camera:
            return depth
        cameras = source.to_camera(), self.camera.to_camera()
        return register_depth(depth, *cameras, np.array(self.T_color_depth))


def read_calibration(path: Path, required_field: str | None = None) -> Calibration:
    calibration = load_json(Calibration, path, 2**20)
    if required_field and getattr(calibration, required_field) is None:
        raise PotvlaError(f"{path}: {required_field}: this field is required here")
    return calibration
