"""Calibrates the camera's pose on the torso from views of a ball in the right hand.

The ball's radius and its position in the hand are estimated too, so no target or measurement is needed.
"""

import math
import time
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter
from scipy.optimize import approx_fprime, least_squares
from scipy.spatial.transform import Rotation
from scipy.stats import median_abs_deviation

from potvla.errors import PotvlaError
from potvla.geometry import Array, compute_norm, invert_pose, make_pose, transform_points
from potvla.observation import Observation
from potvla.perception.depth_frame import DepthFrame
from potvla.robots.g1.model import description
from potvla.robots.g1.model.kinematics import get_kinematics
from potvla.robots.g1.robot import G1Robot
from potvla.robots.g1.scripted_motion import ScriptedMotion
from potvla.robots.g1.sphere_detection import Sphere, detect_sphere

VIEW_COUNT = 36
_MIN_VIEW_COUNT, _SEARCH_RADIUS_M = 8, 0.1
_POSITION_RANGE, _ROTATION_RANGE = ((0.25, -0.1, 0.88), (0.42, 0.08, 1.02)), ((-0.3, -0.45, -0.2), (0.9, 0.3, 0.7))


class CalibrationSample(NamedTuple):
    T_hand_torso: Array
    ball: Sphere
    """In the camera's frame."""


class CalibrationResult(NamedTuple):
    T_torso_cam: Array
    residual: float
    """The RMS error of one view in metres, estimated from the ball's apparent motion in the hand."""
    views: int


def collect_samples_moving(robot: G1Robot) -> Iterator[Observation]:
    """Close the right hand, move it through random poses, and yield an observation at each."""
    motion, rng = ScriptedMotion(robot), np.random.default_rng(0)
    for _ in range(VIEW_COUNT):
        rotation = Rotation.from_euler("xyz", rng.uniform(*_ROTATION_RANGE)).as_matrix()
        T_base_hand = make_pose(rotation, rng.uniform(*_POSITION_RANGE))
        joints = description.set_gripper(motion.joints, "right", 1.0)
        motion.move_joints(motion.solve_ik(joints, {"right": T_base_hand}), 0.6)
        yield robot.observe()


def collect_samples_passive(robot: G1Robot, seconds: float = 180.0) -> Iterator[Observation]:
    """Yield an observation whenever the operator holds the right hand still at a new position."""
    deadline, before = time.monotonic() + seconds, robot.observe()
    hand_poses: list[Array] = []
    while len(hand_poses) < VIEW_COUNT and time.monotonic() < deadline:
        time.sleep(0.4)
        observation = robot.observe()
        hand = observation.hands["right"].T_base_hand
        is_still = np.abs(hand - before.hands["right"].T_base_hand).max() < 0.003
        if is_still and all(compute_norm((hand - other)[:3, 3]) > 0.03 for other in hand_poses):
            hand_poses.append(hand)
            yield observation
        before = observation


def extract_sample(observation: Observation) -> CalibrationSample | None:
    """Return the view's sample, or None if no ball is detected near the hand."""
    assert observation.joints is not None
    T_base_hand = observation.hands["right"].T_base_hand
    in_camera = DepthFrame(
        Observation(observation.t, observation.camera, observation.color, observation.depth, np.eye(4))
    )
    points, near = (
        in_camera.sample_grid(320)[0],
        transform_points(invert_pose(observation.T_base_cam), T_base_hand[:3, 3]),
    )
    points = points[np.linalg.norm(points - near, axis=1) < _SEARCH_RADIUS_M]
    if (ball := detect_sphere(points)) is None:
        return None
    torso, hand = get_kinematics().compute_frame_poses(observation.joints, 0.0, "torso", "right_hand")
    return CalibrationSample(invert_pose(hand) @ torso, ball)


def solve_camera_pose(views: Sequence[CalibrationSample]) -> CalibrationResult:
    """Estimate the camera pose that keeps the ball fixed in the hand from each view to the next two.

    Only neighbouring views are compared, because the ball slips over time.
    """
    if len(views) < _MIN_VIEW_COUNT:
        raise PotvlaError(
            f"a ball showed in {len(views)} views, of the {_MIN_VIEW_COUNT} needed; put one of 5 to 9 "
            "cm in the right hand"
        )
    torso, camera = get_kinematics().compute_frame_poses(description.make_rest_joints(), 0.0, "torso", "camera")
    # A common radius constrains the ball's range in each view.
    radius = float(np.median([view.ball.radius for view in views]))
    samples = [(view.T_hand_torso, view.ball.refit_with_radius(radius).centre) for view in views]

    def make_camera_pose(values: Array) -> Array:
        return invert_pose(torso) @ camera @ make_pose(Rotation.from_rotvec(values[3:]).as_matrix(), values[:3])

    def compute_ball_positions(values: Array) -> Array:
        T_torso_cam = make_camera_pose(values)
        return np.array([transform_points(T_hand_torso @ T_torso_cam, centre) for T_hand_torso, centre in samples])

    def compute_residuals(values: Array) -> Array:
        positions = compute_ball_positions(values)
        return np.ravel([*(positions[1:] - positions[:-1]), *(positions[2:] - positions[:-2]) / math.sqrt(2)])

    initial_fit = least_squares(compute_residuals, np.zeros(6), loss="cauchy", f_scale=0.003).x
    positions = compute_ball_positions(initial_fit)
    distances = np.linalg.norm(positions - median_filter(positions, (7, 1), mode="mirror"), axis=1)
    samples = list(compress(samples, distances < 0.008))
    if len(samples) < _MIN_VIEW_COUNT:
        raise PotvlaError("the views disagree by more than 8 mm: the ball may have slipped, or been mistaken")
    noise = max(float(median_abs_deviation(compute_residuals(initial_fit), scale="normal")), 0.0002)
    final_fit = least_squares(compute_residuals, initial_fit, loss="cauchy", f_scale=2 * noise).x
    sensitivities = np.linalg.norm(np.linalg.pinv(approx_fprime(final_fit, compute_residuals), 0.0), axis=1)
    if max(noise, 0.0005) * sensitivities.max() > 0.012:
        raise PotvlaError("the views are too alike to constrain the camera's pose: move and rotate the hand more")
    displacements = np.diff(compute_ball_positions(final_fit), axis=0)
    return CalibrationResult(
        make_camera_pose(final_fit), math.sqrt(np.mean((displacements**2).sum(axis=1)) / 2), len(samples)
    )
