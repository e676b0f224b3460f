"""One scene, recorded as different ROS drivers and transports would record it."""

import json
import struct
from dataclasses import asdict, replace
from itertools import groupby

import cv2
import numpy as np
import pytest
from bag_builder import BagBuilder
from scene_renderer import CAMERA, SceneRenderer, ball, basket, camera_pose, make_planar_frame

from potvla import Camera, read_recording

FRAME = SceneRenderer().render_frame(ball(0.5, 0.15), basket())
RGB = FRAME.color // np.uint8([1, 2, 4])
DEPTH = np.where(np.arange(CAMERA.width) < 5, 0, FRAME.depth).astype(np.uint16)
METRES = np.where(DEPTH > 0, DEPTH / 1000, np.nan).astype(np.float32)
OPTICAL, TIMES = "color_optical_frame", 100 + 0.2 * np.arange(4)


def make_bag(
    color=("rgb8", RGB), depth=("16UC1", DEPTH), name="image_raw", stamps=(TIMES, TIMES), base="base_link", **info
):
    bag = BagBuilder()
    for namespace, image, times in zip(("color", "depth"), (color, depth), stamps, strict=True):
        bag.add_camera_info(f"/camera/{namespace}/camera_info", OPTICAL, **{"camera": CAMERA} | info)
        for t, record_time in zip(times, TIMES, strict=True):
            bag.add_image(f"/camera/{namespace}/{name}", t, OPTICAL, *image, record_time)
    if base:
        bag.add_transform(99, base, OPTICAL, FRAME.T_base_cam)
    return bag


@pytest.fixture
def import_bag(potvla_json, tmp_path_factory):
    """Return the result and the frames, or the error message and None."""

    def run_import(bag, *options):
        directory = tmp_path_factory.mktemp("bag")
        code, answer, _ = potvla_json("import", bag.write_bag(directory / "bag"), "--out", directory / "out", *options)
        assert (directory / "out").exists() == (code == 0)
        return (answer, list(read_recording(directory / "out"))) if code == 0 else (answer["error"], None)

    return run_import


def encode(suffix, image):
    return cv2.imencode(suffix, image)[1].tobytes()


def encode_rvl(depth):
    """A scalar encoder, after Wilson's "Fast Lossless Depth Image Compression"."""
    runs = [list(run) for _, run in groupby([0, *depth.ravel().tolist()], bool)]
    runs[0].pop()
    values, previous, digits = [], 0, ""
    for index, run in enumerate(runs + [[]] * (len(runs) % 2)):
        values.append(len(run))
        for value in run if index % 2 else ():
            values.append(2 * (value - previous) if value >= previous else 2 * (previous - value) - 1)
            previous = value
    for value in values:
        octal = f"{value:o}"[::-1]
        digits += "".join(f"{int(digit) + 8:x}" for digit in octal[:-1]) + octal[-1]
    words = np.frombuffer(bytes.fromhex(digits + "0" * (-len(digits) % 8)), ">u4")
    return bytes(12) + struct.pack("<II", *depth.shape[::-1]) + words.astype("<u4").tobytes()


