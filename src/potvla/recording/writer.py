"""Writes a recording that stays readable, up to its last complete frame, after a crash."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from potvla.errors import PotvlaError
from potvla.files import validate_model, write_atomic
from potvla.files.filesystem import attach_path_to_disk_error
from potvla.observation import Camera, Observation
from potvla.recording import images
from potvla.recording.schema import FORMAT, MANIFEST, SIZE_LIMIT, CameraEntry, FrameEntry

IMAGES = "frames"
_TAIL = b"\n]}\n"


def list_image_files(folder: Path) -> list[Path]:
    """Return the files in the recording's image directory, except hidden ones."""
    return sorted((folder / IMAGES).glob("[!.]*"))


class RecordingWriter:
    """Call ``add`` with each observation. There is nothing to close.

    A timestamp below its camera's previous one is rejected or, with ``allow_clock_reset``, stored and marked.
    """

    def __init__(self, folder: str | Path, *, allow_clock_reset: bool = False) -> None:
        self.folder, self._allow_clock_reset = Path(folder), allow_clock_reset
        if (self.folder / MANIFEST).exists() or list_image_files(self.folder):
            raise PotvlaError(f"{self.folder}: already holds a recording; choose another directory")
        (self.folder / IMAGES).mkdir(parents=True, exist_ok=True)
        self._cameras: dict[str | None, Camera] = {}
        self._timestamps: dict[str | None, float] = {}
        self.frame_count, self._tail_offset = 0, 0

    def add(self, observation: Observation, *, color_jpeg: bytes | None = None, depth_png: bytes | None = None) -> None:
        """Append a frame. ``color_jpeg`` and ``depth_png`` are its images, for a caller that has encoded them."""
        if observation.depth.dtype != np.uint16:
            raise PotvlaError(f"depth: a recording stores 16-bit depth, got {observation.depth.dtype}")
        camera, camera_id = observation.camera, observation.camera_id
        first_camera = next(iter(self._cameras.values()), camera)
        if camera != self._cameras.get(camera_id, first_camera if camera_id is None else camera):
            raise PotvlaError(
                f"camera: the intrinsics of camera_id {camera_id!r} changed; give each camera its own camera_id"
            )
        previous_t = self._timestamps.get(camera_id, observation.t)
        if observation.t < previous_t and not self._allow_clock_reset:
            raise PotvlaError(f"t: time runs backwards: {observation.t} follows {previous_t}")
        if not color_jpeg and observation.color.dtype != np.uint8:
            raise PotvlaError(f"color: a recording stores 8-bit colour, got {observation.color.dtype}")
        with attach_path_to_disk_error(self.folder):
            data = self._make_entry(observation, color_jpeg, depth_png) | {
                "camera_id": camera_id,
                "camera": None if camera == first_camera else asdict(camera),
                "clock_reset": bool(observation.t < previous_t),
            }
            entry = validate_model(FrameEntry, data, f"{self.folder}: frames[{self.frame_count}]")
            line = (
                b"\n"
                + entry.model_dump_json(
                    exclude_none=True, exclude=None if entry.clock_reset else {"clock_reset"}
                ).encode()
            )
            if not self.frame_count:
                self._begin(observation.camera, line)
            else:
                self._append(b"," + line)
        self._cameras[camera_id], self._timestamps[camera_id] = camera, observation.t
        self.frame_count += 1

    def _begin(self, camera: Camera, line: bytes) -> None:
        entry = validate_model(CameraEntry, asdict(camera), "camera").model_dump_json()
        text = f'{{"format": {FORMAT}, "camera": {entry}, "frames": ['.encode() + line
        write_atomic(self.folder / MANIFEST, text + _TAIL)
        self._tail_offset = len(text)

    def _append(self, text: bytes) -> None:
        """Append to the manifest. The file is padded first, so a full disk fails before the closing brackets change."""
        if self._tail_offset + len(text) + len(_TAIL) > SIZE_LIMIT:
            raise PotvlaError(f"{self.folder}: {MANIFEST} has reached its limit of {SIZE_LIMIT // 2**20} MB")
        with (self.folder / MANIFEST).open("r+b") as file:
            file.seek(self._tail_offset + len(_TAIL))
            file.write(b" " * len(text))
            file.flush()
            file.seek(self._tail_offset)
            file.write(text + _TAIL)
        self._tail_offset += len(text)

    def _make_entry(
        self, observation: Observation, color_jpeg: bytes | None, depth_png: bytes | None
    ) -> dict[str, Any]:
        entry: dict[str, Any] = {
            "t": observation.t,
            "color": self._write_image("color.jpg", color_jpeg or images.encode_color(observation.color)),
            "depth": self._write_image("depth.png", depth_png or images.encode_depth(observation.depth)),
            "t_color": observation.t_color,
            "t_pose": observation.t_pose,
            "fault": observation.fault,
        }
        for name in ("T_base_cam", "T_world_base", "joints"):
            if (array := getattr(observation, name)) is not None:
                entry[name] = array.tolist()
        if observation.hands:
            entry["hands"] = {
                side: {"T_base_hand": hand.T_base_hand.tolist(), "holding": bool(hand.holding)}
                for side, hand in observation.hands.items()
            }
        if observation.detections is not None:
            entry["detections"] = [
                {
                    "query": detection.query,
                    "mask": self._write_image(f"mask_{i}.png", images.encode_mask(detection.mask)),
                    "score": detection.score,
                }
                for i, detection in enumerate(observation.detections)
            ]
        return entry

    def _write_image(self, suffix: str, image: bytes) -> str:
        name = f"{IMAGES}/{self.frame_count:06d}_{suffix}"
        (self.folder / name).write_bytes(image)
        return name
