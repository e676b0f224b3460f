"""Writes ROS 1, ROS 2 and MCAP bags with the rosbags library."""

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation


class BagBuilder:
    def __init__(self, kind="mcap"):
        self.kind, self.records = kind, []
        self.store = get_typestore(Stores.ROS1_NOETIC if kind == "ros1" else Stores.LATEST)
        if kind == "ros1":
            definition = get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage")
            self.store.register(definition)

    def make_message(self, name, *fields):
        return self.store.types[name.replace("/", "/msg/")](*fields)

    def make_header(self, t, frame):
        stamp = self.make_message("builtin_interfaces/Time", *divmod(round(t * 1e9), 10**9))
        return self.make_message("std_msgs/Header", *[0] * (self.kind == "ros1"), stamp, frame)

    def add_transform(self, t, parent, child, T, topic="/tf_static"):
        make = self.make_message
        rotation = make("geometry_msgs/Quaternion", *Rotation.from_matrix(T[:3, :3]).as_quat())
        transform = make("geometry_msgs/Transform", make("geometry_msgs/Vector3", *T[:3, 3]), rotation)
        stamped = make("geometry_msgs/TransformStamped", self.make_header(t, parent), child, transform)
        self.records.append((t, topic, make("tf2_msgs/TFMessage", [stamped])))

    def add_image(self, topic, t, frame, encoding, content, record_time=None):
        """``content`` is an array of pixels, or the bytes of a compressed image."""
        header, is_compressed = self.make_header(t, frame), isinstance(content, bytes)
        data = np.frombuffer(content if is_compressed else content.tobytes(), np.uint8)
        if is_compressed:
            message = self.make_message("sensor_msgs/CompressedImage", header, encoding, data)
        else:
            fields = *content.shape[:2], encoding, 0, len(data) // len(content), data
            message = self.make_message("sensor_msgs/Image", header, *fields)
        self.records.append((record_time or t, topic, message))

    def add_camera_info(
        self, topic, frame, camera, rectified=None, distortion=(), model="plumb_bob", binning=0, roi=None
    ):
        """``camera`` gives K, and ``rectified`` gives P. ``roi`` is x_offset, y_offset, height and width."""
        K, P = (
            np.array([[c.fx, 0, c.cx, 0], [0, c.fy, c.cy, 0], [0, 0, 1, 0.0]]) for c in (camera, rectified or camera)
        )
        matrices = np.array(distortion, float), K[:, :3].ravel(), np.eye(3).ravel(), P.ravel()
        region = self.make_message("sensor_msgs/RegionOfInterest", *roi or (0, 0, 0, 0), False)
        fields = self.make_header(100, frame), camera.height, camera.width, model, *matrices, binning, binning, region
        self.records.append((100, topic, self.make_message("sensor_msgs/CameraInfo", *fields)))

    def write_bag(self, path):
        is_ros1 = self.kind == "ros1"
        plugin = rosbag2.StoragePlugin.MCAP if self.kind == "mcap" else rosbag2.StoragePlugin.SQLITE3
        serialize = self.store.serialize_ros1 if is_ros1 else self.store.serialize_cdr
        with rosbag1.Writer(path) if is_ros1 else rosbag2.Writer(path, version=9, storage_plugin=plugin) as writer:
            types = {topic: message.__msgtype__ for _, topic, message in self.records}
            links = {topic: writer.add_connection(topic, name, typestore=self.store) for topic, name in types.items()}
            for t, topic, message in sorted(self.records, key=lambda record: record[0]):
                writer.write(links[topic], round(t * 1e9), serialize(message, types[topic]))
        return next(path.glob("*.mcap")) if self.kind == "mcap" else path
