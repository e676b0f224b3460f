import json
import random
import struct
import zlib
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scene_renderer import AWAY, SceneRenderer, ball, ball_to_basket, basket

from potvla import PotvlaError, RecordingWriter, read_recording
from potvla.plan.file import plan_text


@pytest.fixture
def shots():
    stage, items = SceneRenderer(), (ball(0.5, 0.15), basket())
    return [
        stage.render_frame(*items, hands=AWAY),
        stage.render_frame(*items, odometry=False),
        stage.render_frame(*items, segmented=False),
    ]


@pytest.fixture
def folder(tmp_path, shots):
    writer = RecordingWriter(tmp_path / "my récording")
    for frame in shots:
        writer.add(frame)
    return writer.folder


def edit(folder, change):
    index = json.loads((folder / "recording.json").read_text())
    change(index)
    (folder / "recording.json").write_text(json.dumps(index, indent=1))


def test_recording_round_trip(folder, shots):
    for read, written in zip(read_recording(folder), shots, strict=True):
        assert (read.t, read.camera) == (written.t, written.camera)
        assert (read.depth == written.depth).all() and (read.T_base_cam == written.T_base_cam).all()
        assert np.abs(read.color.astype(int) - written.color).mean() < 2
        assert (read.T_world_base is None, read.detections is None) == (
            written.T_world_base is None,
            written.detections is None,
        )
        assert {side: hand.holding for side, hand in read.hands.items()} == {
            side: hand.holding for side, hand in written.hands.items()
        }
        for found, original in zip(read.detections or (), written.detections or (), strict=True):
            assert (found.query, found.score) == (original.query, original.score) and (
                found.mask == original.mask
            ).all()


def test_recording_is_readable_after_each_frame(tmp_path, shots):
    writer = RecordingWriter(tmp_path)
    for count, frame in enumerate(shots, start=1):
        writer.add(frame)
        assert len(list(read_recording(tmp_path))) == count
    with pytest.raises(PotvlaError, match="time runs backwards"):
        writer.add(replace(shots[0], t=-1.0))
    with pytest.raises(PotvlaError, match="already holds"):
        RecordingWriter(tmp_path)


@pytest.mark.parametrize(
    "saved",
    [
        lambda mask: mask.astype(np.uint8),
        lambda mask: mask * np.uint8(255),
        lambda mask: mask * np.uint16(4000),
        lambda mask: mask[..., None] * np.array([0, 0, 200], np.uint8),
        lambda mask: np.dstack([np.full((*mask.shape, 3), 255, np.uint8), mask * np.uint8(255)]),
        lambda mask: np.dstack([mask * np.uint8(255)] * 3 + [np.full(mask.shape, 255, np.uint8)]),
    ],
    ids=["0 and 1", "0 and 255", "16 bits", "red", "cut out", "opaque"],
)
def test_mask_pixel_formats(folder, shots, saved):
    mask = shots[0].detections[0].mask
    (folder / "frames/000000_mask_0.png").write_bytes(cv2.imencode(".png", saved(mask))[1].tobytes())
    assert (read_recording(folder)[0].detections[0].mask == mask).all()


def palette_png(indices, colors):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    rows = np.pad(indices.astype(np.uint8), ((0, 0), (1, 0))).tobytes()
    header = b"IHDR" + struct.pack(">IIBBBBB", *indices.shape[::-1], 8, 3, 0, 0, 0)
    parts = (header, b"PLTE" + bytes(colors), b"IDAT" + zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))


@pytest.mark.parametrize(
    "saved",
    [
        lambda mask: palette_png(mask, [0, 0, 0, 128, 0, 0]),
        lambda mask: palette_png(mask, [68, 1, 84, 253, 231, 37]),
        lambda mask: palette_png(mask, [0] * 6),
        lambda mask: palette_png(~mask, [255, 255, 255, 0, 0, 0]),
        lambda mask: cv2.imencode(".jpg", mask * np.uint8(255))[1].tobytes(),
        lambda mask: cv2.imencode(".tif", np.dstack([mask] * 3).astype(np.float32))[1].tobytes(),
    ],
    ids=["labels", "colour map", "no colours set", "white first", "JPEG", "floats"],
)
def test_palette_and_other_mask_formats(folder, shots, saved):
    mask = shots[0].detections[0].mask
    (folder / "frames/000000_mask_0.png").write_bytes(saved(mask))
    assert (read_recording(folder)[0].detections[0].mask == mask).all()


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (lambda mask: palette_png(mask, [255, 255, 255, 0, 0, 0]), "disagree"),
        (lambda mask: cv2.imencode(".png", mask * np.uint8(150) + np.uint8(84))[1].tobytes(), "background is unknown"),
        (lambda mask: palette_png(np.zeros((1, 9000)), [0] * 3), "limit of 8192"),
    ],
)
def test_ambiguous_mask_is_rejected(folder, shots, saved, cause):
    (folder / "frames/000000_mask_0.png").write_bytes(saved(shots[0].detections[0].mask))
    with pytest.raises(PotvlaError, match=rf"frames\[0\].detections\[0\].mask.*{cause}"):
        read_recording(folder)[0]


def test_quoted_numbers_and_uppercase_hands(folder, shots):
    path = folder / "recording.json"
    path.write_text(json.dumps(json.loads(path.read_text(), parse_float=str, parse_int=str)).replace("right", "Right"))
    frame = read_recording(folder)[0]
    assert frame.camera == shots[0].camera and (frame.hands["right"].T_base_hand == AWAY["right"].T_base_hand).all()


