"""Reads a data set's colour and depth from videos, image files or arrays."""

import hashlib
import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import cast

import av
import cv2
import numpy as np

from potvla.data.dataset import INFO, Dataset
from potvla.data.episode import Episode
from potvla.data.info import is_depth
from potvla.errors import PotvlaError
from potvla.files import describe_unknown
from potvla.geometry import Array
from potvla.observation import Camera
from potvla.recording.calibration import Calibration
from potvla.recording.depth_units import MILLIMETRE, infer_float_unit, is_count_scale
from potvla.recording.images import check_image_size, decode_color, decode_image, is_complete_image

_LEVELS = 4096
_WHAT_TO_RECORD = (
    "record 16-bit depth as a feature marked is_depth_map, and note the camera's "
    "intrinsics and pose. `potvla g1 record` does all three"
)


def choose_keys(dataset: Dataset, calibration: Calibration) -> tuple[str, str]:
    """Return the feature keys of the colour and the depth images."""
    depths = [key for key, feature in dataset.features.items() if is_depth(key, feature)]
    colors = [key for key, f in dataset.features.items() if f.dtype in ("image", "video") and key not in depths]
    if not depths:
        raise PotvlaError(
            f"{dataset.root}: the data set has no depth, so objects cannot be placed in 3D; {_WHAT_TO_RECORD}"
        )
    for kind, chosen, keys in (("color", calibration.color, colors), ("depth", calibration.depth, depths)):
        if chosen and chosen not in keys:
            raise PotvlaError(f"the calibration's {kind}: {describe_unknown('key', chosen, keys)}")
        if not chosen and len(keys) != 1:
            raise PotvlaError(
                f"{dataset.root}: name the {kind} key in the calibration; there are: {', '.join(keys) or 'none'}"
            )
    return calibration.color or colors[0], calibration.depth or depths[0]


Decoder = Callable[[], Array]
"""Decodes one image. It may be called from any thread, and in any order."""


def iter_color_images(dataset: Dataset, episode: Episode, key: str) -> Iterator[Array]:
    """Yield (H, W, 3) RGB images."""
    if key in episode.videos:
        return (frame.to_ndarray(format="rgb24") for frame in _iter_video_frames(dataset, episode, key))
    return (decode_color(bytes(cell), key) for cell in episode.iter_cells(key))


def iter_color_decoders(dataset: Dataset, episode: Episode, key: str, camera: Camera) -> Iterator[Decoder]:
    """Raise for an image of another size or a truncated one, even if its decoder is never called."""
    if key in episode.videos:
        for frame in _iter_video_frames(dataset, episode, key):
            check_image_size(np.empty((frame.height, frame.width, 0)), camera, key)
            yield cast(Decoder, partial(frame.to_ndarray, format="rgb24"))
        return
    for cell in episode.iter_cells(key):
        if not isinstance(cell, bytes):
            raise PotvlaError(f"{key}: expected image files or a video, not a list of numbers")
        if is_complete_image(cell, camera.width, camera.height):
            yield partial(decode_color, cell, key)
        else:
            yield check_image_size(decode_color(cell, key), camera, key).view


def iter_depth_images(dataset: Dataset, episode: Episode, key: str, depth_scale: float) -> Iterator[Array]:
    """Yield (H, W) depth in units of ``depth_scale``."""
    return (decode() for decode in iter_depth_decoders(dataset, episode, key, depth_scale))


def iter_depth_decoders(dataset: Dataset, episode: Episode, key: str, depth_scale: float) -> Iterator[Decoder]:
    feature = dataset.features[key]
    unit = _get_declared_unit(feature.details, key, depth_scale)
    if key not in episode.videos:
        shape = [side for side in feature.shape if side > 1]
        yield from (partial(_decode_cell, cell, key, shape, unit, depth_scale) for cell in episode.iter_cells(key))
        return
    levels = _metres_of_levels(feature.details, key)
    if unit is None and is_count_scale(depth_scale) and depth_scale != MILLIMETRE:
        raise PotvlaError(
            f"{key}: depth_scale is {depth_scale:g}, and the video may hold metres or that sensor's counts; "
            f'set depth_unit in its info in {INFO} to "m" or "mm" (counts)'
        )
    # LeRobot divides a sensor's integer counts by 1000 before it encodes them, whatever their true unit.
    levels *= np.float32((unit / MILLIMETRE if unit and unit != 1 else 1) / depth_scale)
    for frame in _iter_video_frames(dataset, episode, key):
        if frame.format.components[0].bits != 12:
            raise PotvlaError(f"{key}: its video is {frame.format.name}, too coarse for depth; {_WHAT_TO_RECORD}")
        codes = np.frombuffer(cast(bytes, frame.planes[0]), "<u2").reshape(frame.height, -1)
        yield partial(levels.take, codes[:, : frame.width], mode="clip")


