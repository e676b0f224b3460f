"""SAM 2.1 and OWL-ViT with their real weights; the real classes of SAM 3 and OWLv2 with tiny random ones."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

pytest.importorskip("transformers", reason="needs the sam extra")

import cv2
import huggingface_hub
import numpy as np
import sam_baseline
import scenes
import torch
import transformers
from graph_emulation import emulate_cuda_graphs
from random_models import make_sam3, make_tiny_owlv2

from potvla import PotvlaError, RecordingWriter, read_recording
from potvla.perception import sam
from potvla.perception.box_detector import BoxDetector
from potvla.perception.mask_roi import find_bounds
from potvla.perception.mask_track import MaskTrack
from potvla.perception.pretrained import load_pretrained
from potvla.perception.segmenter import Prompt, PromptKind


def download_weights(name):
    try:
        return huggingface_hub.snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")


@pytest.fixture(scope="module")
def sam2_weights():
    return download_weights(sam.SAM2_MODEL)


@pytest.mark.parametrize(
    ("scene", "names", "hint", "status"),
    [(17, "32", "box", "done"), (42, "32", "point", "done"), (33, "52", "box", "in_progress")],
)
def test_sam2_verdict_matches_cached_masks(data, sam2_weights, potvla_json, tmp_path, scene, names, hint, status):
    masks, objects = {found.query: found.mask.view("u1") for found in scenes.tabletop(scene).detections}, {}
    for name, query in zip(("upper", "lower"), (f"object {digit}" for digit in names), strict=True):
        x, y, width, height = cv2.boundingRect(masks[query])
        innermost_point = cv2.minMaxLoc(cv2.distanceTransform(masks[query], cv2.DIST_L2, 3))[3]
        objects[name] = {"query": query, hint: [x, y, x + width, y + height] if hint == "box" else innermost_point}
    goal = {"kind": "supported", "args": ["target", "support"], "stable": 1}
    subtask = {"name": "stack", "type": "stack", "roles": {"target": "upper", "support": "lower"}, "goals": [goal]}
    (tmp_path / "task.json").write_text(json.dumps({"task_id": "stack", "objects": objects, "subtasks": [subtask]}))
    verify = ("verify", tmp_path / "task.json", data / "tabletop" / f"learn{scene}")
    cached, segmented = potvla_json(*verify)[1], potvla_json(*verify, "--segmenter", "sam2", "--model", sam2_weights)[1]
    assert cached["status"] == segmented["status"] == status
    first, second = (answer["frames"][0]["objects"]["upper"]["centroid"] for answer in (cached, segmented))
    assert first != second and first == pytest.approx(second, abs=0.015)


def compute_iou(first, second):
    return np.count_nonzero(first & second) / np.count_nonzero(first | second)


@pytest.fixture
def use_dtype(monkeypatch, caplog):
    """Returns a function that selects the dtype. Graphs are emulated for float32 only: bfloat16 is slow on a CPU."""

    def select_dtype(dtype):
        monkeypatch.setattr(sam, "select_dtype", lambda _: dtype)
        if dtype == torch.float32:
            emulate_cuda_graphs(monkeypatch)

    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    yield select_dtype
    assert not [record for record in caplog.get_records("call") if "runs eagerly" in record.message]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_sam2_matches_upstream_streaming_session(data, sam2_weights, use_dtype, monkeypatch, dtype):
    use_dtype(dtype)
    # Upstream selects a candidate by its score alone.
    monkeypatch.setattr(MaskTrack, "select_candidate", lambda _, masks: np.argmax([mask.score for mask in masks]))
    frames = read_recording(data / "moving" / "ball_into_cup")[18 : 27 if dtype == torch.float32 else 22 : 3]
    prompts = [Prompt(d.query, d.query, find_bounds(d.mask)) for d in frames[0].detections if d.query != "table"]
    model = load_pretrained(sam.SAM2_FAMILY, sam2_weights)[1]
    segmenter = sam.Sam2(sam2_weights)
    first_masks = [detection.mask for detection in segmenter.segment(frames[0], prompts)]
    stream = sam_baseline.Sam2Stream(model, frames[0].color, first_masks)
    for frame in frames[1:]:
        detections = segmenter.segment(frame, [prompt._replace(kind=PromptKind.PREDICTED) for prompt in prompts])
        assert [detection.query for detection in detections] == ["ball", "cup"]
        for detection, expected in zip(detections, stream.segment_frame(frame.color), strict=True):
            assert compute_iou(expected, detection.mask) >= 0.95
        assert compute_iou(frame.detections[0].mask, detections[0].mask) >= 0.75


def test_mask_stays_off_the_gripper(data, sam2_weights):
    """By score alone, the network adds the suction cup's pole to the bottle in frame 26, and IoU falls below 0.8."""
    recording, segmenter = read_recording(data / "moving" / "mustard_lift"), sam.Sam2(sam2_weights)
    prompt = Prompt("mustard", "mustard", find_bounds(recording[0].detections[0].mask))
    segmenter.segment(recording[0], [prompt])
    for frame in recording[16:32]:
        (detection,) = segmenter.segment(frame, [prompt._replace(kind=PromptKind.PREDICTED)])
        assert compute_iou(frame.detections[0].mask, detection.mask) >= 0.85


