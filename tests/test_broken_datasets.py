"""One short episode, spoilt in one way at a time, through ``potvla annotate``."""

import json
import random
import shutil
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scene_renderer import CAMERA, SceneRenderer, ball, camera_pose, make_planar_frame, make_tracking_monitor

from potvla.data import annotate
from potvla.data.masks import MaskCache, get_mask_path
from potvla.plan.file import plan_text
from potvla.recording.images import decode_depth, encode_color, encode_depth, encode_mask
from potvla.tokens import COLUMNS

DATA, MASKS, POSE, NAN = "data.parquet", "masks/episode_000000.parquet", "potvla.T_base_cam", float("nan")
INFO = {
    "codebase_version": "v2.1",
    "fps": 5,
    "data_path": DATA,
    "features": {
        "color": {"dtype": "image", "shape": [180, 240, 3]},
        "depth": {"dtype": "image", "shape": [180, 240, 1]},
        "observation.state": {"dtype": "float32", "shape": [2], "names": ["waist_yaw", "other"]},
        POSE: {"dtype": "float64", "shape": [16]},
    },
}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    root, stage, rows, masks = tmp_path_factory.mktemp("sound"), SceneRenderer(), [], MaskCache()
    for index in range(3):
        frame = stage.render_frame(ball(0.5, 0.1))
        masks.add_detections(index, ["ball"], frame.detections)
        rows.append(
            {"episode_index": 0, "frame_index": index, "timestamp": frame.t, "observation.state": [0.0, 0.0]}
            | {"color": {"bytes": encode_color(frame.color)}, "depth": {"bytes": encode_depth(frame.depth)}}
            | {POSE: frame.T_base_cam.ravel().tolist()}
        )
    masks.save_table(get_mask_path(root, 0))
    pq.write_table(pa.Table.from_pylist(rows), root / DATA)
    (root / "meta").mkdir()
    (root / "meta/info.json").write_text(json.dumps(INFO))
    (root / "meta/potvla.json").write_text(json.dumps({"camera": asdict(CAMERA)}))
    (root / "meta/episodes.jsonl").write_text('{"episode_index": 0, "length": 3}\n')
    (root / "task.yaml").write_text(plan_text(make_tracking_monitor(ball="ball").plan))
    return root


@pytest.fixture
def root(sound, tmp_path, monkeypatch):
    monkeypatch.setattr(annotate, "run_all", map)  # Workers would take most of the time.
    return shutil.copytree(sound, tmp_path / "demos")


def rows(name, change):
    def spoil(root):
        pq.write_table(pa.Table.from_pylist(change(pq.read_table(root / name).to_pylist())), root / name)

    return spoil


def cell(key, value, name=DATA):
    return rows(name, lambda some: [*some[:-1], some[-1] | {key: value}])


def column(key, value, name=DATA):
    return rows(name, lambda some: [row | {key: value} for row in some])


def without(key):
    return rows(DATA, lambda some: [{k: v for k, v in row.items() if k != key} for row in some])


