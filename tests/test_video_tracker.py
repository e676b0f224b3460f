"""The video tracker's cropping, recovery and state, with a network that segments by colour."""

import pickle
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from potvla.perception.crop_windows import Target, WindowPlanner
from potvla.perception.segmenter import Prompt, PromptKind
from potvla.perception.tracking_network import MaskPrediction
from potvla.perception.video_tracker import VideoTracker

RED, BLUE, GRAY = (220, 30, 30), (30, 30, 220), (128, 128, 128)


class ColorNetwork:
    """Its memory is a colour. Like SAM 2.1, it returns logits at a quarter of its input size."""

    input_size = box_input_size = point_input_size = 160

    def __init__(self):
        self.encode_count = 0
        self.select_color = lambda color: color

    def encode_image(self, color, size):
        self.encode_count += 1
        return cv2.resize(color, (40, 40), interpolation=cv2.INTER_AREA).astype(np.float32)

    def segment_prompt(self, features, box, point):
        u, v = point or ((box[0] + box[2]) / 2, (box[1] + box[3]) / 2)
        return [self.predict_mask(features, features[int(40 * v), int(40 * u)])]

    def encode_mask(self, features, mask):
        weights = cv2.resize(mask.astype(np.float32), (40, 40), interpolation=cv2.INTER_AREA)
        return np.median(features[weights == weights.max()], axis=0)

    def propagate_masks(self, features, memories):
        return [[self.predict_mask(features, self.select_color(bank[0]))] for bank in memories]

    def encode_predictions(self, features, predictions):
        return [prediction.token for prediction in predictions]

    def predict_mask(self, features, color):
        logits = 80 - np.linalg.norm(features - np.float32(color), axis=2)
        return MaskPrediction(logits, 0.9 * (logits.max() > 0), color)


def draw_frame(*squares, size=(160, 120), t=0.0, camera_id=None):
    """Each square is a colour, and its left and top; its side is 24 pixels."""
    color = np.full((size[1], size[0], 3), GRAY, np.uint8)
    for fill, left, top in squares:
        color[top : top + 24, left : left + 24] = fill
    return SimpleNamespace(color=color, t=t, camera_id=camera_id)


def make_prompt(left=None, top=None, kind=PromptKind.PREDICTED, name="a"):
    return Prompt(name, "square", None if left is None else (left, top, left + 24, top + 24), None, kind)


def get_corners(detections):
    return [cv2.boundingRect(detection.mask.view(np.uint8))[:2] for detection in detections]


def approx_corners(*corners):
    return [pytest.approx(corner, abs=2) for corner in corners]


@pytest.fixture
def network():
    return ColorNetwork()


@pytest.fixture
def tracker(network):
    return VideoTracker(network, lambda color, queries: [[] for _ in queries])


def start_tracking(tracker, left=20, top=20, **options):
    detections = tracker.segment(draw_frame((RED, left, top), **options), [make_prompt(left, top, PromptKind.INITIAL)])
    assert get_corners(detections) == approx_corners((left, top))


def test_follows_object_out_of_its_prompt_with_constant_state(tracker):
    start_tracking(tracker)
    state_sizes = []
    for left in [*range(24, 124, 4), *range(124, 20, -4)] * 2:
        detections = tracker.segment(draw_frame((RED, left, 60)), [make_prompt(20, 20)])
        assert get_corners(detections) == approx_corners((left, 60))
        state_sizes.append(len(pickle.dumps(tracker._tracks)))
    assert max(state_sizes[50:]) <= max(state_sizes[:50])


def test_distant_small_objects_get_separate_crops(tracker, network):
    corners, size = [(40, 40), (1800, 1300)], (1920, 1440)
    for shift in (0, 20, 40):
        moved = [(left + shift, top + shift) for left, top in corners]
        kind = PromptKind.PREDICTED if shift else PromptKind.INITIAL
        prompts = [make_prompt(*corner, kind, name) for name, corner in zip("ab", corners, strict=True)]
        detections = tracker.segment(draw_frame((RED, *moved[0]), (BLUE, *moved[1]), size=size), prompts)
        assert get_corners(detections) == approx_corners(*moved)
    assert network.encode_count == 6


def test_mask_at_crop_edge_is_completed(tracker):
    start_tracking(tracker, 300, 300, size=(640, 480))
    (detection,) = tracker.segment(draw_frame((RED, 380, 300), size=(640, 480)), [make_prompt()])
    assert cv2.boundingRect(detection.mask.view(np.uint8)) == pytest.approx((380, 300, 24, 24), abs=3)


def test_lost_object_is_found_anywhere_in_large_image(tracker):
    start_tracking(tracker, size=(640, 480))
    results = [tracker.segment(draw_frame((RED, 600, 440), size=(640, 480)), [make_prompt()]) for _ in range(24)]
    assert results[0] == [] and get_corners(results[-1]) == approx_corners((600, 440))


def test_unchanged_pixels_skip_the_network(tracker, network):
    start_tracking(tracker)
    assert get_corners(tracker.segment(draw_frame((RED, 20, 20), (BLUE, 100, 80)), [make_prompt()])) == [(20, 20)]
    assert network.encode_count == 1
    assert get_corners(tracker.segment(draw_frame((RED, 21, 20)), [make_prompt()])) == approx_corners((21, 20))
    assert network.encode_count == 2