def test_verify_follows_moving_object_and_stores_masks(data, sam2_weights, potvla_json, tmp_path):
    frames = read_recording(data / "moving" / "mustard_lift")[12:40:3]
    writer = RecordingWriter(tmp_path / "clip")
    for frame in frames:
        writer.add(replace(frame, detections=None))
    objects = {d.query: {"query": d.query, "box": find_bounds(d.mask)} for d in frames[0].detections}
    goal = {"kind": "above", "args": ["mustard", "table"]}
    subtask = {"name": "lift", "type": "check", "roles": {"target": "mustard"}, "goals": [goal]}
    (task := tmp_path / "task.json").write_text(json.dumps({"task_id": "a", "objects": objects, "subtasks": [subtask]}))
    options = "--segmenter", "sam2", "--model", sam2_weights, "--out", tmp_path / "out"
    code, result, _ = potvla_json("verify", task, tmp_path / "clip", *options)
    assert code == 0 and result["frames"][1]["status"] != "done"
    pairs = zip(frames, read_recording(tmp_path / "out" / "segmented"), strict=True)
    assert min(compute_iou(a.detections[0].mask, b.detections[0].mask) for a, b in pairs) >= 0.8


def test_query_alone_finds_and_segments_object(data, sam2_weights):
    """With the real weights of OWL-ViT, which is smaller than the default OWLv2."""
    segmenter = sam.Sam2(sam2_weights, detector_model=download_weights("google/owlvit-base-patch32"))
    observation = scenes.tabletop(33)
    (detection,) = segmenter.segment(observation, [Prompt("cup", "cup"), Prompt("absent", "teddy bear")])
    (expected,) = (each.mask for each in observation.detections if each.query == "object 5")
    assert detection.query == "cup" and compute_iou(expected, detection.mask) >= 0.8


@pytest.fixture(scope="module")
def tiny_owlv2(tmp_path_factory):
    directory = tmp_path_factory.mktemp("owlv2")
    torch.manual_seed(0)
    processor, model = make_tiny_owlv2()
    for name, parameter in model.named_parameters():  # The default initialization saturates the box head.
        parameter.data *= 0.05 if "_head" in name else 1.0
    processor.save_pretrained(directory)
    model.save_pretrained(directory)
    return str(directory), processor, model


def test_owlv2_boxes_match_upstream(tiny_owlv2):
    (directory, processor, model), queries = tiny_owlv2, ["cup", "gray basket"]
    color = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
    with torch.no_grad():
        outputs = model(**processor(text=[queries], images=color, max_length=16, return_tensors="pt"))
    (result,) = processor.post_process_grounded_object_detection(outputs, 0.2, [(48, 64)])
    boxes, labels = result["boxes"].numpy().clip(0, (64, 48) * 2), result["labels"].numpy()
    detected = BoxDetector(directory).detect_boxes(color, queries)
    assert sum(map(len, detected)) >= 4
    for label, found in enumerate(detected):
        indices = [np.abs(boxes - box).max(axis=1).argmin() for box in found]
        assert np.reshape(found, (-1, 4)) == pytest.approx(boxes[indices], abs=0.1) and all(labels[indices] == label)
        assert (result["scores"][indices].diff() <= 1e-4).all()


def test_detector_errors_name_the_cause(tiny_owlv2, tiny_sam3, observation):
    with pytest.raises(PotvlaError, match="at most 16 tokens, got 22; shorten it"):
        BoxDetector(tiny_owlv2[0]).detect_boxes(observation.color, ["a" * 20])
    with pytest.raises(PotvlaError, match="expected the model_type owlv2 or owlvit, got sam3"):
        BoxDetector(tiny_sam3)
    with pytest.raises(PotvlaError, match="expected the model_type sam2_video, got sam3"):
        sam.Sam2(tiny_sam3)