@pytest.mark.parametrize(
    ("new", "cause"), [('"scor": 0.9', "Did you mean 'score'"), ('"query": "b"', "'query' is given twice")]
)
def test_invalid_key_error_names_line(folder, new, cause):
    edit(folder, lambda index: index["frames"][0].update(fault='}], "query": "'))
    before, _, after = (folder / "recording.json").read_text().rpartition('"score": 0.9')
    (folder / "recording.json").write_text(before + new + after)
    with pytest.raises(PotvlaError, match=f"recording.json:{len(before.splitlines())}: .*{cause}"):
        read_recording(folder)


def lifted(index, name, height):
    for frame in index["frames"]:
        frame.setdefault(name, np.eye(4).tolist())[2][3] = height


def test_windows_manifest_loads(folder, shots):
    path = folder / "recording.json"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"frames/", b"frames\\\\").replace(b"\n", b"\r\n"))
    assert (read_recording(folder)[1].depth == shots[1].depth).all()


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda index: index.update(format=2), ["format", "expected 1"]),
        (lambda index: index.update(frames=[]), ["frames", "at least 1"]),
        (lambda index: index["camera"].pop("depth_scale"), ["camera.depth_scale", "required"]),
        (lambda index: index["camera"].update(width=100), ["frames[0].depth", "100 x 180", "240 x 180"]),
        (lambda index: index["camera"].update(depth_scale=1), ["frames[0]", "depth_scale", "m away"]),
        (lambda index: index["camera"].update(depth_scale=0.01), ["frames[0]", "depth_scale", "below the base"]),
        (lambda index: index["camera"].update(fx=1.93), ["camera", "fx and fy in pixels"]),
        (lambda index: lifted(index, "T_base_cam", 1300), ["frames[0]", "T_base_cam", "in metres"]),
        (lambda index: lifted(index, "T_world_base", 1e300), ["frames[0].T_world_base", "within"]),
        (lambda index: [f.update(t=1.7e12 + 1000 * f["t"]) for f in index["frames"]], ["frames[0]", "seconds"]),
        (lambda index: index["frames"][1].update(T_base_cam=[0] * 16), ["frames[1].T_base_cam", "four rows"]),
        (lambda index: index["frames"][1].update(color="C:\\a.jpg"), ["frames[1].color", "inside"]),
        (lambda index: index["frames"][2].update(t=0.1), ["frames[2].t", "backwards"]),
        (lambda index: index["frames"][1].update(t=float("nan")), ["frames[1].t", "finite"]),
        (lambda index: index["frames"][1].update(T_base_cam=np.eye(3).tolist()), ["frames[1].T_base_cam", "4 x 4"]),
        (
            lambda index: index["frames"][1].update(T_base_cam=np.diag([2, 1, 1, 1]).tolist()),
            ["T_base_cam", "rotation"],
        ),
        (lambda index: index["frames"][1].update(T_wold_base=None), ["frames[1].T_wold_base", "'T_world_base'"]),
        (
            lambda index: index["frames"][1].update(depth="nothing.png"),
            ["frames[1].depth", "nothing.png", "No such file"],
        ),
        (lambda index: index["frames"][1].update(depth="frames/000001_mask_0.png"), ["frames[1].depth", "16-bit"]),
        (lambda index: index["frames"][1].update(color="recording.json"), ["frames[1].color", "expected an image"]),
        (lambda index: index["frames"][1]["detections"][0].update(mask="../x.png"), ["detections[0].mask", "inside"]),
    ],
)
def test_invalid_recording_error_names_field(folder, potvla_json, change, expected):
    edit(folder, change)
    code, _, message = potvla_json("verify", "two-balls-to-basket", folder)
    assert code == 2 and [part for part in ("recording.json", *expected) if part not in message] == [], message


@pytest.mark.parametrize("name", ["recording.json", "frames/000001_depth.png", "frames/000001_color.jpg"])
def test_truncated_file_is_rejected(folder, name):
    path = folder / name
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(PotvlaError, match=name):
        list(read_recording(folder))


def test_fuzzed_files_load_or_raise_potvla_error(folder):
    rng, refused = random.Random(0), 0
    names = ["recording.json"] * 4 + [f"frames/000000_{name}" for name in ("depth.png", "color.jpg", "mask_0.png")]
    for _ in range(300):
        path = folder / rng.choice(names)
        whole = path.read_bytes()
        at = rng.randrange(len(whole))
        path.write_bytes(
            whole[:at] + bytes(rng.choices(b'{}[]:,"\\-e019 \xff', k=rng.randrange(3))) + whole[at + rng.randrange(4) :]
        )
        try:
            read_recording(folder)[0]
        except PotvlaError as error:
            refused += 1
            assert "recording.json" in str(error)
        path.write_bytes(whole)
    assert 100 < refused < 300


def test_fuzzed_manifest_verifies_or_exits_2(folder, potvla_json):
    rng, whole, codes = random.Random(0), (folder / "recording.json").read_text(), set()
    (task := folder / "task.yaml").write_text(plan_text(ball_to_basket().plan))
    values = [None, True, 0, -1, 1e-300, 1e7, 1e300, 10**400, float("nan"), "", "x", "\0", [], {}, [[]], {"a": 1}]

    def spoil(node):
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if isinstance(node[key], dict | list) and rng.random() < 0.9:
            spoil(node[key])
        else:
            node[key] = rng.choice(values)

    for _ in range(60):
        (folder / "recording.json").write_text(whole)
        edit(folder, spoil)
        codes.add(potvla_json("verify", task, folder)[0])
    assert codes == {1, 2}
