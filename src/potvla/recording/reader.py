"""Reads a recording, one decoded frame at a time."""

from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import overload

import numpy as np

from potvla.errors import PotvlaError
from potvla.files import is_unfinished, load_json, recover_directory, resolve_within_directory
from potvla.geometry import Array
from potvla.observation import Camera, Detection, Hand, Observation
from potvla.plan.schema import normalize_query
from potvla.recording import images
from potvla.recording.lazy import make_lazy_detection, make_lazy_observation
from potvla.recording.schema import MANIFEST, SIZE_LIMIT, DetectionEntry, RecordingManifest

_UNFINISHED_WARNING = "the recording is unfinished: its writer was interrupted, so it may end before the run did"


class Recording(Sequence[Observation]):
    """The frames of a recording. Images are decoded on access, so memory use is constant."""

    def __init__(self, folder: Path, masks: bool = True) -> None:
        self.directory, self._masks = folder, masks
        self.path = path = folder / MANIFEST
        recover_directory(folder)
        index = load_json(RecordingManifest, path, SIZE_LIMIT)
        self._frames = index.frames
        self.warnings = (_UNFINISHED_WARNING,) if is_unfinished(path) else ()
        self.camera = index.camera.to_camera()
        self._cameras = {frame.camera_id: frame.camera.to_camera() for frame in self._frames if frame.camera}

    @property
    def queries(self) -> list[str]:
        """The queries that have cached masks."""
        return sorted({detection.query for frame in self._frames for detection in frame.detections or ()})

    def __len__(self) -> int:
        return len(self._frames)

    def __iter__(self) -> Iterator[Observation]:
        return map(self.read_frame, range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Observation: ...
    @overload
    def __getitem__(self, index: slice) -> list[Observation]: ...
    def __getitem__(self, index: int | slice) -> Observation | list[Observation]:
        chosen = range(len(self))[index]
        return self.read_frame(chosen) if isinstance(chosen, int) else [self.read_frame(i) for i in chosen]

    def read_frame(self, index: int, queries: Container[str] | None = None, needs_color: bool = True) -> Observation:
        """Decode a frame. Images that the caller is unlikely to use are decoded only if it accesses them.

        Those are the masks whose normalized query is not in ``queries`` and, unless ``needs_color``, the colour image
        of a frame with odometry. Without odometry, the monitor reads colour to detect that the base has moved.
        """
        entry, field = self._frames[index], f"frames[{index}]"
        camera = self._cameras.get(entry.camera_id, self.camera)
        depth = self._open_image(camera, f"{field}.depth", entry.depth, images.decode_depth)[1]()
        data, decode_color = self._open_image(camera, f"{field}.color", entry.color, images.decode_color)
        is_lazy = not needs_color and entry.T_world_base and images.is_complete_image(data, camera.width, camera.height)
        color = None if is_lazy else decode_color()
        detections = None
        if self._masks and entry.detections is not None:
            detections = [
                self._read_detection(camera, f"{field}.detections[{i}].mask", detection, queries)
                for i, detection in enumerate(entry.detections)
            ]
        create = (
            partial(make_lazy_observation, decode_color=decode_color if color is None else lambda: color)
            if queries is not None or color is None
            else partial(Observation, color=color)
        )
        try:
            return create(
                t=entry.t,
                camera=camera,
                depth=depth,
                T_base_cam=np.array(entry.T_base_cam),
                T_world_base=None if entry.T_world_base is None else np.array(entry.T_world_base),
                hands={side: Hand(np.array(h.T_base_hand), h.holding) for side, h in (entry.hands or {}).items()},
                detections=detections,
                joints=None if entry.joints is None else np.array(entry.joints),
                t_color=entry.t_color,
                t_pose=entry.t_pose,
                fault=entry.fault,
                camera_id=entry.camera_id,
            )
        except PotvlaError as error:
            raise PotvlaError(f"{self.path}: {field}.{error}") from None

    def _read_detection(
        self, camera: Camera, field: str, entry: DetectionEntry, queries: Container[str] | None
    ) -> Detection:
        decode = self._open_image(camera, field, entry.mask, images.decode_mask)[1]
        if queries is None or normalize_query(entry.query) in queries:
            return Detection(entry.query, decode(), entry.score)
        return make_lazy_detection(entry.query, decode, entry.score)

    def _open_image(
        self, camera: Camera, field: str, name: str, decode: Callable[[bytes, str], Array]
    ) -> tuple[bytes, Callable[[], Array]]:
        """Return a file's content, and a function that decodes it and checks its size."""
        error_prefix = f"{self.path}: {field}: {name}"
        try:
            data = resolve_within_directory(self.directory, name, error_prefix).read_bytes()
        except (OSError, ValueError) as error:
            raise PotvlaError(f"{error_prefix}: {getattr(error, 'strerror', error)}") from None
        return data, lambda: images.check_image_size(decode(data, error_prefix), camera, error_prefix)


def read_recording(folder: str | Path, masks: bool = True) -> Recording:
    """Open the recording in the directory ``folder``. With ``masks=False``, its cached masks are not read."""
    folder = Path(folder)
    return Recording(folder.parent if folder.name == MANIFEST else folder, masks)
