"""The estimator's motion and uncertainty, against independent references."""

import numpy as np
import pytest
from scene_renderer import Body, SceneRenderer, camera_pose, make_tracking_monitor
from scipy import stats

from potvla.memory.motion import Sample, fit_velocity


@pytest.mark.parametrize("seed", range(5))
def test_the_velocity_fit_matches_linear_regression(seed):
    rng, times = np.random.default_rng(seed), np.arange(8) * 0.2
    positions = np.outer(times, rng.normal(0, 0.05, 3)) + rng.normal(0, 0.003, (8, 3))
    fits = [stats.linregress(times, coordinate) for coordinate in positions.T]
    speed, error = fit_velocity([Sample(t, position, "mask") for t, position in zip(times, positions, strict=True)])
    assert speed == pytest.approx(np.linalg.norm([fit.slope for fit in fits]))
    assert error == pytest.approx(np.sqrt(np.mean([fit.stderr**2 for fit in fits])))


def test_an_offset_between_cameras_is_not_motion():
    samples = [Sample(0.1 * index, (0.02 * (index > 3), 0.0, 0.0), index > 3) for index in range(8)]
    assert fit_velocity(samples)[0] == pytest.approx(0.0, abs=1e-9)


def test_sigma_covers_the_true_error_without_being_vague():
    rng, errors, sigmas = np.random.default_rng(0), [], []
    for seed, shape in enumerate(["ball", "block", "can"] * 8):
        width, depth, height = rng.uniform(0.04, 0.12, 3)
        size = {"ball": (width,) * 3, "block": (width, depth, height), "can": (width, width, height)}[shape]
        item = Body("item", shape, rng.uniform(0.4, 0.7), rng.uniform(-0.2, 0.2), size, yaw=rng.uniform(0, 3))
        monitor, renderer = make_tracking_monitor(item="item"), SceneRenderer(noise=0.002, seed=seed)
        state = [monitor.update(renderer.render_frame(item)) for _ in range(4)][-1].objects["item"]
        errors.append(np.linalg.norm(state.box.centre - item.centre))
        sigmas.append(state.sigma)
    assert np.all(np.array(errors) < 3 * np.array(sigmas)) and np.median(sigmas) < 0.008


def test_a_higher_frame_rate_does_not_shrink_sigma():
    item, sigmas = Body("item", "block", 0.5, 0.0, (0.06, 0.06, 0.06)), []
    for frame_rate in (5, 60):
        monitor, renderer = make_tracking_monitor(item="item"), SceneRenderer(dt=1 / frame_rate)
        sigmas.append(
            [monitor.update(renderer.render_frame(item)) for _ in range(frame_rate)][-1].objects["item"].sigma
        )
    assert sigmas[1] == pytest.approx(sigmas[0], rel=0.15)


def test_furniture_whose_far_face_shows_late_is_resized_and_not_moved():
    """From low down, the front of a cabinet is all that shows. From above, its depth does."""
    cabinet = Body("cabinet", "block", 0.8, 0.0, (0.25, 0.8, 0.4))
    monitor, renderer = make_tracking_monitor(cabinet="cabinet"), SceneRenderer(T_base_cam=camera_pose(0.1, -0.4, 1.05))
    for _ in range(3):
        monitor.update(renderer.render_frame(cabinet))
    renderer.T_base_cam = camera_pose(0.8, -0.1, 1.9)
    verdicts = [monitor.update(renderer.render_frame(cabinet)) for _ in range(5)]
    assert not any(verdict.reason == "object_moved" for verdict in verdicts)
    assert verdicts[-1].objects["cabinet"].box.centre == pytest.approx(cabinet.centre, abs=0.02)
