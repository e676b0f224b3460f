"""Reads the intrinsics, timestamps and poses that public data set formats store beside their images."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from potvla.errors import PotvlaError
from potvla.files import read_json, read_text, resolve_within_directory
from potvla.geometry import Array, invert_pose, make_pose
from potvla.importing.transforms import interpolate_poses, make_quaternion_pose

_SIZE_LIMIT = 2**28
_MATRIX_FILES = ("cam_K.txt", "K.txt", "intrinsics.txt", "camera-intrinsics.txt")
_OPEN3D_FILES = ("camera_intrinsic.json", "intrinsic.json")
_TUM_DEPTH_SCALE, _MAX_POSE_GAP_S, _MAX_POSE_AGE_S = 1 / 5000, 0.25, 0.02


@dataclass
class DirectoryMetadata:
    intrinsics: Array | None = None
    """The 3 x 3 camera matrix."""
    depth_scale: float | None = None
    lists: dict[str, list[tuple[float, Path]]] = field(default_factory=dict)
    """TUM's timestamps and files, for ``color`` and ``depth``."""
    trajectory: Array | None = None
    """TUM's ground truth: sorted rows of t, translation and an xyzw quaternion."""
    frame_poses: dict[int, Array] = field(default_factory=dict)
    object_ids: dict[int, list[int]] = field(default_factory=dict)
    """BOP's ``T_world_cam`` and the object of each mask, by frame number."""

    def interpolate_pose(self, t: float) -> Array | None:
        """Return the trajectory's ``T_world_cam`` at ``t``, or None outside it and in its gaps."""
        assert self.trajectory is not None
        index = int(np.clip(np.searchsorted(self.trajectory[:, 0], t), 1, len(self.trajectory) - 1))
        (start_t, *start), (end_t, *end) = self.trajectory[index - 1 : index + 1].tolist()
        if (
            min(abs(start_t - t), abs(end_t - t)) > _MAX_POSE_AGE_S
            and not start_t < t < end_t < start_t + _MAX_POSE_GAP_S
        ):
            return None
        fraction = min(max((t - start_t) / max(end_t - start_t, 1e-9), 0), 1)
        return interpolate_poses(make_quaternion_pose(start), make_quaternion_pose(end), fraction)


def read_metadata(root: Path) -> DirectoryMetadata:
    metadata = DirectoryMetadata()
    for path in filter(Path.exists, (root / name for name in _MATRIX_FILES)):
        with _convert_errors(path, "a 3 x 3 camera matrix"):
            metadata.intrinsics = np.array(_read_rows(path), float)[:3, :3].reshape(3, 3)
    for path in filter(Path.exists, (root / name for name in _OPEN3D_FILES)):
        with _convert_errors(path, "Open3D's intrinsic_matrix"):
            metadata.intrinsics = np.array(read_json(path)["intrinsic_matrix"], float).reshape(3, 3).T
    if (root / "scene_camera.json").exists():
        _read_bop(root, metadata)
    if (root / "rgb.txt").exists() and (root / "depth.txt").exists():
        _read_tum(root, metadata)
    return metadata


def _read_bop(root: Path, metadata: DirectoryMetadata) -> None:
    with _convert_errors(path := root / "scene_camera.json", "BOP's cam_K and depth_scale for each image"):
        entries = {int(number): entry for number, entry in read_json(path, _SIZE_LIMIT).items()}
        values = np.array([[*entry["cam_K"], entry["depth_scale"]] for entry in entries.values()], float)
        if not np.allclose(values, values[0], rtol=1e-3):
            raise PotvlaError(f"{path}: expected the same cam_K and depth_scale for every image")
        metadata.intrinsics, metadata.depth_scale = values[0, :9].reshape(3, 3), float(values[0, 9]) / 1000
        for number, entry in entries.items():
            if "cam_R_w2c" in entry:
                T_cam_world = make_pose(np.reshape(entry["cam_R_w2c"], (3, 3)), np.ravel(entry["cam_t_w2c"]) / 1000)
                metadata.frame_poses[number] = invert_pose(T_cam_world)
    if (path := root / "scene_gt.json").exists():
        with _convert_errors(path, "BOP's list of objects for each image"):
            for number, objects in read_json(path, _SIZE_LIMIT).items():
                metadata.object_ids[int(number)] = [int(entry["obj_id"]) for entry in objects]


def _read_tum(root: Path, metadata: DirectoryMetadata) -> None:
    metadata.depth_scale = _TUM_DEPTH_SCALE
    for kind, path in (("color", root / "rgb.txt"), ("depth", root / "depth.txt")):
        with _convert_errors(path, "lines of a timestamp and a file name"):
            rows = _read_rows(path)
            metadata.lists[kind] = [
                (float(t), resolve_within_directory(root, " ".join([name, *rest]), str(path)))
                for t, name, *rest in rows
            ]
            if not rows:
                raise ValueError
    if (path := root / "groundtruth.txt").exists():
        with _convert_errors(path, "two or more lines of timestamp tx ty tz qx qy qz qw"):
            table = np.array(_read_rows(path), float)
            if table.shape[1] != 8 or len(table) < 2 or not np.allclose(np.hypot.reduce(table[:, 4:], 1), 1, atol=0.01):
                raise ValueError
            metadata.trajectory = table[np.argsort(table[:, 0])]


def _read_rows(path: Path) -> list[list[str]]:
    lines = read_text(path, _SIZE_LIMIT).splitlines()
    return [words for line in lines if (words := line.partition("#")[0].replace(",", " ").split())]


@contextmanager
def _convert_errors(path: Path, expected: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, IndexError, KeyError, TypeError, ValueError):
        raise PotvlaError(f"{path}: expected {expected}") from None
