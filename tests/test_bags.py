"""Bags written by the rosbags library, from a ray-traced scene whose true depth is known; and a real RealSense bag."""

import json
import random

import numpy as np
import pytest
from bag_builder import BagBuilder
from scipy.spatial.transform import Rotation

import potvla
from potvla.bench.scenes.builtin import sample_scene
from potvla.geometry import invert_pose, make_planar_pose, make_pose
from potvla.robots.sim.camera import RayCamera
from potvla.robots.sim.world import World

T_COLOR_DEPTH = make_pose(Rotation.from_euler("y", 0.02).as_matrix(), (0.03, 0, 0))
FRAMES, SPEED = 4, 0.5


@pytest.fixture(scope="module")
def scene():
    world = World(sample_scene("chip-box-to-basket", np.random.default_rng(0)))
    color, depth, T_world_cam = RayCamera(world, 160), RayCamera(world, 120), world.get_site_pose("camera")
    return {
        "cameras": {"color": color.camera, "depth": depth.camera},
        "color": color.render_frame(T_world_cam),
        "depth": depth.render_frame(T_world_cam @ T_COLOR_DEPTH).depth,
        "T_base_cam": invert_pose(world.T_world_base) @ T_world_cam,
        "table": world.scene.props[-1].extent[2],
    }


def write_bag(path, scene, kind, with_base=True):
    """Depth is stamped 4 ms after its colour image, and is recorded a whole frame late.

    Odometry comes between frames.
    """
    bag = BagBuilder(kind)
    bag.add_transform(100, "color", "depth", T_COLOR_DEPTH)
    for name, camera in scene["cameras"].items():
        bag.add_camera_info(f"/camera/{name}/camera_info", name, camera)
    for t in 100 + 0.1 * np.arange(1, FRAMES + 1):
        bag.add_image("/camera/color/image_raw", t, "color", "bgr8", scene["color"].color[..., ::-1])
        depth = ("32FC1", scene["depth"]) if kind == "mcap" else ("16UC1", np.rint(1000 * scene["depth"]).astype("<u2"))
        bag.add_image("/camera/depth/image_raw", t + 0.004, "depth", *depth, record_time=t + 0.11)
    if with_base:
        bag.add_transform(100, "base_link", "color", scene["T_base_cam"])
        for t in 100.05 + 0.1 * np.arange(FRAMES + 1):
            bag.add_transform(t, "odom", "base_link", make_planar_pose(SPEED * (t - 100), 0, 0), topic="/tf")
    return bag.write_bag(path)


@pytest.mark.parametrize("kind", ["ros1", "ros2", "mcap"])
def test_frames_are_paired_aligned_and_posed(potvla_json, scene, tmp_path, kind):
    bag = write_bag(tmp_path / ("a.bag" if kind == "ros1" else "a"), scene, kind)
    code, answer, _ = potvla_json("import", bag, "--out", tmp_path / "out")
    assert (code, answer["frames"], answer["pose"]) == (0, FRAMES, "tf")
    for frame in potvla.read_recording(tmp_path / "out"):
        assert frame.t - frame.t_color == pytest.approx(0.004, abs=1e-6)
        assert frame.T_base_cam == pytest.approx(scene["T_base_cam"], abs=1e-9)
        assert frame.T_world_base[0, 3] == pytest.approx(SPEED * (frame.t - 100), abs=1e-6)
        assert np.abs(frame.color.astype(int) - scene["color"].color).mean() < 3
        error = np.abs(frame.depth / 1000 - scene["color"].depth)[frame.depth > 0]
        assert (frame.depth > 0).mean() > 0.85 and np.percentile(error, 98) < 0.008  # One pixel of table.


def test_pose_from_table_plane_or_calibration(potvla_json, scene, tmp_path):
    bag, out = write_bag(tmp_path / "a.bag", scene, "ros1", with_base=False), tmp_path / "out"
    _, answer, _ = potvla_json("import", bag, "--out", out, "--table-height", scene["table"])
    fitted, true = potvla.read_recording(out)[0].T_base_cam, scene["T_base_cam"]
    assert answer["pose"] == "table_plane" and fitted[:3, :3] == pytest.approx(true[:3, :3], abs=0.01)
    assert fitted[2, 3] == pytest.approx(true[2, 3], abs=0.004)
    (tmp_path / "camera.json").write_text(json.dumps({"T_base_cam": true.tolist()}))
    _, answer, _ = potvla_json("import", bag, "--out", out, "--calibration", tmp_path / "camera.json")
    assert answer["pose"] == "user" and potvla.read_recording(out)[0].T_base_cam == pytest.approx(true)


def test_invalid_bag_writes_nothing(potvla_json, scene, tmp_path):
    bag = write_bag(tmp_path / "a.bag", scene, "ros1")
    (cut := tmp_path / "cut.bag").write_bytes(bag.read_bytes()[:20_000])
    for words, cause in (
        ((cut,), "expected a complete"),
        ((tmp_path / "none.bag",), "No such file"),
        ((bag, "--color", "/camera/colour/image_raw"), "Did you mean '/camera/color/image_raw'"),
        ((tmp_path,), "name the bag's file"),
        ((bag, "--depth-scale", 1), "m away"),
        ((write_bag(tmp_path / "floats", scene, "mcap"), "--depth-scale", 0.001), "is in metres"),
        ((bag, "--base-frame", "torso"), "does not connect"),
    ):
        code, answer, _ = potvla_json("import", *words, "--out", tmp_path / "out")
        assert code == 2 and cause in answer["error"] and not (tmp_path / "out").exists()


def test_corrupt_bag_imports_or_exits_2(potvla_json, scene, tmp_path):
    bag, rng, codes = write_bag(tmp_path / "a", scene, "mcap"), random.Random(0), set()
    whole = bag.read_bytes()
    for _ in range(20):
        damaged = bytearray(whole)
        for _ in range(3):  # Schemas, calibration and indices lie near the ends.
            damaged[rng.randrange(-9000, 9000)] = rng.randrange(256)
        bag.write_bytes(damaged)
        code, answer, _ = potvla_json("import", bag, "--out", tmp_path / "out")
        assert code == 2 or len(list(potvla.read_recording(tmp_path / "out"))) == answer["frames"]
        codes.add(code)
    assert codes == {0, 2}


def test_realsense_depth_edges_align_with_color(potvla_json, data, tmp_path):
    code, answer, _ = potvla_json("import", next((data / "realsense_bag").glob("*.bag")), "--out", tmp_path)
    assert (code, answer["frames"], answer["skewed"], answer["left_out"]) == (0, 1, 1, 1)
    (frame,) = potvla.read_recording(tmp_path)
    assert frame.t - frame.t_color == pytest.approx(0.102, abs=0.001) and frame.camera.fx == pytest.approx(
        613.2, abs=0.1
    )
    assert answer["pose"] == "walls" and abs(frame.T_base_cam[2, 1] + 1) < 0.01
    # The yellow bag hangs before a wall. Its left edge is at column 302 in row 190 of the colour image.
    assert frame.depth[190, 296] - frame.depth[190, 310] > 150
