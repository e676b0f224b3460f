"""Masks and observation fields in the forms that segmenters, JSON files and image editors produce."""

import io
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image
from scene_renderer import AWAY, SceneRenderer, ball, ball_to_basket, basket

from potvla import Detection, Hand, PotvlaError, RecordingWriter, read_recording
from potvla.cli.replay import iter_verdicts
from potvla.recording import images
from potvla.recording.bilevel_png import decode_bilevel_png

DISC = cv2.circle(np.zeros((120, 160), np.uint8), (70, 50), 20, 1, -1) > 0
SOFT = cv2.GaussianBlur(DISC.astype(np.float32), (0, 0), 2)
LABELS = (DISC * np.where(np.arange(160) < 70, 3, 200)).astype(np.uint8)


@pytest.fixture(scope="module")
def frame():
    return SceneRenderer().render_frame(ball(0.5, 0.15), basket())


def compute_iou(mask):
    return (mask & DISC).sum() / (mask | DISC).sum()


@pytest.mark.parametrize(
    "mask",
    [16 * SOFT - 8, 0.001 + 0.98 * SOFT, SOFT, (255 * SOFT).astype(np.uint8), 0.3 * DISC, DISC[None], LABELS],
    ids=["logits", "probabilities", "soft", "soft 8-bit", "binary float", "batch of one", "labels"],
)
def test_mask_arrays_are_thresholded(mask):
    assert compute_iou(Detection("ball", mask, np.float32([0.5])).mask) > 0.97


def test_low_probabilities_give_an_empty_mask():
    assert not Detection("ball", 0.01 + 0.2 * SOFT).mask.any()


@pytest.mark.parametrize("counts", [[5, 2, 40, 1, 2], "52X1OjN", b"52X1OjN"])
def test_coco_run_lengths_are_decoded(counts):
    mask = Detection("ball", {"size": [5, 10], "counts": counts}).mask
    assert np.argwhere(mask).tolist() == [[0, 1], [1, 1], [2, 9]]


@pytest.mark.parametrize(
    ("suffix", "image"),
    [
        (".png", 255 * SOFT),
        (".png", 3 + 250 * SOFT),
        (".png", cv2.resize(cv2.resize(255.0 * DISC, (40, 30), interpolation=cv2.INTER_AREA), (160, 120))),
        (".png", SOFT[..., None] * (0, 0, 255)),
        (".png", np.dstack([np.full((120, 160, 3), 255), 255 * SOFT])),
        (".png", DISC[..., None] * np.random.default_rng(0).integers(1, 255, (120, 160, 3))),
        (".png", LABELS),
        (".webp", 255 * DISC),
    ],
    ids=["blurred", "probabilities", "upsampled", "red", "alpha", "photograph", "labels", "lossy WebP"],
)
def test_soft_mask_files_are_thresholded(suffix, image):
    options = (cv2.IMWRITE_WEBP_QUALITY, 80) if suffix == ".webp" else ()
    data = cv2.imencode(suffix, np.rint(image).astype(np.uint8), options)[1].tobytes()
    assert compute_iou(images.decode_mask(data, "")) > 0.95


@pytest.mark.parametrize("width", [160, 77])
def test_bilevel_fast_path_matches_opencv(width):
    rng = np.random.default_rng(0)
    for mask in (DISC[:, :width], rng.random((9, width)) < 0.5, np.zeros((3, width), bool)):
        data, buffer = images.encode_mask(mask), io.BytesIO()
        Image.fromarray(mask).save(buffer, "PNG")
        assert (decode_bilevel_png(data) == mask).all() and (images.decode_mask(buffer.getvalue(), "") == mask).all()
        assert decode_bilevel_png(data[:-20]) is None and decode_bilevel_png(data[:45] + b"x" + data[46:]) is None


def test_nested_lists_give_the_same_verdict(frame):
    listed = replace(
        frame,
        T_base_cam=frame.T_base_cam.tolist(),
        T_world_base=np.eye(4).tolist(),
        depth=frame.depth[..., None],
        hands={"right": Hand(AWAY["right"].T_base_hand.tolist(), 0)},
        detections=(replace(detection, mask=detection.mask.tolist()) for detection in frame.detections),
    )
    expected = ball_to_basket().update(replace(frame, hands=AWAY))
    assert ball_to_basket().update(listed).to_json() == expected.to_json()


@pytest.mark.parametrize(
    "field",
    [{"t": "0"}, {"t": None}, {"camera": {}}, {"color": None}, {"T_base_cam": [[1], []]}, {"hands": {"left": {}}},
     {"detections": [DISC]}, {"detections": 3}],
)  # fmt: skip
def test_field_of_another_type_is_named(frame, field):
    with pytest.raises(PotvlaError, match=f"^{next(iter(field))}: expected"):
        replace(frame, **field)


@pytest.mark.parametrize("mask", [None, "mask.png", {"size": [2, 2], "counts": [1]}, np.ones((2, 4, 4)), np.nan * SOFT])
def test_invalid_mask_is_named(mask):
    with pytest.raises(PotvlaError, match="mask of 'ball'"):
        Detection("ball", mask)


def test_unused_images_are_decoded_only_on_access(tmp_path, frame, monkeypatch):
    writer, decoded, decode_image = RecordingWriter(tmp_path), [], images.decode_image
    unused = replace(frame.detections[0], query="unused")
    for t in range(3):
        writer.add(replace(frame, t=t, depth=frame.depth + t, detections=[*frame.detections, unused]))
    monkeypatch.setattr(images, "decode_image", lambda *args: decoded.append(args[2]) or decode_image(*args))
    *_, (last, _) = iter_verdicts(read_recording(tmp_path), ball_to_basket(), needs_color=False)
    assert not [name for name in decoded if name.endswith(("2_color.jpg", "mask_2.png"))]
    assert (last.detections[2].mask == unused.mask).all() and (last.color == read_recording(tmp_path)[2].color).all()
