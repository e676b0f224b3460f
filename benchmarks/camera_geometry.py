"""The checks of camera geometry on real frames: the fitted pose at four rolls, and the detection of unaligned depth."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scenes

from potvla import Camera, Observation, PotvlaError, read_recording
from potvla.geometry import make_pose, make_yaw_matrix
from potvla.perception.alignment import check_alignment
from potvla.perception.registration import register_depth
from potvla.perception.table_fit import DepthGrid, fit_camera_pose

MAX_ERROR_DEGREES = 3.0


def rotate_image(depth: np.ndarray, camera: Camera, up: np.ndarray) -> tuple[np.ndarray, Camera, np.ndarray]:
    """Rotate the image by 90 degrees, with its intrinsics and the up direction in the optical frame."""
    cx, cy = camera.cy, camera.width - 1 - camera.cx
    rotated = Camera(camera.height, camera.width, camera.fy, camera.fx, cx, cy, camera.depth_scale)
    return np.rot90(depth), rotated, make_yaw_matrix(-math.pi / 2) @ up


def measure_errors(frame: Observation) -> Iterator[float | None]:
    """Yield the error in degrees at 0, 90, 180 and 270 degrees of added roll, or None for a refusal."""
    T_world_cam = frame.T_base_cam if frame.T_world_base is None else frame.T_world_base @ frame.T_base_cam
    depth, camera, up = frame.depth, frame.camera, T_world_cam[2, :3]
    for _ in range(4):
        try:
            fitted_up = fit_camera_pose(DepthGrid(depth, camera), 0.75).T_base_cam[2, :3]
            yield math.degrees(math.acos(min(fitted_up @ up, 1)))
        except PotvlaError:
            yield None
        depth, camera, up = rotate_image(depth, camera, up)


def load_frames(pattern: str, frame_count: int | None) -> list[Observation]:
    paths = sorted(scenes.DATA.glob(f"{pattern}/recording.json"))
    return [frame for path in paths for frame in read_recording(path, masks=False)[:frame_count]]


def is_refused(frame: Observation, focal_ratio: float, baseline_m: float) -> bool:
    """Reproject the depth into a second camera, and return whether the frame is then refused as unaligned."""
    if baseline_m:
        camera = replace(frame.camera, fx=frame.camera.fx * focal_ratio, fy=frame.camera.fy * focal_ratio)
        T_depth_color = make_pose(np.eye(3), (-baseline_m, 0, 0))
        frame = replace(frame, depth=register_depth(frame.depth, frame.camera, camera, T_depth_color))
    try:
        check_alignment(frame, 0.05)
    except PotvlaError:
        return True
    return False


def print_alignment_table() -> None:
    cameras = {"aligned": (1, 0), "D435": (386 / 606, 0.015), "Kinect": (1.1, 0.025), "25 mm aside": (1, 0.025)}
    print(f"\n{'refused as unaligned':<22}{'frames':>7}", *(f"{name:>12}" for name in cameras))
    for pattern in ("moving/*", "tabletop*/*", "twin_canisters*", "shelf"):
        frames = load_frames(pattern, None)
        counts = [sum(is_refused(frame, *geometry) for frame in frames) for geometry in cameras.values()]
        print(f"{pattern:<22}{len(frames):>7}", *(f"{count:>12}" for count in counts))


def print_pose_table() -> None:
    print(f"{'frames':<20}{'roll':<14}{'right':>6}{'refused':>9}{'wrong':>7}{'largest error':>15}")
    sources = {"moving/*": 1, "tabletop/*": 1, "tabletop_test/*": 1, "twin_canisters*": None, "shelf": None}
    for pattern, frame_count in (sources | {"simulators/*": 1}).items():
        table = np.array([list(measure_errors(frame)) for frame in load_frames(pattern, frame_count)], float)
        for roll, errors in (("as recorded", table[:, 0]), ("180", table[:, 2]), ("90 and 270", table[:, 1::2])):
            counts = (errors <= MAX_ERROR_DEGREES).sum(), np.isnan(errors).sum(), (errors > MAX_ERROR_DEGREES).sum()
            print("{:<20}{:<14}{:>6}{:>9}{:>7}{:>15.1f}".format(pattern, roll, *counts, np.nanmax(errors, initial=0)))


if __name__ == "__main__":
    print_pose_table()
    print_alignment_table()