def make_mosaic(rgb):
    mosaic = rgb[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = rgb[::2, ::2, 0], rgb[1::2, 1::2, 2]
    return mosaic


@pytest.mark.parametrize(
    "color",
    [
        ("jpg", encode(".jpg", RGB[..., ::-1])),
        ("", encode(".png", RGB[..., ::-1])),
        ("rgb8; jpeg compressed bgr8", encode(".jpg", RGB[..., ::-1])),
        ("rgb8; jpeg compressed rgb8", encode(".jpg", RGB)),
        ("yuv422_yuy2", cv2.cvtColor(RGB, cv2.COLOR_RGB2YUV_YUY2)),
        ("yuv422", cv2.cvtColor(RGB, cv2.COLOR_RGB2YUV_UYVY)),
        ("bayer_rggb8", make_mosaic(RGB)),
        ("8UC3", RGB[..., ::-1]),
    ],
    ids=lambda color: color[0],
)
def test_color_encodings(import_bag, color):
    assert np.abs(import_bag(make_bag(color=color))[1][0].color.astype(int) - RGB).mean() < 2


@pytest.mark.parametrize(
    "depth",
    [
        ("16UC1; compressedDepth png", bytes(12) + encode(".png", DEPTH)),
        ("16UC1; compressedDepth rvl", encode_rvl(DEPTH)),
        ("png", encode(".png", DEPTH)),
        (
            "32FC1; compressedDepth",
            struct.pack("<iff", 0, 10100, -1009)
            + encode(".png", np.nan_to_num(10100 / METRES - 1009).round().astype("u2")),
        ),
        ("32FC1", 1000 * METRES),
        ("64FC1", METRES.astype(float)),
    ],
    ids=lambda depth: depth[0],
)
def test_depth_encodings(import_bag, depth):
    frame = import_bag(make_bag(depth=depth))[1][0]
    assert frame.camera == CAMERA and np.abs(frame.depth.astype(int) - DEPTH).max() <= 1


@pytest.mark.parametrize(
    ("name", "info"),
    [
        ("image_rect", {"camera": replace(CAMERA, fx=230, cx=100), "rectified": CAMERA, "distortion": [-0.3, 0.1]}),
        ("image_raw", {"rectified": replace(CAMERA, fx=230)}),
        ("image_raw", {"camera": Camera(480, 360, 400, 400, 239.5, 179.5, 1), "binning": 2}),
        ("image_raw", {"camera": Camera(640, 480, 200, 200, 219.5, 139.5, 1), "roi": (100, 50, 180, 240)}),
        ("image_raw", {"binning": 2}),
    ],
    ids=["rectified", "raw", "binning", "ROI", "binning already applied"],
)
def test_camera_info_conventions(import_bag, name, info):
    frame = import_bag(make_bag(name=name, **info))[1][0]
    assert frame.camera == CAMERA and (frame.depth == DEPTH).all()


def test_fisheye_is_undistorted(import_bag):
    y, x = (np.mgrid[:180, :240] - np.reshape((CAMERA.cy, CAMERA.cx), (2, 1, 1))) / CAMERA.fx
    stretch = CAMERA.fx * np.tan(np.hypot(x, y)) / np.hypot(x, y)
    maps = np.float32(x * stretch + CAMERA.cx), np.float32(y * stretch + CAMERA.cy)
    color, depth = (cv2.remap(image, *maps, cv2.INTER_NEAREST) for image in (RGB, DEPTH))
    frame = import_bag(make_bag(("rgb8", color), ("16UC1", depth), model="equidistant"))[1][0]
    assert np.percentile(np.abs(frame.depth.astype(int) - DEPTH), 90) < 5


def test_camera_info_is_selected_by_frame_id(import_bag, tmp_path):
    bag, wide, T_color_depth = make_bag(), replace(CAMERA, fx=150, fy=150), make_planar_frame(0.02)
    bag.records = [record for record in bag.records if "/depth/" not in record[1]]
    depth = SceneRenderer(wide, camera_pose() @ T_color_depth).render_frame(ball(0.5, 0.15), basket()).depth
    bag.add_image("/camera/color/depth", 100, "depth_frame", "16UC1", depth)
    bag.add_transform(99, OPTICAL, "depth_frame", T_color_depth)
    assert "no CameraInfo for its frame_id 'depth_frame'" in import_bag(bag)[0]
    (path := tmp_path / "a.json").write_text(
        json.dumps({"depth_camera": asdict(wide), "T_color_depth": T_color_depth.tolist()})
    )
    calibrated = import_bag(bag, "--calibration", path)[1][0]
    bag.add_camera_info("/elsewhere/info", "depth_frame", wide)
    assert (import_bag(bag)[1][0].depth == calibrated.depth).all()
    assert np.percentile(np.abs(calibrated.depth.astype(int) - FRAME.depth), 80) < 5


@pytest.mark.parametrize(
    "stamps", [(0 * TIMES, 0 * TIMES), (TIMES, TIMES - 50), (TIMES // 1, TIMES // 1), ([100, 100.2, 5, 5.2],) * 2],
    ids=["zero", "two clocks", "whole seconds", "reset"],
)  # fmt: skip
def test_unusable_stamps_fall_back_to_record_times(import_bag, stamps):
    answer, frames = import_bag(make_bag(stamps=stamps))
    assert [frame.t for frame in frames] == pytest.approx(TIMES) and "record times" in answer["notes"][1]


@pytest.mark.parametrize("base", ["panda_link0", "robot1/base_link"])
def test_moving_camera_under_any_root_uses_tf(import_bag, base):
    bag = make_bag(base=None)
    for t in TIMES:
        bag.add_transform(t, base, OPTICAL, camera_pose(x=t - 100), "/tf")
    answer, frames = import_bag(bag)
    assert base in answer["notes"][1] and [frame.T_base_cam[0, 3] for frame in frames] == pytest.approx(TIMES - 100)


@pytest.mark.parametrize("times", [(100.3,), (98, 100, 102)])
def test_slowly_republished_link_covers_every_frame(import_bag, times):
    bag = make_bag(base=None)
    for t in times:
        bag.add_transform(t, "base_link", OPTICAL, FRAME.T_base_cam, "/tf")
    assert import_bag(bag)[0]["frames"] == len(TIMES)


def test_tf_root_is_checked_against_the_table(import_bag):
    own_frames, tilted = make_bag(base=None), make_bag(base=None)
    own_frames.add_transform(99, "camera_link", OPTICAL, camera_pose(0, z=0.01))
    tilted.add_transform(99, "wrist", OPTICAL, camera_pose(0, z=0.3))
    assert (
        import_bag(own_frames)[0]["pose"] == import_bag(tilted, "--table-point", 120, 170)[0]["pose"] == "table_plane"
    )
    assert "tilt the table by 49 degrees" in import_bag(tilted)[0]


def test_stated_depth_units_apply(import_bag, tmp_path):
    bag = make_bag(depth=("16UC1", np.minimum(DEPTH, 6000) * 10), base=None)
    assert "--depth-scale" in import_bag(bag)[0]
    bag.records.append((99, "/device_0/option/Depth_Units/value", bag.make_message("std_msgs/String", "0.000100")))
    assert import_bag(bag)[1][0].camera.depth_scale == 0.0001
    (path := tmp_path / "a.json").write_text(json.dumps({"camera": asdict(CAMERA)}))
    assert "the source's is 0.0001" in import_bag(bag, "--calibration", path)[0]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"color": ("nv24", RGB)}, "/camera/color/image_raw (nv24)"),
        ({"depth": ("16UC1", 0 * DEPTH)}, "is empty"),
        ({"depth": ("32FC1", 1 - 0.01 / METRES)}, "normalised"),
        ({"depth": ("16UC1; jpeg compressed", encode(".jpg", RGB[..., 0]))}, "8 bits"),
        ({"depth": ("16UC1; compressedDepth rvl", encode_rvl(DEPTH)[:-40])}, "complete RVL"),
        ({"model": "ftheta", "distortion": [0.1]}, "'ftheta'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_bag_is_refused_with_its_cause(import_bag, changes, cause):
    assert cause in import_bag(make_bag(**changes))[0]
