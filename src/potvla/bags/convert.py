"""A bag as a frame source: images matched by timestamp, undistorted and aligned, with poses from TF."""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import cv2
import numpy as np
from rosbags.highlevel import AnyReader

from potvla.bags import images
from potvla.bags.camera_info import Lens, make_lens
from potvla.bags.index import BagIndex, ImageTopic
from potvla.errors import PotvlaError, prefix_errors
from potvla.geometry import Array, compute_norm, invert_pose
from potvla.importing.source import (
    MAX_SKEW_S,
    DepthConverter,
    ImportOptions,
    SourceFrame,
    SourcePoses,
    match_timestamps,
)
from potvla.perception.registration import register_depth
from potvla.recording.images import is_complete_image
from potvla.recording.schema import CameraEntry

_BASES, _WORLDS = ("base_footprint", "base_link", "pelvis"), ("odom", "world", "map")
_CAMERA_BODY_RADIUS_M = 0.1
"""A frame that is fixed within this distance of the optical one belongs to the camera, not to a robot."""


class BagSource:
    def __init__(self, reader: AnyReader, options: ImportOptions) -> None:
        if options.fps:
            raise PotvlaError("--fps: it is for directories of images; a bag has its own timestamps")
        self._reader, self._index, self._options = reader, BagIndex(reader), options
        self._color = self._index.select_topic("color", options.color)
        self._depth = self._index.select_topic("depth", options.depth)
        self.description, self.notes = f"{self._color.topic} and {self._depth.topic}", list[str]()
        self._pairs = self._match_images()
        self.frame_count, self.depth_image_count = len(self._pairs), len(self._depth.stamps)
        is_float = images.is_float_depth(self._depth.first_message)
        self._converter = DepthConverter(options, self._index.depth_units, is_float)
        self.is_scale_assumed = self._converter.is_scale_assumed
        self._color_lens = self._make_lens(self._color, options.calibration.camera, images.read_color)
        self._depth_lens, self._T_color_depth = self._get_depth_geometry()
        self.camera = self._color_lens.camera
        self._base: str | None = None
        self._world: str | None = None
        self.poses = None if options.calibration.T_base_cam else self._select_frames()

    def iter_decoders(self) -> Iterator[Callable[[], SourceFrame | None]]:
        """An image is buffered only until its match arrives."""
        topics, waiting, counts = (self._color.topic, self._depth.topic), deque(self._pairs), Counter[str]()
        required = {key for indices in self._pairs for key in zip(topics, indices, strict=True)}
        buffered: dict[tuple[str, int], Any] = {}
        for connection, _, raw in self._reader.messages([c for c in self._reader.connections if c.topic in topics]):
            if (key := (connection.topic, counts[connection.topic])) in required:
                buffered[key] = self._reader.deserialize(raw, connection.msgtype)
            counts[connection.topic] += 1
            while waiting and all(key in buffered for key in zip(topics, waiting[0], strict=True)):
                c, d = waiting.popleft()
                messages = buffered.pop((topics[0], c)), buffered.pop((topics[1], d))
                yield partial(self._decode_pair, *messages, self._color.stamps[c], self._depth.stamps[d])

    def _decode_pair(self, color_message: Any, depth_message: Any, t_color: float, t: float) -> SourceFrame | None:
        T_base_cam = T_world_base = None
        if self._base:
            if (T_base_frame := self._index.tree.look_up_transform(self._base, self._color.frame, t)) is None:
                return None
            T_base_cam = T_base_frame @ self._color_lens.T_frame_cam
            if self._world and (T_world_base := self._index.tree.look_up_transform(self._world, self._base, t)) is None:
                return None
        with prefix_errors(f"the frame stamped {t:.3f}"):
            camera, jpeg = self.camera, images.get_jpeg(color_message)
            color: Array | bytes
            if jpeg and not self._color_lens.maps and is_complete_image(jpeg, camera.width, camera.height):
                color = jpeg
            else:
                pixels = images.read_color(color_message)
                color = self._color_lens.undistort_image(pixels, cv2.INTER_LINEAR, self._color.topic)
            depth = self._converter.convert_depth(images.read_depth(depth_message))
            depth = self._depth_lens.undistort_image(depth, cv2.INTER_NEAREST, self._depth.topic)
        if self._depth_lens.camera != camera or not np.allclose(self._T_color_depth, np.eye(4)):
            depth = register_depth(depth, self._depth_lens.camera, camera, self._T_color_depth)
        return SourceFrame(t, t_color, color, depth, T_base_cam=T_base_cam, T_world_base=T_world_base)

    def _match_images(self) -> list[tuple[int, int]]:
        """Match by header stamps or, if those are unusable or on different clocks, by the bag's record times."""
        color, depth = self._color, self._depth
        if color.has_usable_stamps and depth.has_usable_stamps:
            if pairs := match_timestamps(color.stamps, depth.stamps):
                return pairs
            cause = "the header stamps of colour and depth are on different clocks"
        else:
            cause = "the header stamps are zero, repeat or run backwards"
        color.stamps, depth.stamps = color.record_times, depth.record_times
        self._index.tree.use_record_times()
        self.notes.append(f"{cause}, so the bag's record times are used")
        if not (pairs := match_timestamps(color.stamps, depth.stamps)):
            raise PotvlaError(f"no depth image is within {MAX_SKEW_S} s of a colour image, by stamp or by record time")
        return pairs

    def _make_lens(self, stream: ImageTopic, entry: CameraEntry | None, decode: Callable[[Any], Array]) -> Lens:
        """``entry`` is the calibration's camera, which takes precedence over the bag's."""
        if entry:
            return Lens(replace(entry.to_camera(), depth_scale=self._converter.scale))
        with prefix_errors(stream.topic):
            height, width = decode(stream.first_message).shape[:2]
        info = self._index.find_camera_info(stream, (width, height))
        if info is None:
            field = "camera" if stream is self._color else "depth_camera and T_color_depth"
            raise PotvlaError(
                f"{stream.topic}: the bag has no CameraInfo for its frame_id {stream.frame!r}, and another camera's "
                f"would distort the scene; record its camera_info topic, or give {field} in a --calibration file"
            )
        with prefix_errors(f"the CameraInfo of {stream.topic}"):
            return make_lens(info, stream.topic, (width, height), self._converter.scale)

    def _get_depth_geometry(self) -> tuple[Lens, Array]:
        """Return the depth camera's lens and ``T_color_depth``."""
        color, depth, calibration, tree = self._color, self._depth, self._options.calibration, self._index.tree
        if calibration.depth_camera:
            lens = self._make_lens(depth, calibration.depth_camera, images.read_depth)
            return lens, np.array(calibration.T_color_depth)
        T_color_reference, T_depth_reference = self._index.find_extrinsics(color), self._index.find_extrinsics(depth)
        has_extrinsics = T_color_reference is not None and T_depth_reference is not None
        is_aligned = "aligned_depth_to_color" in depth.topic or (color.frame == depth.frame and not has_extrinsics)
        lens = self._make_lens(depth, calibration.camera if is_aligned else None, images.read_depth)
        T: Array | None = None
        if T_color_reference is not None and T_depth_reference is not None:
            T = T_color_reference @ invert_pose(T_depth_reference)
        elif is_aligned:
            T = np.eye(4)
        elif tree.are_connected(color.frame, depth.frame):
            transforms = (tree.look_up_transform(color.frame, depth.frame, t) for t in depth.stamps)
            T = next((each for each in transforms if each is not None), None)
        if T is None:
            raise PotvlaError(
                f"depth cannot be aligned: TF does not connect {depth.frame} to {color.frame}; give depth_camera and "
                "T_color_depth in a --calibration file"
            )
        return lens, invert_pose(self._color_lens.T_frame_cam) @ T @ lens.T_frame_cam

    def _select_frames(self) -> SourcePoses | None:
        """Select TF's base and odometry frames. Return None if TF has only the camera's own frames."""
        tree, camera, base = self._index.tree, self._color.frame, self._options.base_frame
        ancestors, is_trusted = tree.list_ancestors(camera), True
        if base and not tree.are_connected(base, camera):
            raise PotvlaError(
                f"--base-frame: TF does not connect {base} to the camera, whose ancestors are: {', '.join(ancestors)}"
            )
        if not base:
            if self._options.table_point:
                return None
            named = (frame for name in (*_BASES, *_WORLDS) for frame in _find_frames(name, ancestors, tree.frames))
            candidates = [frame for frame in named if tree.are_connected(frame, camera)]
            base = next((frame for frame in (*candidates, ancestors[-1]) if not self._is_camera_frame(frame)), None)
            is_trusted = base in candidates and "optical" in camera
        if not base:
            return None
        self._base = base
        self._world = next((each for each in tree.list_ancestors(base)[1:] if _strip_prefix(each) in _WORLDS), None)
        note = f"poses are from TF: the camera in {', in '.join(filter(None, (base, self._world)))}"
        return SourcePoses("tf", note if is_trusted else f"{note} (--base-frame selects another)", is_trusted)

    def _is_camera_frame(self, frame: str) -> bool:
        T = self._index.tree.look_up_fixed_transform(frame, self._color.frame)
        return T is not None and compute_norm(T[:3, 3]) < _CAMERA_BODY_RADIUS_M


def _find_frames(name: str, ancestors: list[str], frames: set[str]) -> list[str]:
    """Return the frames called ``name``. A prefixed one must be an ancestor, or it may be another robot's."""
    return [frame for frame in ancestors if _strip_prefix(frame) == name] + [name] * (name in frames)


def _strip_prefix(frame: str) -> str:
    return re.sub(r".*/", "", frame)
