"""A directory of colour, depth and mask images as a frame source."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from potvla.errors import PotvlaError, prefix_errors
from potvla.geometry import Array
from potvla.importing.layout import ImageSequence, Key, find_sequences, select_sequence
from potvla.importing.mask_files import assign_masks, read_detections
from potvla.importing.metadata import read_metadata
from potvla.importing.source import DepthConverter, ImportOptions, SourceFrame, SourcePoses, match_timestamps
from potvla.observation import Camera
from potvla.perception.registration import UNALIGNED_ADVICE
from potvla.recording import images

_DEFAULT_FPS = 30.0
_UNIX_TIME_RANGE_S = (Decimal(10**9), Decimal(4 * 10**9))


class _Image(NamedTuple):
    t: float
    key: Key
    path: Path


class DirectorySource:
    def __init__(self, root: Path, options: ImportOptions) -> None:
        if options.base_frame:
            raise PotvlaError("--base-frame: it is for bags, and the source is a directory of images")
        self._options, self._metadata = options, read_metadata(root)
        self.notes: list[str] = []
        sequences = find_sequences(root)
        with prefix_errors(root):
            colors, depths = self._list_images(sequences)
            self._pairs = self._pair_images(colors, depths)
            used = {image.path for image in (*colors, *depths)}
            others = [sequence for sequence in sequences if used.isdisjoint(sequence.files.values())]
            shared_words = {word for sequence in sequences if sequence not in others for word in sequence.words}
            frame_keys = {image.key for pair in self._pairs for image in pair}
            self._masks = assign_masks(others, frame_keys, self._metadata.object_ids, shared_words)
        self.frame_count, self.depth_image_count = len(self._pairs), len(depths)
        first_color, first_depth = self._pairs[0]
        is_float = _read_depth(first_depth.path)[0].dtype.kind == "f"
        self._converter = DepthConverter(options, self._metadata.depth_scale, is_float)
        self.camera, self.is_scale_assumed = self._make_camera(first_color.path), self._converter.is_scale_assumed
        has_poses = self._metadata.trajectory is not None or self._metadata.frame_poses
        self.poses = None
        if has_poses and not options.calibration.T_base_cam:
            self.poses = SourcePoses("trajectory", "its motion is from the data set's poses")

    def iter_decoders(self) -> Iterator[Callable[[], SourceFrame | None]]:
        return (partial(self._decode_pair, *pair) for pair in self._pairs)

    def _list_images(self, sequences: list[ImageSequence]) -> tuple[list[_Image], list[_Image]]:
        if lists := self._metadata.lists:
            self.description = "rgb.txt and depth.txt"
            keys = {path: key for sequence in sequences for key, path in sequence.files.items()}
            colors, depths = ([_Image(t, keys.get(path, ()), path) for t, path in each] for each in lists.values())
            return colors, depths
        depth = select_sequence(sequences, "depth", self._options.depth)
        color = select_sequence([each for each in sequences if each is not depth], "color", self._options.color)
        self.description = f"{color.pattern} and {depth.pattern}"
        colors, depths = (
            [_Image(_parse_timestamp(key), key, path) for key, path in each.files.items()] for each in (color, depth)
        )
        return colors, depths

    def _pair_images(self, colors: list[_Image], depths: list[_Image]) -> list[tuple[_Image, _Image]]:
        fps = self._options.fps
        if np.isfinite([image.t for image in (*colors, *depths)]).all():
            matches = match_timestamps([image.t for image in colors], [image.t for image in depths])
            pairs = [(colors[c], depths[d]) for c, d in matches]
            times = [index / fps for _, index in matches] if fps else None
        else:
            # A frame that lacks one of its images still takes up its period.
            indices = {key: index for index, key in enumerate(sorted({image.key for image in (*colors, *depths)}))}
            color_by_key = {image.key: image for image in colors}
            pairs = [(color_by_key[image.key], image) for image in depths if image.key in color_by_key]
            if len(colors) == len(depths) > len(pairs) > 0 and colors[0].key != depths[0].key:
                raise PotvlaError(
                    f"{colors[0].path.name} and {depths[0].path.name} start at different numbers, so the pairs of "
                    f"{self.description} are ambiguous; give each pair the same number"
                )
            times = [indices[image.key] / (fps or _DEFAULT_FPS) for _, image in pairs]
            if not fps and len(pairs) > 1:
                self.notes.append(f"the names hold no timestamps, so {_DEFAULT_FPS:g} fps is assumed; --fps sets it")
        if not pairs:
            raise PotvlaError(f"no file of {self.description} has a partner with the same number or a near timestamp")
        if times:
            return [(c._replace(t=t), d._replace(t=t)) for (c, d), t in zip(pairs, times, strict=True)]
        return pairs

    def _make_camera(self, color_path: Path) -> Camera:
        if entry := self._options.calibration.camera:
            return replace(entry.to_camera(), depth_scale=self._converter.scale)
        height, width = _decode_color(color_path.read_bytes(), str(color_path)).shape[:2]
        if (K := self._metadata.intrinsics) is None:
            raise PotvlaError(
                "expected the camera's intrinsics: a --calibration file such as "
                f'{{"camera": {{"width": {width}, "height": {height}, "fx": ..., "fy": ..., "cx": ..., "cy": ..., '
                '"depth_scale": 0.001}}, or a 3 x 3 matrix in cam_K.txt beside the images'
            )
        if K[2, :2].any() or not (0 < K[0, 2] < width and 0 < K[1, 2] < height):
            raise PotvlaError(f"the camera matrix does not fit images of {width} x {height}: {K.tolist()}")
        (fx, _, cx), (_, fy, cy), _ = K.tolist()
        return Camera(width, height, fx, fy, cx, cy, self._converter.scale)

    def _decode_pair(self, color_image: _Image, depth_image: _Image) -> SourceFrame | None:
        pose = None
        if self.poses:
            metadata, number = self._metadata, int(depth_image.key[0]) if depth_image.key else -1
            is_timed = metadata.trajectory is not None
            original_t = _parse_timestamp(depth_image.key) if self._options.fps else depth_image.t
            if (
                pose := metadata.interpolate_pose(original_t) if is_timed else metadata.frame_poses.get(number)
            ) is None:
                return None
        camera, data, name = self.camera, color_image.path.read_bytes(), str(color_image.path)
        is_stored_as_is = data.startswith(images.JPEG) and images.is_complete_image(data, camera.width, camera.height)
        color = data if is_stored_as_is else images.check_image_size(_decode_color(data, name), camera, name)
        raw_depth, depth_data = _read_depth(depth_image.path)
        with prefix_errors(depth_image.path):
            depth = self._align_depth(self._converter.convert_depth(raw_depth))
        files = self._masks.get(color_image.key) or self._masks.get(depth_image.key)
        detections = [each for file in files for each in read_detections(file, camera)] if files else None
        depth_png = depth_data if depth is raw_depth else None
        return SourceFrame(depth_image.t, color_image.t, color, depth, depth_png, detections, pose)

    def _align_depth(self, depth: Array) -> Array:
        if self._options.calibration.camera:
            return self._options.calibration.align_depth(depth)
        if depth.shape != (self.camera.height, self.camera.width):
            raise PotvlaError(f"its size differs from the colour image's; {UNALIGNED_ADVICE}")
        return depth


def _parse_timestamp(key: Key) -> float:
    """Return the seconds of a key that is a Unix time in s, ms, us or ns; otherwise NaN."""
    low, high = _UNIX_TIME_RANGE_S
    for exponent in (0, 3, 6, 9) if key else ():
        if low < (seconds := key[-1].scaleb(-exponent)) < high:
            return float(seconds)
    return np.nan


def _decode_color(data: bytes, name: str) -> Array:
    if not data.startswith(images.NPY):
        return images.decode_color(data, name)
    pixels = images.decode_array(data, name)
    if pixels.dtype != np.uint8 or pixels.shape[2:] not in ((3,), (4,)):
        raise PotvlaError(f"{name}: expected uint8 RGB of shape (H, W, 3), got {pixels.dtype} {pixels.shape}")
    return np.ascontiguousarray(pixels[..., :3])


def _read_depth(path: Path) -> tuple[Array, bytes | None]:
    """Return the (H, W) values, and the file's content if it is a PNG that a recording can store as it is."""
    depth = images.decode_array(data := path.read_bytes(), str(path))
    is_plain_png = data.startswith(images.PNG) and depth.ndim == 2
    if depth.ndim == 3 and len(depth) == 1:
        depth = depth[0]
    elif depth.ndim == 3 and (depth[..., :3] == depth[..., :1]).all():
        depth = depth[..., 0]
    if depth.ndim != 2 or depth.itemsize == 1:
        raise PotvlaError(
            f"{path}: expected metric depth with one channel of 16 bits or more, got {depth.dtype} {depth.shape}; "
            "an 8-bit or colour image is a normalised preview, and its distances are lost"
        )
    return depth, data if is_plain_png else None