@pytest.mark.parametrize(
    ("kind", "color", "is_found"),
    [(PromptKind.LOCATED, RED, True), (PromptKind.LOCATED, BLUE, False), (PromptKind.PREDICTED, RED, False)],
)
@pytest.mark.parametrize("camera_id", [None, "wrist"])
def test_memory_prompt_needs_depth_and_known_colors(tracker, network, kind, color, is_found, camera_id):
    start_tracking(tracker)
    network.select_color = lambda _: (0, 255, 0)
    detections = tracker.segment(draw_frame((color, 100, 60), camera_id=camera_id), [make_prompt(100, 60, kind)])
    assert get_corners(detections) == approx_corners((100, 60)) * is_found


def test_jump_to_other_colors_is_rejected(tracker, network):
    start_tracking(tracker)
    network.select_color = lambda _: BLUE
    assert tracker.segment(draw_frame((BLUE, 100, 60)), [make_prompt(20, 20)]) == []


@pytest.mark.parametrize(("other_width", "expected_width"), [(24, 24), (16, 36)])
def test_growing_candidate_loses_only_to_one_of_known_size(tracker, network, other_width, expected_width):
    """The cases are a gripper that joins the object, and an approaching object with a candidate for a part of it."""
    start_tracking(tracker)
    other, grown = np.full((2, 120, 160), -1, np.float32)
    other[20:44, 20 : 20 + other_width] = grown[20:44, 20:56] = 1
    network.propagate_masks = lambda *_: [[MaskPrediction(other, 0.94), MaskPrediction(grown, 0.95)]]
    (detection,) = tracker.segment(draw_frame((RED, 20, 20), (BLUE, 44, 20)), [make_prompt()])
    assert cv2.boundingRect(detection.mask.view(np.uint8))[2] == expected_width


def test_hidden_twin_does_not_take_the_other_mask(tracker):
    size, prompts = (640, 120), [make_prompt(20, 20), make_prompt(500, 60, name="b")._replace(query="twin")]
    initial = [prompt._replace(kind=PromptKind.INITIAL) for prompt in prompts]
    assert len(tracker.segment(draw_frame((RED, 20, 20), (RED, 500, 60), size=size), initial)) == 2
    for left in range(500, 540, 4):  # The search for the hidden one reaches the other's tile.
        assert [each.query for each in tracker.segment(draw_frame((RED, left, 60), size=size), prompts)] == ["twin"]


def test_initial_prompt_starts_a_new_video(tracker):
    start_tracking(tracker)
    squares = (RED, 20, 20), (BLUE, 100, 60)
    tracker.segment(draw_frame(*squares), [make_prompt(100, 60, PromptKind.INITIAL)])
    assert get_corners(tracker.segment(draw_frame(squares[0], (BLUE, 112, 60)), [make_prompt()])) == [(112, 60)]


def test_detector_runs_once_a_second_until_each_name_has_an_object(network):
    boxes, times, prompts = [], [], [make_prompt(name="a"), make_prompt(name="b")]

    def detect_boxes(color, queries):
        times.append(frame.t)
        return [boxes for _ in queries]

    tracker, results = VideoTracker(network, detect_boxes), []
    for index in range(16):
        frame = draw_frame((RED, 20, 20), (BLUE, 100, 60), t=index / 4)
        boxes += {2: [(20, 20, 44, 44), (22, 22, 44, 44)], 6: [(100, 60, 124, 84)]}.get(index, [])
        results.append(get_corners(tracker.segment(frame, prompts)))
    assert times == [0, 1, 2]
    assert results == [[]] * 4 + [[(20, 20)]] * 4 + [[(20, 20), (100, 60)]] * 8


def test_point_prompt_in_large_image(tracker):
    frame = draw_frame((RED, 900, 700), size=(1920, 1440))
    detections = tracker.segment(frame, [Prompt("a", "square", point=(912, 712))])
    assert get_corners(detections) == approx_corners((900, 700))


@given(
    st.tuples(st.integers(2, 2000), st.integers(2, 2000)),
    st.lists(st.tuples(*[st.floats(0, 1)] * 4), min_size=1, max_size=6),
)
def test_windows_contain_their_targets_within_the_image(size, fractions):
    planner = WindowPlanner(size, 320)
    boxes = [np.sort(np.rint(np.reshape(each, (2, 2)) * size), axis=0).ravel() for each in fractions]
    windows = planner.group_targets({str(i): Target.from_box(tuple(box)) for i, box in enumerate(boxes)})
    assert sorted(int(name) for names in windows.values() for name in names) == list(range(len(boxes)))
    for (left, top, right, bottom), names in windows.items():
        assert 0 <= left < right <= size[0] and 0 <= top < bottom <= size[1]
        for box in (boxes[int(name)] for name in names):
            assert left <= box[0] and top <= box[1] and box[2] <= right and box[3] <= bottom
    covered = np.zeros(size[::-1], bool)
    for left, top, right, bottom in planner.list_search_windows(Target.from_box(tuple(boxes[0]))):
        covered[top:bottom, left:right] = True
    assert covered.all()
