"""From one mask and its depth to a box."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import scenes
from scene_renderer import (
    TABLE,
    Body,
    SceneRenderer,
    ball,
    basket,
    block,
    camera_pose,
    hand,
    make_planar_frame,
    make_tracking_monitor,
    pick,
    place,
    plan,
)

from potvla import Camera, Detection, Monitor, PotvlaError

VGA = Camera(640, 480, 600.0, 600.0, 319.5, 239.5, 0.001)


def measure_box(observation, query):
    return make_tracking_monitor(it=query).update(observation).objects["it"].box


def assert_fits(box, body, tolerance):
    assert np.linalg.norm(box.centre - body.centre) < tolerance
    assert [*sorted(box.extent[:2]), box.extent[2]] == pytest.approx(
        [*sorted(body.size[:2]), body.size[2]], abs=1.5 * tolerance
    )


@pytest.mark.parametrize(
    ("pitch", "x", "height"), [(0.85, 0.5, 1.3), (0.3, 0.9, 1.05), (1.5, 0.06, 1.4), (0.0, 0.6, 0.8)]
)
@pytest.mark.parametrize("spill", [0, 3])
def test_a_ball_is_found_at_its_centre_not_its_near_side(pitch, x, height, spill):
    body = ball(x, 0.05)
    shot = SceneRenderer(VGA, camera_pose(pitch, z=height), noise=0.002).render_frame(body)
    assert_fits(measure_box(scenes.spilled(shot, spill), "ball"), body, 0.005)


@pytest.mark.parametrize("yaw", [0.0, 0.5, 1.1, 2.4])
def test_the_box_is_turned_to_fit(yaw):
    body = block(0.5, 0.0, (0.2, 0.06, 0.1), yaw=yaw)
    assert_fits(measure_box(SceneRenderer().render_frame(body), "block"), body, 0.007)


@pytest.mark.parametrize("y", [-0.46, -0.5, -0.54])
@pytest.mark.parametrize("yaw", [0.1, 0.25, 0.4, 0.55, 0.7, 0.85])
def test_a_corner_that_the_image_cuts_off_is_boxed_along_its_sides_not_along_the_cut(y, yaw):
    body = basket(0.5, y, yaw=yaw, size=(0.3, 0.34, 0.1))
    box = measure_box(SceneRenderer().render_frame(body), "basket")
    assert abs(np.sin(2 * (box.yaw - body.yaw))) < 0.15


def test_a_can_seen_from_the_side_is_found_at_its_axis():
    body = Body("can", "can", 0.6, 0.0, (0.08, 0.08, 0.16))
    assert_fits(measure_box(SceneRenderer(VGA, camera_pose(0.0, z=0.85)).render_frame(body), "can"), body, 0.006)


def test_a_far_side_that_cannot_be_seen_goes_into_the_uncertainty():
    body = block(0.6, 0.0, (0.1, 0.15, 0.2))
    level, above = (
        make_tracking_monitor(it="block").update(SceneRenderer(T_base_cam=pose).render_frame(body)).objects["it"]
        for pose in (camera_pose(0.0, z=0.85), camera_pose(0.7))
    )
    assert level.sigma > 3 * above.sigma


def test_a_block_seen_from_straight_above_reaches_down_to_the_table():
    body = block(0.3, 0.0, (0.1, 0.07, 0.08))
    assert_fits(
        measure_box(SceneRenderer(T_base_cam=camera_pose(np.pi / 2, x=0.3)).render_frame(body), "block"), body, 0.007
    )


def test_spill_and_flying_pixels_do_not_inflate_the_box():
    body, rng = block(0.5, 0.0, (0.08, 0.06, 0.15), yaw=0.4), np.random.default_rng(0)
    shot = SceneRenderer(VGA).render_frame(body)
    near, far = (function(shot.depth, np.ones((3, 3))) for function in (cv2.erode, cv2.dilate))
    flying = np.where(far - near > 20, near + (far - near) * rng.random(near.shape), shot.depth).astype(np.uint16)
    assert_fits(measure_box(scenes.spilled(replace(shot, depth=flying)), "block"), body, 0.008)


def test_a_thin_rim_is_kept():
    """The load hides all of the basket but its near wall and a rim of two pixels."""
    body = basket(0.5, 0.0)
    shot = SceneRenderer(VGA).render_frame(body, block(0.5, 0.0, (0.188, 0.188, 0.066), query=None))
    assert_fits(measure_box(shot, "basket"), body, 0.008)


@pytest.mark.parametrize("hole", [0, 10, np.nan, np.inf], ids=["zero", "10 mm", "nan", "inf"])
def test_holes_are_no_points(hole):
    body = block(0.5, 0.0, (0.1, 0.07, 0.08))
    shot = SceneRenderer().render_frame(body)
    holes = np.random.default_rng(0).random(shot.depth.shape) < 0.3
    assert_fits(measure_box(replace(shot, depth=np.where(holes, hole, shot.depth)), "block"), body, 0.008)


def test_a_mask_with_no_depth_under_it_leaves_the_object_unseen():
    shot = SceneRenderer().render_frame(ball(0.5, 0.0))
    assert measure_box(replace(shot, depth=np.where(shot.detections[0].mask, 0, shot.depth)), "ball") is None


@pytest.mark.parametrize("scale", [0.0001, 0.00025, 1.0])
def test_any_depth_scale_gives_the_same_metres(scale):
    shot = SceneRenderer().render_frame(ball(0.5, 0.0))
    rescaled = replace(shot, camera=replace(shot.camera, depth_scale=scale), depth=shot.depth * (0.001 / scale))
    assert measure_box(rescaled, "ball").centre == pytest.approx(measure_box(shot, "ball").centre, abs=1e-4)


@pytest.mark.parametrize("scale", [1.0, 1e-6])
def test_a_scale_that_puts_the_scene_absurdly_far_or_near_is_refused(scale):
    shot = SceneRenderer().render_frame(ball(0.5, 0.0))
    with pytest.raises(PotvlaError, match="depth_scale"):
        measure_box(replace(shot, camera=replace(shot.camera, depth_scale=scale)), "ball")


@pytest.mark.parametrize("scale", [0.0001, 0.01], ids=["too small", "too large"])
@pytest.mark.parametrize(("pitch", "height"), [(0.85, 1.2), (1.2, 1.3), (1.5, 1.8)])
def test_a_scale_that_is_off_by_ten_is_refused(scale, pitch, height):
    shot = SceneRenderer(T_base_cam=camera_pose(pitch, z=height)).render_frame(ball(0.5, 0.0))
    with pytest.raises(PotvlaError, match="depth_scale"):
        measure_box(replace(shot, camera=replace(shot.camera, depth_scale=scale)), "ball")


@pytest.mark.parametrize("pitch", [0.3, 0.9, 1.5])
@pytest.mark.parametrize(
    ("above", "with_hand", "base_height"), [(0.1, False, 0.0), (0.1, True, 0.0), (0.1, False, TABLE), (0.2, False, 0.0)]
)
def test_a_wrist_camera_close_to_a_table_is_not_taken_for_a_wrong_scale(pitch, above, with_hand, base_height):
    renderer = SceneRenderer(T_base_cam=camera_pose(pitch, x=0.3, z=TABLE + above - base_height))
    body = block(0.3 + above / np.tan(pitch), 0.0, (0.04, 0.04, 0.015))
    shot = renderer.render_frame(
        body, base=make_planar_frame(z=base_height), hands=hand((0.2, 0, 0.9), False) if with_hand else None
    )
    assert np.linalg.norm(measure_box(shot, "block").centre + (0, 0, base_height) - body.centre) < 0.02


def test_each_mask_is_lifted_as_if_it_were_alone():
    bodies = [ball(0.5, 0.15), basket(0.5, -0.1), block(0.4, 0.1, (0.02, 0.1, 0.03)), ball(0.3, 0.3, query="cut off")]
    shot = SceneRenderer().render_frame(*bodies)
    nothing = Detection("ball", np.zeros(shot.depth.shape, bool))
    together = make_tracking_monitor(**{body.query: body.query for body in bodies}).update(
        replace(shot, detections=[nothing, *shot.detections])
    )
    assert len(shot.detections) == len(bodies)
    for found in shot.detections:
        alone, box = measure_box(replace(shot, detections=[found]), found.query), together.objects[found.query].box
        assert box.get_corners() == pytest.approx(alone.get_corners(), abs=1e-6)


@pytest.mark.parametrize(
    "saved",
    [
        lambda m: m.astype(np.uint8),
        lambda m: m * np.uint8(255),
        lambda m: (m * np.uint8(255)).view(bool),
        lambda m: np.asfortranarray(m * 1.0),
        np.asfortranarray,
    ],
)
def test_a_mask_may_have_any_type(saved):
    shot = SceneRenderer().render_frame(ball(0.5, 0.0))
    other = replace(shot, detections=[Detection(" Ball ", saved(shot.detections[0].mask))])
    assert measure_box(other, "ball").centre == pytest.approx(measure_box(shot, "ball").centre)


def test_a_query_matches_however_its_accents_are_stored():
    assert measure_box(SceneRenderer().render_frame(ball(0.5, 0.0, query="bale\u0301")), "Bal\u00e9") is not None


def test_images_that_are_not_registered_are_refused():
    shot = SceneRenderer().render_frame(ball(0.5, 0.0))
    with pytest.raises(PotvlaError, match=r"depth: expected the camera's shape \(180, 240\)"):
        replace(shot, depth=shot.depth[::2, ::2])


def test_a_camera_pose_in_link_axes_is_refused():
    """With x ahead instead of z, the table comes out above the robot or on its side."""
    shot = SceneRenderer().render_frame(ball(0.5, 0.0))
    link = shot.T_base_cam.copy()
    link[:3, :3] = link[:3, :3] @ np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]])
    with pytest.raises(PotvlaError, match=r"T_base_cam.*optical"):
        measure_box(replace(shot, T_base_cam=link), "ball")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(6))
def test_any_masks_over_any_depth_give_a_finite_answer(seed):
    rng, renderer = np.random.default_rng(seed), SceneRenderer(T_base_cam=camera_pose(seed * 0.3))
    monitor = Monitor(plan({"a": "ball", "b": "ball", "basket": "basket"}, place("a"), pick("b")))
    for _ in range(25):
        shot = renderer.render_frame(ball(0.5, 0.1), basket(), hands=hand(ball(0.5, 0.1), rng.random() < 0.3))
        masks = np.zeros((5, *shot.depth.shape), bool)
        for mask in masks[:3]:
            (y, x), (height, width) = rng.integers(0, (180, 240)), rng.choice((1, 2, 9, 40, 300), 2)
            mask[y : y + height, x : x + width] = True
        masks[3] = rng.random(shot.depth.shape) < rng.choice((0.0, 0.001, 0.5, 1.0))
        junk = rng.integers(0, 3000, shot.depth.shape, np.uint16)
        depth = [shot.depth, junk, shot.depth * (junk < 300), np.full_like(junk, rng.integers(100, 900))][
            rng.integers(4)
        ]
        found = [Detection(str(rng.choice(("ball", "basket"))), mask) for mask in masks] + shot.detections
        verdict = monitor.update(replace(shot, depth=depth, detections=found if rng.random() < 0.8 else None))
        assert json.dumps(verdict.to_json(), allow_nan=False) and np.isfinite(monitor.tokens()["x_t_obj"]).all()
