"""Indexes a bag's image topics, timestamps and transforms in a first pass."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from potvla.bags import images, tf
from potvla.bags.camera_info import get_array, get_image_size
from potvla.errors import PotvlaError
from potvla.files import describe_unknown
from potvla.geometry import Array

_IMAGES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
_INFO, _EXTRINSICS = "sensor_msgs/msg/CameraInfo", "geometry_msgs/msg/Transform"

_DEPTH_UNITS = re.compile(r"Depth[ _]Units/value$", re.IGNORECASE)
_TRANSPORT = re.compile(r"/(compressed|compressedDepth)$")
_INFRARED = re.compile(r"infra|/ir\d?/|confidence", re.IGNORECASE)
_MAX_BACKWARD_STEP_S = 1.0


@dataclass
class ImageTopic:
    topic: str
    first_message: Any
    stamps: list[float] = field(default_factory=list)
    """In bag order, which need not be chronological."""
    record_times: list[float] = field(default_factory=list)

    @property
    def kind(self) -> str | None:
        return images.classify_image(self.first_message)

    @property
    def frame(self) -> str:
        return self.first_message.header.frame_id.lstrip("/")

    @property
    def has_usable_stamps(self) -> bool:
        """A zero is a valid stamp only at the start of a simulation's clock."""
        stamps = np.array(self.stamps)
        has_unset_stamp = not stamps.all() and (np.abs(np.diff(stamps)) > 60).any()
        is_coarse = 2 * len(set(self.stamps)) <= len(stamps)
        return not (has_unset_stamp or is_coarse or (np.diff(stamps) < -_MAX_BACKWARD_STEP_S).any())


@contextmanager
def open_bag(path: Path) -> Iterator[AnyReader]:
    if not path.exists():
        raise PotvlaError(f"{path}: No such file or directory")
    try:
        with AnyReader([path], default_typestore=get_typestore(Stores.LATEST)) as reader:
            yield reader
    except (PotvlaError, OSError):
        raise
    except Exception as error:  # The readers and their decompressors share no base class.
        raise PotvlaError(f"{path}: expected a complete ROS 1 bag, ROS 2 bag or MCAP file: {error}") from None


class BagIndex:
    def __init__(self, reader: AnyReader) -> None:
        self.tree = tf.TransformTree()
        self.depth_units: float | None = None
        self._streams: dict[str, ImageTopic] = {}
        self._fixed: dict[str, dict[str, Any]] = {_INFO: {}, _EXTRINSICS: {}}
        self._changing_infos: set[str] = set()
        connections = [
            c for c in reader.connections
            if c.msgtype in (*_IMAGES, *self._fixed) or c.msgtype.endswith(("TFMessage", "tfMessage"))
            or _DEPTH_UNITS.search(c.topic)
        ]  # fmt: skip
        for connection, nanoseconds, raw in reader.messages(connections) if connections else ():
            message = reader.deserialize(raw, connection.msgtype)
            self._add_message(connection.topic, connection.msgtype, message, nanoseconds / 1e9)

    def select_topic(self, kind: str, topic: str | None) -> ImageTopic:
        kinds = ("color", "gray") if kind == "color" else (kind,)
        supported = f"Supported {kind} encodings: {', '.join(images.SUPPORTED_ENCODINGS[kind])}"
        if topic:
            if not (stream := self._streams.get(topic) or self._streams.get(f"/{topic}")):
                raise PotvlaError(f"--{kind}: {describe_unknown('image topic', topic, self._streams)}")
            if stream.kind not in kinds:
                raise PotvlaError(f"--{kind}: {_describe_topic(stream)} is not {kind} that potvla reads. {supported}")
            return stream
        found = [
            stream
            for name, stream in self._streams.items()
            if stream.kind == kind
            and not _INFRARED.search(name)
            and _TRANSPORT.sub("", name) not in self._streams.keys() - {name}
        ]
        best = [stream for stream in found if re.search("aligned|registered", stream.topic)] or found
        if len(best) != 1:
            listed = ", ".join(map(_describe_topic, found or self._streams.values())) or "no image at all"
            advice = "" if found else f". {supported}"
            raise PotvlaError(
                f"expected one topic of {kind} images, or a choice by --{kind}; the bag has {listed}{advice}"
            )
        return best[0]

    def find_camera_info(self, stream: ImageTopic, image_size: tuple[int, int]) -> Any:
        """Return the CameraInfo with the images' frame_id, or None. Topic names only decide among several."""
        other_frames = {each.frame for each in self._streams.values()} - {stream.frame, ""}
        namespace, infos = _get_namespace(stream.topic), self._fixed[_INFO]
        frames = {topic: info.header.frame_id.lstrip("/") for topic, info in infos.items()}
        siblings = [topic for topic in infos if _get_namespace(topic) == namespace]
        # A CameraInfo with an empty or unrelated frame_id is accepted only from the images' own namespace.
        topics = [topic for topic in infos if stream.frame and frames[topic] == stream.frame] or [
            topic for topic in siblings if frames[topic] not in other_frames
        ]
        if not topics:
            return None
        topic = max(
            topics,
            key=lambda each: (
                each in siblings,
                image_size in (get_image_size(infos[each]), (infos[each].width, infos[each].height)),
                _count_shared_levels(each, stream.topic),
            ),
        )
        if topic in self._changing_infos:
            raise PotvlaError(f"{topic}: the intrinsics change within the bag; expected one calibration")
        return infos[topic]

    def find_extrinsics(self, stream: ImageTopic) -> Array | None:
        """Return a RealSense bag's transform from the reference stream to ``stream``, or None."""
        prefix = f"{_get_namespace(stream.topic)}/tf/"
        transforms = (message for topic, message in self._fixed[_EXTRINSICS].items() if topic.startswith(prefix))
        return next(map(tf.to_matrix, transforms), None)

    def _add_message(self, topic: str, msgtype: str, message: Any, record_time: float) -> None:
        if msgtype in _IMAGES:
            stream = self._streams.setdefault(topic, ImageTopic(topic, message))
            stream.stamps.append(tf.get_timestamp(message.header))
            stream.record_times.append(record_time)
        elif msgtype == _INFO:
            previous = get_array(self._fixed[_INFO].setdefault(topic, message), "K")
            if not previous.any():  # Some drivers publish an empty CameraInfo until the device has started.
                self._fixed[_INFO][topic] = message
            elif (matrix := get_array(message, "K")).any() and (np.abs(matrix - previous) > 1).any():
                self._changing_infos.add(topic)
        elif msgtype == _EXTRINSICS:
            self._fixed[msgtype].setdefault(topic, message)
        elif _DEPTH_UNITS.search(topic):
            self.depth_units = round(float(message.data), 8)
        else:
            self.tree.add_message(message, record_time, static=topic.endswith("tf_static"))


def _describe_topic(stream: ImageTopic) -> str:
    return f"{stream.topic} ({images.get_encoding(stream.first_message)})"


def _get_namespace(topic: str) -> str:
    """The RealSense SDK's bags have one more level: image/data, and info/camera_info or image/camera_info."""
    return re.sub(r"(/(image|info))?/[^/]*$", "", _TRANSPORT.sub("", topic))


def _count_shared_levels(first: str, second: str) -> int:
    return len(list(takewhile(bool, map(eq, first.split("/"), second.split("/")))))
