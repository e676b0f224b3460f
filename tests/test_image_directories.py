"""``import`` of directories of images, in the layouts of capture scripts and public data sets."""

import json
from dataclasses import asdict, replace

import cv2
import numpy as np
import pytest
from PIL import Image
from scene_renderer import CAMERA, SceneRenderer, ball, ball_to_basket, basket, block, camera_pose, make_planar_frame
from scipy.spatial.transform import Rotation

from potvla import read_recording
from potvla.plan.file import plan_text

NUMBERS = (8, 9, 10, 11)
MATRIX = [[CAMERA.fx, 0, CAMERA.cx], [0, CAMERA.fy, CAMERA.cy], [0, 0, 1]]
BODIES = ball(0.5, -0.1, 0.006), basket()
_renderer = SceneRenderer()
FRAMES = [_renderer.render_frame(*BODIES) for _ in NUMBERS]


def save(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, values) if path.suffix == ".npy" else cv2.imwrite(str(path), values)


def get_mask(frame, query):
    return next(detection.mask for detection in frame.detections if detection.query == query)


def write_images(root, color="rgb/{}.png", depth="depth/{}.png", mask=None, frames=FRAMES, convert=None, names=NUMBERS):
    for name, frame in zip(names, frames, strict=False):
        save(root / color.format(name), frame.color)
        save(root / depth.format(name), convert(frame.depth) if convert else frame.depth)
        for query in ("ball", "basket") if mask else ():
            save(root / mask.format(name, query=query), get_mask(frame, query) * np.uint8(255))
    np.savetxt(root / "cam_K.txt", MATRIX)
    return root


@pytest.fixture
def root(tmp_path):
    return tmp_path / "my images"


@pytest.fixture
def run_import(potvla_json, root, tmp_path):
    """Return the result and the frames, or the error message and None."""

    def call(*options, calibration=None):
        if calibration:
            (tmp_path / "camera.json").write_text(json.dumps(calibration))
            options += ("--calibration", tmp_path / "camera.json")
        code, answer, _ = potvla_json("import", root, "--out", root / "out", *options)
        return (answer, list(read_recording(root / "out"))) if code == 0 else (answer["error"], None)

    return call


@pytest.mark.parametrize(
    ("color", "depth", "mask", "convert"),
    [
        ("rgb/{}.png", "depth/{}.png", "masks/{query}/{}.png", None),
        ("color_{:04d}.JPG", "depth_{:04d}.tiff", "mask_{query}_{:04d}.png", None),
        ("frame-{:06d}.color.png", "frame-{:06d}.depth.png", "frame-{:06d}.{query}.png", None),
        ("images/{}.jpg", "depths/{}.npy", "masks/{}_{query}_0.npy", lambda depth: depth / 1000),
        ("cam0_rgb_{}.png", "cam0_aligned_depth_to_color_{}.tif", "{query}_mask/{}.png", np.float32),
        ("run/Colour/{}.bmp", "run/Depth/{}.npy", "run/seg/{query}/{}.png", lambda depth: depth[..., None].astype(int)),
    ],
)
def test_layouts_give_the_same_recording(run_import, root, color, depth, mask, convert):
    write_images(root, color, depth, mask, convert=convert)
    save(root / "depth_colormap/8.png", FRAMES[0].color)
    (root / "._rgb_8.png").write_text("AppleDouble")
    answer, frames = run_import("--fps", 5)
    assert answer["queries"] == ["ball", "basket"] and [frame.t for frame in frames] == [0, 0.2, 0.4, 0.6]
    for frame, expected in zip(frames, FRAMES, strict=True):
        assert frame.camera == CAMERA and (frame.depth == expected.depth).all()
        assert np.abs(frame.color.astype(int) - expected.color).mean() < 2
        assert (get_mask(frame, "ball") == get_mask(expected, "ball")).all()
        assert frame.T_base_cam == pytest.approx(expected.T_base_cam, abs=0.002)


def test_imported_directory_verifies_as_done(run_import, root, potvla_json, tmp_path):
    write_images(root, mask="masks/{query}/{}.png")
    (task := tmp_path / "task.yaml").write_text(plan_text(ball_to_basket().plan))
    assert "30 fps is assumed" in run_import()[0]["notes"][1] and run_import("--fps", 5)[1]
    assert potvla_json("verify", task, root / "out", "--out", tmp_path / "report")[1]["status"] == "done"
    assert (tmp_path / "report/report.html").exists()


def test_missing_image_keeps_its_period(run_import, root):
    (write_images(root) / "rgb/9.png").unlink()
    answer, frames = run_import("--fps", 10)
    assert answer["left_out"] == 1 and [frame.t for frame in frames] == [0, 0.2, 0.3]


def test_timestamps_in_names_are_used(run_import, root):
    write_images(root, names=[1_700_000_000 * 10**9 + index * 10**8 for index in (0, 1, 2, 5)])
    assert [frame.t - 1.7e9 for frame in run_import()[1]] == pytest.approx([0, 0.1, 0.2, 0.5], abs=1e-6)


@pytest.mark.parametrize("is_palette", [False, True])
def test_label_image_is_split(run_import, root, is_palette):
    image = Image.fromarray(np.uint8(get_mask(FRAMES[0], "ball") + 2 * get_mask(FRAMES[0], "basket")))
    if is_palette:
        image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    (write_images(root) / "masks").mkdir()
    image.save(root / "masks/8.png")
    first, second, *_ = run_import()[1]
    assert (get_mask(first, "object 2") == get_mask(FRAMES[0], "basket")).all() and second.detections is None


