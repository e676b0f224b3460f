"""The simulator keeps to the rules that make its results honest."""

import math

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from potvla.action import Command
from potvla.bench import scoring, truth
from potvla.bench.names import TASKS
from potvla.bench.scenes.builtin import SHIFTABLE, sample_scene
from potvla.bench.task_registry import find_plan
from potvla.bench.teachers.teacher import Teacher
from potvla.bench.trial import SeedNamespace, Trial, TrialConfig
from potvla.geometry import invert_pose, transform_points
from potvla.perception.segmenter import Prompt
from potvla.robots.sim import sensor_noise
from potvla.robots.sim.camera import RayCamera

BALLS = "two-balls-to-basket"


def trial(task=BALLS, seed=0, **options):
    return Trial(TrialConfig(find_plan(task), task, seed, **options))


def draw(task, count, shift=None):
    return [sample_scene(task, np.random.default_rng(seed), shift) for seed in range(count)]


@pytest.mark.parametrize("task", SHIFTABLE)
def test_scene_randomization_ranges(task):
    items, scenes = SHIFTABLE[task], draw(task, 120)
    for index, item in enumerate(items):
        props = [scene.props[index] for scene in scenes]
        assert (np.ptp([prop.bottom_centre[:2] for prop in props], axis=0) > (0.185, 0.3)).all()
        assert np.ptp([prop.yaw for prop in props]) > 5.5 and np.std([prop.colour for prop in props]) > 0.2
        assert np.ptp([prop.extent[2] / item.extent[2] for prop in props]) > 0.27
    assert min(sum(prop.noun == "clutter" for prop in scene.props) for scene in scenes) >= 2
    assert np.ptp([scene.robot for scene in scenes], axis=0).min() > 0.08


@pytest.mark.parametrize("task", sorted(set(TASKS) - set(SHIFTABLE)))
def test_first_object_varies_in_all_scenes(task):
    props = [scene.props[0] for scene in draw(task, 60)]
    heights = [prop.extent[2] for prop in props]
    assert (
        np.ptp([prop.bottom_centre[:2] for prop in props], axis=0).min() > 0.17 and max(heights) / min(heights) > 1.25
    )


def test_novel_shift_is_out_of_distribution():
    usual, novel = ([scene.props[0] for scene in draw(BALLS, 60, shift)] for shift in (None, "novel"))
    assert not {prop.shape for prop in usual} & {prop.shape for prop in novel}
    assert max(max(prop.colour) for prop in usual) < min(max(prop.colour) for prop in novel)
    assert min(abs(prop.extent[2] / (0.92 * 0.066) - 1) for prop in novel) > 0.15


def test_layout_and_distractor_shifts():
    assert max(abs(scene.props[0].bottom_centre[1]) for scene in draw(BALLS, 60)) < 0.25
    assert np.mean([abs(scene.props[0].bottom_centre[1]) > 0.25 for scene in draw(BALLS, 60, "layout")]) > 0.5
    for scene in draw(BALLS, 10, "distractor"):
        assert [prop.shape for prop in scene.props].count("ball") == 4


def test_perturbation_moves_target_during_reach():
    run = trial("chip-box-to-basket", 1, shift="perturbation")
    start, places = truth.get_position(run.world, 0), {}
    run.run(Teacher(), lambda observation, _: places.update({observation.t: truth.get_position(run.world, 0)}))
    ((when, _),) = run.perturbations.events
    after = next(place for t, place in places.items() if t > when + 1.1)
    assert when > 0.2 and 0.05 < np.linalg.norm((after - start)[:2]) < 0.25


def test_seed_namespaces_differ():
    assert trial(seed_namespace=SeedNamespace.TRAINING).world.scene != trial().world.scene == trial().world.scene


@pytest.mark.parametrize("task", [BALLS, "garments-to-basket", "drawer-place-close", "cart-transport"])
def test_objects_are_held_only_by_contact(task):
    model = trial(task).world.model
    assert model.ntendon == 0 and set(model.eq_type.tolist()) <= {int(mujoco.mjtEq.mjEQ_FLEX)}
    assert model.nflex == 2 * task.startswith("garments")
    assert not any(model.body(model.jnt_bodyid[joint]).name.startswith("prop") for joint in model.actuator_trnid[:, 0])