@pytest.fixture(scope="module")
def tiny_sam3(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sam3")
    torch.manual_seed(0)
    processor, model = make_sam3(tiny=True)
    for parameter in model.parameters():  # The default initialization makes the outputs almost constant.
        parameter.data += 0.1 * torch.randn_like(parameter)
    processor.save_pretrained(directory)
    model.save_pretrained(directory)
    return str(directory)


@pytest.fixture(scope="module")
def observation():
    color = np.random.default_rng(0).integers(256, size=(112, 112, 3), dtype=np.uint8)
    return SimpleNamespace(color=color)  # At the model's size, since a GPU rounds a resized image differently.


def make_prompts(*queries):
    return [Prompt(f"{index}", query) for index, query in enumerate(queries)]


def test_sam3_returns_full_size_masks_once_per_query(tiny_sam3, monkeypatch):
    monkeypatch.setattr(sam, "_MIN_SCORE", 0.0)
    color = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)[..., ::-1]
    detections = sam.Sam3(tiny_sam3).segment(SimpleNamespace(color=color), make_prompts("ball", "ball", "gray basket"))
    assert [detection.query for detection in detections] == ["ball"] * 3 + ["gray basket"] * 3
    assert all(d.mask.shape == (48, 64) and d.mask.dtype == bool and 0 < d.score < 1 for d in detections)
    assert [d.score for d in detections[:3]] != [d.score for d in detections[3:]]


@pytest.mark.parametrize(("dtype", "min_iou", "tolerance"), [(torch.float32, 0.999, 1e-5), (torch.bfloat16, 0.9, 0.01)])
def test_batched_sam3_matches_one_query_at_a_time(
    tiny_sam3, observation, use_dtype, monkeypatch, dtype, min_iou, tolerance
):
    use_dtype(dtype)
    monkeypatch.setattr(sam, "_MIN_SCORE", 0.0)
    segmenter, baseline = sam.Sam3(tiny_sam3), load_pretrained(sam.SAM3_FAMILY, tiny_sam3)
    for prompts in (make_prompts("a", "gray basket", "cup", "tennis ball", "box"), make_prompts("box", "towel")):
        expected = sam_baseline.run_sam3(*baseline, observation.color, prompts, 0.0)
        detections = segmenter.segment(observation, prompts)
        assert [d.query for d in detections] == [d.query for d in expected]
        assert [d.score for d in detections] == pytest.approx([d.score for d in expected], abs=tolerance)
        assert compute_iou(*(np.array([d.mask for d in result]) for result in (detections, expected))) >= min_iou


def test_sam3_keeps_only_scores_above_threshold(tiny_sam3, observation, monkeypatch):
    segmenter, prompts = sam.Sam3(tiny_sam3), make_prompts("cup", "gray basket")
    monkeypatch.setattr(sam, "_MIN_SCORE", 0.0)
    unfiltered = segmenter.segment(observation, prompts)
    for threshold in (sorted(d.score for d in unfiltered)[2], 1.0):
        monkeypatch.setattr(sam, "_MIN_SCORE", threshold)
        expected = [(d.query, d.score, d.mask.tolist()) for d in unfiltered if d.score > threshold]
        assert [(d.query, d.score, d.mask.tolist()) for d in segmenter.segment(observation, prompts)] == expected
    assert segmenter.segment(observation, []) == []


def test_sam3_encodes_each_query_once(tiny_sam3, observation):
    segmenter, calls = sam.Sam3(tiny_sam3), []
    segmenter._inference._model.text_encoder.register_forward_hook(lambda *_: calls.append(None))
    for queries in (("cup", "box"), ("box", "cup", "ball")):
        segmenter.segment(observation, make_prompts(*queries))
    assert len(calls) == 3


def test_sam3_rejects_long_query(tiny_sam3, observation):
    with pytest.raises(PotvlaError, match="at most 32 tokens, got 42"):
        sam.Sam3(tiny_sam3).segment(observation, make_prompts("a" * 40))


def test_gated_sam3_error_names_the_fix(monkeypatch):
    def raise_gated_error(name):
        raise OSError("You are trying to access a gated repo.")

    monkeypatch.setattr(transformers.PreTrainedConfig, "get_config_dict", raise_gated_error)
    with pytest.raises(PotvlaError, match=r"ask for access.*hf auth login.*--segmenter sam2"):
        sam.Sam3()
