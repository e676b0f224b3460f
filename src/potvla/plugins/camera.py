"""The camera type ``potvla_realsense``: LeRobot's RealSense, with depth aligned to the colour and saved intrinsics."""

import json
import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lerobot.cameras import CameraConfig, ColorMode, Cv2Rotation
from lerobot.cameras.realsense import RealSenseCamera, RealSenseCameraConfig, camera_realsense

from potvla.errors import PotvlaError
from potvla.files import read_json, write_atomic
from potvla.observation import Camera

_logger = logging.getLogger(__name__)


@CameraConfig.register_subclass("potvla_realsense")
@dataclass
class AlignedRealSenseCameraConfig(RealSenseCameraConfig):
    use_depth: bool = True
    # The intrinsics are added to this file under `camera`. If it has others, connecting fails.
    calibration: str = "calibration.json"

    def __post_init__(self) -> None:
        super().__post_init__()
        is_plain = self.color_mode is ColorMode.RGB and self.rotation is Cv2Rotation.NO_ROTATION
        if not (self.use_rgb and self.use_depth and is_plain):
            raise PotvlaError("potvla_realsense: expected use_rgb, use_depth, color_mode rgb and no rotation")


class AlignedRealSenseCamera(RealSenseCamera):
    config: AlignedRealSenseCameraConfig

    def _configure_capture_settings(self) -> None:
        """Upstream calls this after the pipeline has started, and before the first frame is read."""
        super()._configure_capture_settings()
        rs = camera_realsense.rs
        self._align = rs.align(rs.stream.color)
        color = self.rs_profile.get_stream(rs.stream.color).as_video_stream_profile().get_intrinsics()
        depth_scale = round(self.rs_profile.get_device().first_depth_sensor().get_depth_scale(), 9)
        camera = Camera(color.width, color.height, color.fx, color.fy, color.ppx, color.ppy, depth_scale)
        _save_intrinsics(Path(self.config.calibration), camera)

    def _read_from_hardware(self) -> Any:
        return self._align.process(super()._read_from_hardware())


def _save_intrinsics(path: Path, camera: Camera) -> None:
    """Earlier data sets may depend on the file, so its intrinsics are never replaced."""
    calibration, expected = read_json(path) if path.exists() else {}, asdict(camera)
    if not isinstance(calibration, dict) or "depth_camera" in calibration:
        raise PotvlaError(f"{path}: expected a calibration without depth_camera, because this camera aligns its depth")
    if (saved := calibration.get("camera")) is None:
        write_atomic(path, json.dumps(calibration | {"camera": expected}, indent=2).encode())
        _logger.info("The camera's intrinsics are in %s", path)
    elif any(abs(saved.get(name, 0) - value) > 0.005 * value for name, value in expected.items()):
        raise PotvlaError(f"{path}: its camera differs from this one, {expected}; give the camera another calibration")
