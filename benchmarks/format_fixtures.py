"""The frame of ``inputs.py`` in other projects' formats, for ``cli_latency.py``."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import scenes
from inputs import DISTINCT, RATE, frame
from rosbags import rosbag2
from rosbags.typesys import Stores, get_typestore

from potvla import Hand
from potvla.action import JOINTS, Command
from potvla.data import observations as columns
from potvla.data.masks import MaskCache
from potvla.data.writer import DatasetWriter, make_row
from potvla.observation import SIDES


def dataset(directory: Path, frames: int, episodes: int) -> Path:
    """LeRobot's format, with masks five times a second."""
    hands = {side: Hand(np.eye(4), False) for side in SIDES}
    seen, masks = replace(frame(), joints=np.zeros(len(JOINTS)), hands=hands), MaskCache()
    distinct = [
        make_row(observation, Command(seen.joints, np.zeros(3), 0.75)) for observation in scenes.live(seen, DISTINCT)
    ]
    for index in range(0, frames, RATE // 5):
        masks.add_detections(index, [found.query for found in seen.detections], seen.detections)
    writer = DatasetWriter(directory / f"dataset-{frames}-{episodes}", RATE)
    for _ in range(episodes):
        rows = (distinct[index % DISTINCT] | {columns.T: index / RATE} for index in range(frames))
        writer.add_episode("watch", seen.camera, rows, masks=masks)
    return writer.root


def image_directory(directory: Path, frames: int) -> Path:
    """rgb/ and depth/ as PNG files, with cam_K.txt."""
    root, camera = directory / f"images-{frames}", frame().camera
    for name in ("rgb", "depth"):
        (root / name).mkdir(parents=True)
    for index, observation in enumerate(scenes.live(frame(), frames)):
        cv2.imwrite(str(root / f"rgb/{index}.png"), observation.color[..., ::-1])
        cv2.imwrite(str(root / f"depth/{index}.png"), observation.depth)
    np.savetxt(root / "cam_K.txt", [[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
    return root


def bag(directory: Path, frames: int) -> Path:
    """ROS 2, with raw colour and aligned depth. It has no TF, so the table is fitted."""
    store, path, observation = get_typestore(Stores.LATEST), directory / f"bag-{frames}", frame()
    c, depth = observation.camera, np.rint(observation.depth * (1000 * observation.camera.depth_scale)).astype("<u2")

    def new(kind: str, *fields: object) -> object:
        return store.types[kind.replace("/", "/msg/")](*fields)

    def messages(nanoseconds: int) -> dict[str, object]:
        header = new("std_msgs/Header", new("builtin_interfaces/Time", *divmod(nanoseconds, 10**9)), "camera")
        lens = np.zeros(5), np.array([c.fx, 0, c.cx, 0, c.fy, c.cy, 0, 0, 1]), np.zeros(9), np.zeros(12)
        whole, topics = new("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False), {}
        for name, encoding, image in (("color", "rgb8", observation.color), ("depth", "16UC1", depth)):
            common, data = (header, c.height, c.width), np.frombuffer(image.tobytes(), np.uint8)
            topics[f"/{name}/camera_info"] = new("sensor_msgs/CameraInfo", *common, "plumb_bob", *lens, 0, 0, whole)
            topics[f"/{name}/image_raw"] = new("sensor_msgs/Image", *common, encoding, 0, len(data) // c.height, data)
        return topics

    with rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin.MCAP) as writer:
        links = {name: writer.add_connection(name, it.__msgtype__, typestore=store) for name, it in messages(0).items()}
        for nanoseconds in (10**9 + index * 10**9 // RATE for index in range(frames)):
            for name, message in messages(nanoseconds).items():
                writer.write(links[name], nanoseconds, store.serialize_cdr(message, message.__msgtype__))
    return path