def test_depth_matches_true_surfaces():
    world = trial().world
    eye, T_world_cam = RayCamera(world, 160), world.get_site_pose("camera")
    picture = eye.render_frame(T_world_cam)
    v, u = (picture.bodies == world.prop_bodies[0]).nonzero()
    points = transform_points(T_world_cam, eye.camera.unproject(u, v, picture.depth[v, u]))
    assert len(u) > 50
    assert np.linalg.norm(points - truth.get_position(world, 0), axis=1) == pytest.approx(
        world.scene.props[0].extent[0] / 2, abs=1e-5
    )


def test_mask_noise_model():
    bodies, rng = np.zeros((48, 64), int), np.random.default_rng(0)
    bodies[5:15, 5:15], bodies[25:37, 30:42] = 1, 2
    frames = [
        [int(found.mask.sum()) for found in sensor_noise.make_noisy_masks(bodies, {"ball": [1, 2]}, [1, 2], rng)]
        for _ in range(3000)
    ]
    sizes = np.concatenate(frames)
    real = np.isin(sizes, (100, 144, 196))
    assert real.sum() / 6000 == pytest.approx(0.95, abs=0.012) and (~real).sum() / 6000 == pytest.approx(
        0.01, abs=0.005
    )
    assert (sizes == 196).sum() > 1000 and [100, 196] in frames and [196, 100] in frames


def test_extrinsic_and_odometry_errors():
    run = trial()
    start, observation = run.world.T_world_base, run.robot.observe()
    error = invert_pose(run.world.get_site_pose("camera")) @ start @ observation.T_base_cam
    assert np.linalg.norm(error[:3, 3]) == pytest.approx(0.005, abs=1e-4)
    assert Rotation.from_matrix(error[:3, :3]).magnitude() == pytest.approx(math.radians(0.5), abs=1e-4)
    assert observation.detections is None and 0.01 < (observation.depth == 0).mean() < 0.1
    assert {found.query for found in run.robot.segment(observation, [Prompt("a", "green tennis ball")])} == {
        "green tennis ball"
    }
    for _ in range(100):
        run.robot.send(Command(run.robot.posture().joints, np.array([-0.2, 0.0, 0.0]), 0.65))
    walked = (invert_pose(start) @ run.world.T_world_base)[0, 3]
    assert walked == pytest.approx(-0.4, abs=0.02) and run.world.base.T_base_pelvis[2, 3] == pytest.approx(
        0.65, abs=0.002
    )
    assert abs(run.robot.observe().T_world_base[0, 3] / walked - 1) == pytest.approx(0.02, abs=0.002)


@pytest.mark.parametrize("task", TASKS)
def test_scoring_rejects_idle_and_accepts_teacher(task):
    idle = trial(task)
    assert not scoring.Scorer(idle.world, find_plan(task)).evaluate_success(idle.robot.posture())
    assert any(trial(task, seed).run(Teacher())[1] for seed in range(2))


@pytest.mark.parametrize("turn", [-0.8, -0.2, 0.2, 0.8])
def test_base_settles_after_sudden_stop(turn):
    run = trial("grasp-bottle")
    still = run.robot.posture()
    for period in range(60):
        ramp = period / 30 * (period <= 30)
        run.world.step(Command(still.joints, ramp * np.array([0.4, 0.15, turn]), still.base_height))
    before = run.world.T_world_base
    for _ in range(10):
        run.world.step(still)
    assert run.world.T_world_base == pytest.approx(before, abs=1e-3)


@pytest.mark.parametrize("seed", [900001, 910004])
def test_a_ball_stays_contained_when_only_the_closed_drawers_front_shows(potvla_json, tmp_path, seed):
    _, result, _ = potvla_json("run", "drawer-place-close", "--seed", seed, "--out", tmp_path / "run")
    assert (result["status"], result["success"]) == ("done", True)