def compute_image_hash(dataset: Dataset, episode: Episode, key: str) -> str:
    """Hash the encoded images of an episode's feature, without decoding them."""
    if key not in episode.videos:
        checksums: list[int] = []
        try:
            for cell in episode.iter_cells(key):
                checksums.append(zlib.crc32(cell if isinstance(cell, bytes) else cell.tobytes()))
        except PotvlaError as error:
            raise PotvlaError(f"frame {len(checksums)}: {error}") from None
        return hashlib.sha256(repr(checksums).encode()).hexdigest()
    digest, end = hashlib.sha256(), episode.videos[key][1] + episode.length / dataset.fps
    with _open_video(episode, key) as container:
        for packet in container.demux(video=0):
            if packet.dts is not None and packet.time_base and packet.dts * packet.time_base >= end:
                break
            digest.update(bytes(packet))
    return digest.hexdigest()


def _get_declared_unit(details: dict, key: str, depth_scale: float) -> float | None:
    """Return the metres per stored unit. LeRobot declares "mm" for any sensor's counts, so ``depth_scale`` applies."""
    name = details.get("depth_unit")
    if name not in (None, "m", "mm"):
        raise PotvlaError(f'{key}: depth_unit: expected "m" or "mm", got {name!r:.20}')
    return {"m": 1.0, "mm": depth_scale if is_count_scale(depth_scale) else MILLIMETRE}.get(name or "")


def _decode_cell(cell: bytes | Array, key: str, shape: list[int], unit: float | None, depth_scale: float) -> Array:
    if isinstance(cell, np.ndarray) and cell.size != math.prod(shape):
        raise PotvlaError(f"{key}: expected the shape {shape} that {INFO} gives, got {cell.size} numbers")
    depth = cell.reshape(shape) if isinstance(cell, np.ndarray) else decode_image(cell, cv2.IMREAD_UNCHANGED, key)
    if depth.ndim != 2 or depth.itemsize == 1:
        raise PotvlaError(f"{key}: its images are 8-bit or in colour, too coarse for depth; {_WHAT_TO_RECORD}")
    if depth.dtype.kind != "f":
        return depth
    unit = unit or infer_float_unit(depth, depth_scale if is_count_scale(depth_scale) else 1.0) or 1.0
    return np.nan_to_num(depth.astype(np.float32), posinf=0, neginf=0) * np.float32(unit / depth_scale)


def _metres_of_levels(details: dict, key: str) -> Array:
    """Return the depth of each 12-bit video level, linear or logarithmic. The first and last mean no reading."""
    if missing := [name for name in ("depth_min", "depth_max", "shift", "use_log") if name not in details]:
        raise PotvlaError(
            f"{key}: info lacks video.{missing[0]}, so its video cannot be read as metres; {_WHAT_TO_RECORD}"
        )
    near, far, shift = values = details["depth_min"], details["depth_max"], details["shift"]
    numbers = all(isinstance(value, int | float) and math.isfinite(value) for value in values)
    if not (numbers and near < far and (near + shift > 0 or not details["use_log"])):
        raise PotvlaError(f"{key}: expected a range of metres in its info's depth_min, depth_max and shift: {values}")
    metres = (
        np.geomspace(near + shift, far + shift, _LEVELS) - shift
        if details["use_log"]
        else np.linspace(near, far, _LEVELS)
    )
    metres[[0, -1]] = 0
    return metres.astype(np.float32)


def _iter_video_frames(dataset: Dataset, episode: Episode, key: str) -> Iterator[av.VideoFrame]:
    start = episode.videos[key][1] - 0.5 / dataset.fps
    with _open_video(episode, key) as container:
        container.streams.video[0].thread_count = 1
        yield from islice((frame for frame in container.decode(video=0) if (frame.time or 0) > start), episode.length)


@contextmanager
def _open_video(episode: Episode, key: str) -> Iterator["av.container.InputContainer"]:
    """Open a video at the last key frame before the episode."""
    path, start = episode.videos[key]
    try:
        with path.open("rb") as file, av.open(file, "r") as container:
            container.seek(int(start * av.time_base))
            yield container
    except (av.FFmpegError, IndexError) as error:
        raise PotvlaError(f"{path}: expected a video: {error}") from None