def info(**changes):
    return lambda root: (root / "meta/info.json").write_text(json.dumps(INFO | changes))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (cell("timestamp", 0.1), "frame 2: time runs backwards"),
        (cell("timestamp", NAN), "frame 2: t: expected finite"),
        (cell("observation.state", [NAN, 0.0]), "frame 2: observation.state holds a NaN"),
        (cell("observation.state", [0.0]), "as many numbers in every frame"),
        (cell(POSE, np.diag([2.0, 1, 1, 1]).ravel().tolist()), "frame 2: T_base_cam"),
        (cell("color", None), "frame 2: color: expected the image's bytes"),
        (cell("color", {"bytes": b"\xff\xd8"}), "frame 2: color: expected an image"),
        (cell("depth", {"bytes": encode_mask(np.ones((180, 240)))}), "frame 2: depth: its images are 8-bit"),
        (cell("mask", encode_mask(np.ones((9, 9))), MASKS), "frame 2: detections[0].mask"),
        (column("timestamp", "noon"), "timestamp: expected numbers"),
        (column(POSE, [0.0] * 12), "expected 16 numbers a frame, got 12"),
        (column("color", [1, 2]), "color: expected image files"),
        (column("depth", [1, 2]), "depth: expected the shape [180, 240]"),
        (column("frame_index", 50, MASKS), "no mask has a frame_index"),
        (column("score", "high", MASKS), MASKS),
        (rows(DATA, lambda some: some[::-1]), "order of frame_index"),
        (without("timestamp"), "expected a column timestamp"),
        (without(POSE), f"expected a column {POSE}"),
        (info(codebase_version="v4.0"), "codebase_version: expected v2.1 or v3"),
        (info(data_path="../data.parquet"), "inside the directory"),
        (info(features={"depth": {"shape": None}}), "features.depth.shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_dataset_writes_no_sidecar(potvla_json, root, spoil, cause):
    spoil(root)
    code, answer, _ = potvla_json("annotate", root, root / "task.yaml")
    assert code == 2 and cause in answer["error"] and not root.with_name("demos-tokens").exists(), answer


def test_fuzzed_column_annotates_or_exits_2(potvla_json, sound, root):
    rng, codes = random.Random(0), set()
    values = [None, True, -1, 1e30, NAN, "x", b"x", [], [1.0], [[1.0]], ["x"], {"a": 1}, {"bytes": 1}]
    for name in rng.choices((DATA, MASKS), (2, 1), k=60):
        shutil.copytree(sound, root, dirs_exist_ok=True)
        column(rng.choice(pq.read_schema(root / name).names), rng.choice(values), name)(root)
        codes.add(potvla_json("annotate", root, root / "task.yaml")[0])
    assert codes >= {0, 2}


def test_changed_poses_invalidate_sidecars(potvla_json, root):
    def centroid():
        assert potvla_json("annotate", root, root / "task.yaml")[0] == 0
        tokens = pq.read_table(root.with_name("demos-tokens") / "episode_000000.parquet")["object_x_t_obj"]
        return np.array(tokens[0].as_py())[COLUMNS["centroid"]]

    before, T_base_cam = centroid(), camera_pose(z=1.4)
    column(POSE, T_base_cam.ravel().tolist())(root)
    assert centroid() - before == pytest.approx([0, 0, 0.1], abs=0.002)


def replace_depth(root, convert, **feature):
    def convert_row(row):
        return row | {"depth": convert(decode_depth(row["depth"]["bytes"], ""))}

    rows(DATA, lambda some: list(map(convert_row, some)))(root)
    info(features=INFO["features"] | {"depth": {"dtype": "float32", "shape": [180, 240], **feature}})(root)


def read_centroid(root):
    tokens = pq.read_table(root.with_name("demos-tokens") / "episode_000000.parquet")["object_x_t_obj"]
    return np.array(tokens[-1].as_py())[COLUMNS["centroid"]]


@pytest.mark.parametrize(
    ("factor", "depth_unit", "depth_scale"),
    [(1, None, 0.001), (0.001, None, 0.001), (0.001, None, 1), (1, "mm", 1), (10, "mm", 1e-4), (0.001, "m", 1e-4)],
)
def test_float_depth_units(potvla_json, root, factor, depth_unit, depth_scale):
    replace_depth(root, lambda depth: (depth * float(factor)).tolist(), info={"depth_unit": depth_unit})
    (root / "meta/potvla.json").write_text(json.dumps({"camera": asdict(CAMERA) | {"depth_scale": depth_scale}}))
    assert potvla_json("annotate", root, root / "task.yaml")[0] == 0
    assert read_centroid(root) == pytest.approx(ball(0.5, 0.1).centre, abs=0.003)


def test_changed_images_invalidate_sidecars(potvla_json, root):
    assert potvla_json("annotate", root, root / "task.yaml")[0] == 0
    before = read_centroid(root)
    replace_depth(root, lambda depth: {"bytes": encode_depth(0 * depth)})
    info()(root)
    code, answer, _ = potvla_json("annotate", root, root / "task.yaml")
    assert code == 2 and "every depth image is empty" in answer["error"] and (read_centroid(root) == before).all()


def test_depth_camera_is_registered(potvla_json, root):
    depth_camera, T_color_depth = replace(CAMERA, fx=127.0, fy=127.0), make_planar_frame(x=0.03)
    renderer = SceneRenderer(depth_camera, camera_pose() @ T_color_depth)
    replace_depth(root, lambda _: {"bytes": encode_depth(renderer.render_frame(ball(0.5, 0.1)).depth)})
    calibration = {"camera": asdict(CAMERA), "depth_camera": asdict(depth_camera)}
    (root / "meta/potvla.json").write_text(json.dumps(calibration))
    assert "T_color_depth: this field is required" in potvla_json("annotate", root, root / "task.yaml")[1]["error"]
    (root / "meta/potvla.json").write_text(json.dumps(calibration | {"T_color_depth": T_color_depth.tolist()}))
    assert potvla_json("annotate", root, root / "task.yaml")[0] == 0
    assert read_centroid(root) == pytest.approx(ball(0.5, 0.1).centre, abs=0.005)


def test_episode_that_is_not_done_exits_1(potvla_json, root):
    column("mask", None, MASKS)(root)
    code, answer, _ = potvla_json("annotate", root, root / "task.yaml")
    assert code == 1 and answer["episodes"][0]["status"] != "done"


def test_foreign_sidecar_file_is_preserved(potvla_json, root, tmp_path):
    pq.write_table(pa.table({"mine": [1]}), path := tmp_path / "episode_000000.parquet")
    assert potvla_json("annotate", root, root / "task.yaml", "--out", tmp_path)[0] == 2
    assert pq.read_schema(path).names == ["mine"]
