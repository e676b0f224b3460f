"""Users' own scenes for the simulator."""

import re

import numpy as np
import pytest

from potvla import PotvlaError
from potvla.bench.scenes.scene_file import sample_scene_file
from potvla.robots.sim.robot import find_matching_props

SCENE = """objects:
  - {query: apple, shape: sphere, size_m: [0.07, 0.07, 0.07], position_m: [0.35, -0.15]}
  - {query: bowl, shape: container, size_m: [0.2, 0.2, 0.08], position_m: [0.4, 0.1]}
"""
TASK = """task_id: fruit
objects: {apple: {query: apple}, bowl: {query: bowl}}
subtasks:
  - {name: take, type: pick, roles: {target: apple}}
  - {name: put, type: place, roles: {target: apple, destination: bowl}}
"""


def sample_text(tmp_path, text, seed=0):
    (path := tmp_path / "scene.yaml").write_text(text)
    return sample_scene_file(path, np.random.default_rng(seed))


def test_a_run_finds_the_objects_where_the_file_puts_them(tmp_path, potvla_json):
    (tmp_path / "scene.yaml").write_text(SCENE)
    (tmp_path / "task.yaml").write_text(TASK)
    code, result, _ = potvla_json(
        "run", tmp_path / "task.yaml", "--scene", tmp_path / "scene.yaml", "--out", tmp_path / "run"
    )
    assert (code, result["success"]) == (0, True)
    objects = potvla_json("verify", tmp_path / "task.yaml", tmp_path / "run")[1]["frames"][0]["objects"]
    assert objects["apple"]["centroid"][:2] == pytest.approx([0.35, -0.15], abs=0.02)
    assert objects["bowl"]["centroid"][:2] == pytest.approx([0.4, 0.1], abs=0.03)


def test_ranges_are_sampled_without_overlaps(tmp_path):
    text = SCENE.replace("[0.35, -0.15]", "[[0.3, 0.5], [-0.2, 0.2]], scale: [0.8, 1.2]")
    apples = [(scene := sample_text(tmp_path, text, seed), scene.props[0]) for seed in range(20)]
    x, y = np.array([np.subtract(apple.bottom_centre[:2], scene.robot[:2]) for scene, apple in apples]).T
    radii = np.array([apple.extent[0] / 2 for _, apple in apples])
    assert x.min() >= 0.3 and x.max() <= 0.5 and np.ptp(x) > 0.1 and np.ptp(radii) > 0.005
    assert np.all(np.maximum(np.abs(x - 0.4), np.abs(y - 0.1)) > 0.1 + 0.6 * radii)


@pytest.mark.parametrize(
    ("query", "expected"), [("Red  Apple", [0]), ("apple", [0, 1]), ("yellow apple", []), ("red", [])]
)
def test_a_query_matches_the_objects_that_have_all_its_words(tmp_path, query, expected):
    scene = sample_text(tmp_path, SCENE.replace("apple", "red apple").replace("bowl", "green apple"))
    assert find_matching_props(scene, query) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sphere", "spere", "scene.yaml:2: objects[0].shape: unknown shape 'spere'. Did you mean 'sphere'?"),
        ("[0.07, 0.07, 0.07]", "[70, 70, 70]", "objects[0].size_m[0]: expected less than or equal to 0.8"),
        ("[0.07, 0.07, 0.07]", "[0.07, 0.07, 0.05]", "expected the first 3 sizes of a sphere to be equal"),
        ("[0.35, -0.15]", "[0.1, -0.15]", "objects[0].position_m: apple is not on the table"),
        ("[0.35, -0.15]", "[0.4, 0.1]", "apple overlaps objects[1], bowl"),
        ("[0.35, -0.15]", "[[0.5, 0.3], 0]", "expected a number or [low, high], got [0.5, 0.3]"),
    ],
)
def test_an_invalid_scene_names_its_cause(tmp_path, old, new, message):
    with pytest.raises(PotvlaError, match=re.escape(message)):
        sample_text(tmp_path, SCENE.replace(old, new))