@pytest.mark.parametrize("source", ["TUM", "BOP", "no poses"])
def test_moving_camera(run_import, root, source):
    poses = [camera_pose(0.85 + 0.05 * index, z=1.3 + 0.02 * index) for index in range(3)]
    frames = [SceneRenderer(T_base_cam=pose).render_frame(*BODIES) for pose in poses]
    world_poses = [camera_pose(0.3, x=2) @ pose for pose in poses]
    if source == "TUM":
        names = [f"{1305031102.1 + 0.1 * index:.6f}" for index in range(3)]
        write_images(root, frames=frames, names=names, convert=lambda depth: 5 * depth)
        for kind in ("rgb", "depth"):
            (root / f"{kind}.txt").write_text("# list\r\n" + "".join(f"{name} {kind}/{name}.png\r\n" for name in names))
        rows = [
            [float(t), *T[:3, 3], *Rotation.from_matrix(T[:3, :3]).as_quat()]
            for t, T in zip(names, world_poses, strict=True)
        ]
        np.savetxt(root / "groundtruth.txt", rows)
    elif source == "BOP":
        write_images(root, "rgb/{:06d}.png", "depth/{:06d}.png", frames=frames, convert=lambda depth: 10 * depth)
        cameras = {
            number: {"cam_K": np.ravel(MATRIX).tolist(), "depth_scale": 0.1}
            | {"cam_R_w2c": T[:3, :3].ravel().tolist(), "cam_t_w2c": (1000 * T[:3, 3]).tolist()}
            for number, T in zip(NUMBERS, np.linalg.inv(world_poses), strict=False)
        }
        (root / "cam_K.txt").unlink()
        (root / "scene_camera.json").write_text(json.dumps(cameras))
        (root / "scene_gt.json").write_text(json.dumps({8: [{"obj_id": 21}]}))
        for directory in ("mask", "mask_visib"):
            save(root / directory / "000008_000000.png", get_mask(frames[0], "ball") * np.uint8(255))
    else:
        write_images(root, frames=frames)
    answer, imported = run_import()
    assert answer["queries"] == ["object 21"] * (source == "BOP")
    for frame, expected in zip(imported, frames, strict=True):
        assert frame.T_base_cam == pytest.approx(expected.T_base_cam, abs=0.003)
        assert frame.depth * frame.camera.depth_scale == pytest.approx(expected.depth / 1000)


def test_occluded_table_keeps_the_pose(run_import, root):
    board = block(0.4, 0, (0.5, 0.6, 0.02), 0.1, query=None)
    write_images(root, frames=[FRAMES[0], SceneRenderer().render_frame(*BODIES, board), FRAMES[1]])
    assert len({frame.T_base_cam.tobytes() for frame in run_import()[1]}) == 1


def test_depth_camera_is_refused_or_registered(run_import, root):
    wide, T_color_depth = replace(CAMERA, fx=127.0, fy=127.0), make_planar_frame(0.015)
    depth = SceneRenderer(wide, camera_pose() @ T_color_depth).render_frame(*BODIES).depth
    write_images(root, frames=[replace(FRAMES[0], depth=depth)])
    assert "another field of view" in run_import()[0]
    calibration = {"camera": asdict(CAMERA), "depth_camera": asdict(wide), "T_color_depth": T_color_depth.tolist()}
    assert np.percentile(np.abs(run_import(calibration=calibration)[1][0].depth.astype(int) - FRAMES[0].depth), 80) < 6


def test_sequences_are_chosen_by_pattern(run_import, root):
    write_images(root, "left/rgb_{}.png", "left/depth_{}.png")
    write_images(root, "right/rgb_{}.png", "right/depth_{}.png", frames=FRAMES[:2])
    assert "left/depth_*.png, right/depth_*.png" in run_import()[0]
    assert run_import("--color", "right", "--depth", "right/depth_*")[0]["frames"] == 2


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda root: (root / "cam_K.txt").unlink(), '"width": 240, "height": 180'),
        (lambda root: (root / "cam_K.txt").write_text("fx = 200"), "3 x 3 camera matrix"),
        (lambda root: (root / "depth/11.png").rename(root / "depth/7.png"), "start at different numbers"),
        (lambda root: save(root / "depth/08.png", FRAMES[0].depth), "same number"),
        (lambda root: (root / "depth/10.png").write_bytes(b"\x89PNG"), "10.png: expected an image"),
        (lambda root: save(root / "depth/10.png", FRAMES[0].color), "normalised preview"),
        (lambda root: save(root / "depth/10.png", FRAMES[0].depth[::2, ::2]), "depth_camera"),
        (lambda root: save(root / "rgb/10.png", FRAMES[0].color[::2]), "got 240 x 90"),
        (lambda root: save(root / "masks/ball/77.png", FRAMES[0].color), "expected masks with the numbers"),
        (lambda root: write_images(root, convert=lambda depth: 4 * depth), "--depth-scale"),
        (lambda root: write_images(root, convert=lambda depth: depth // 1000), "m away"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_directory_keeps_the_previous_recording(run_import, root, damage, cause):
    write_images(root)
    assert run_import()[1]
    damage(root)
    assert cause in run_import()[0] and len(list(read_recording(root / "out"))) == len(NUMBERS)


def test_pickled_npy_is_refused(run_import, root):
    write_images(root, depth="depth/{}.npy", convert=lambda depth: np.array([{}], object))
    assert "NPY file of numbers" in run_import()[0]
