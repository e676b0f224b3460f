"""A ``Monitor`` over LeRobot's observations, which have no timestamps, poses or hands."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from potvla.arms.hands import HandEstimator
from potvla.arms.settings import load_arm
from potvla.bench.task_registry import find_plan
from potvla.config import MonitorConfig
from potvla.data.monitor_setup import MonitorSetup
from potvla.errors import PotvlaError
from potvla.files import describe_unknown, validate_model
from potvla.geometry import Array
from potvla.monitor import Monitor
from potvla.observation import Observation
from potvla.perception.segmenter_factory import create_segmenter
from potvla.recording.calibration import read_calibration
from potvla.recording.depth_units import infer_float_unit, quantize_depth
from potvla.recording.monitor_config import load_monitor_config
from potvla.supervisor.verdict import Verdict

_create_segmenter = cache(create_segmenter)


def override_setup(
    setup: MonitorSetup,
    task_file: str | None = None,
    calibration: str | None = None,
    segmenter: str | None = None,
    segmenter_model: str | None = None,
    monitor_config: str | None = None,
) -> MonitorSetup:
    """Return ``setup`` with each part that is given replaced. The files are read now."""
    fields = dict(setup)
    if task_file:
        fields["plans"] = {"": find_plan(task_file)}
    if calibration:
        fields["calibration"] = loaded = read_calibration(Path(calibration))
        fields["arm"] = load_arm(loaded.arm, Path(calibration).parent) if loaded.arm else None
    if segmenter or segmenter_model:
        fields |= {"segmenter": segmenter or setup.segmenter, "segmenter_model": segmenter_model}
    if monitor_config:
        fields["config"] = asdict(load_monitor_config(Path(monitor_config)))
    return validate_model(MonitorSetup, fields, "the monitor's options")


def select_image_keys(setup: MonitorSetup, channel_counts: Mapping[str, int]) -> tuple[str, str]:
    """Return the colour and depth keys: those of the calibration, or else the only depth image and its camera."""
    calibration, depth_keys = setup.calibration, [key for key, count in channel_counts.items() if count == 1]
    if not (calibration.depth or len(depth_keys) == 1):
        raise PotvlaError(
            f"expected one depth image, or the calibration's depth key; the images are {', '.join(channel_counts)}"
        )
    depth_key = calibration.depth or depth_keys[0]
    keys = calibration.color or depth_key.removesuffix("_depth"), depth_key
    for key, expected_count in zip(keys, (3, 1), strict=True):
        if channel_counts.get(key) != expected_count:
            candidates = [name for name, count in channel_counts.items() if count == expected_count]
            raise PotvlaError(f"the monitor's camera: {describe_unknown('image', key, candidates)}")
    return keys


class LiveMonitor:
    """One episode of one robot. With ``background``, a neural segmenter runs in a thread."""

    def __init__(
        self,
        setup: MonitorSetup,
        task: str,
        state_names: Sequence[str],
        action_names: Sequence[str],
        background: bool = False,
    ) -> None:
        self._calibration = calibration = setup.calibration
        if calibration.camera is None or calibration.T_base_cam is None:
            raise PotvlaError(
                "expected camera and T_base_cam in a calibration file: give --policy.calibration or "
                "--strategy.calibration"
            )
        self._camera, self._T_base_cam = calibration.camera.to_camera(), np.array(calibration.T_base_cam)
        self._hand_estimator = setup.arm and HandEstimator(setup.arm, state_names, action_names)
        self.monitor = Monitor(
            setup.get_plan(task),
            _create_segmenter(setup.segmenter, setup.segmenter_model),
            background=background and setup.segmenter != "color",
            config=MonitorConfig(**setup.config),
        )

    def update(self, t: float, color: Array, depth: Any, state: Array, last_action: Array | None) -> Verdict:
        """``color`` is (H, W, 3) uint8. ``depth`` is in the camera's counts or, if floating-point, may be in metres."""
        depth, scale = np.squeeze(depth), self._camera.depth_scale
        unit = infer_float_unit(depth, scale) if depth.dtype.kind == "f" else scale
        depth = self._calibration.align_depth(quantize_depth(depth, (unit or scale) / scale))
        hands = self._hand_estimator.estimate_hands(t, state, last_action) if self._hand_estimator else {}
        return self.monitor.update(Observation(t, self._camera, color, depth, self._T_base_cam, hands=hands))
