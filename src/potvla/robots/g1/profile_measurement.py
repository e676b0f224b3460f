"""Measures a ``RobotProfile`` by moving the robot: each hand's finger order, and the effect of a height command."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from potvla.errors import PotvlaError
from potvla.geometry import invert_pose, make_pose, transform_points
from potvla.observation import SIDES, Observation, Side
from potvla.perception.depth_frame import DepthFrame
from potvla.robots.g1.diagnostics import DiagnosticResult
from potvla.robots.g1.model import description
from potvla.robots.g1.model.constants import FINGERS, STANDING_HEIGHT
from potvla.robots.g1.model.obstacle_guard import compute_observed_arm_spheres
from potvla.robots.g1.profile import INDEX_FIRST, MIDDLE_FIRST, RobotProfile
from potvla.robots.g1.robot import G1Robot
from potvla.robots.g1.scripted_motion import ScriptedMotion

FREE_DISTANCE_M = 0.6
_HAND_POSITION_M, _HAND_RPY_RAD = np.array([0.33, -0.03, 0.95]), np.array([-1.2, -0.3, 0.5])
"""The right hand's pose, mirrored for the left: in the middle of the image, with its fingers side by side."""
_FINGER_MOTORS = (slice(3, 5), slice(5, 7))
"""The second and the third finger of a message. All sources agree that the thumb is first."""
_FINGER_SPACING_RANGE_M = (0.035, 0.08)
"""The index finger is 57 mm from the middle finger, along the hand's z axis."""
_MIN_DEPTH_CHANGE_M, _MIN_CHANGED_FRACTION, _HAND_RADIUS_M, _FRAME_COUNT = 0.025, 5e-4, 0.16, 3
_HEIGHT_STEP_M, _HEIGHT_TOLERANCE_M, _HEIGHT_SETTLING_TIME_S = 0.04, 0.012, 2.0


def check_free_space(observation: Observation) -> None:
    """Raise if depth shows anything but the floor and the robot where the arms will move."""
    points = DepthFrame(replace(observation, T_world_base=None)).sample_grid(64)[0]
    spheres = compute_observed_arm_spheres(observation)
    is_arm = (np.linalg.norm(points[:, None] - spheres[:, :3], axis=2) < spheres[:, 3] + 0.05).any(axis=1)
    is_obstacle = ~is_arm & (points[:, 2] > 0.3) & (points[:, 0] < FREE_DISTANCE_M)
    if is_obstacle.mean() > 0.02:
        distance = np.percentile(points[is_obstacle, 0], 10)
        raise PotvlaError(f"an obstacle is {distance:.2f} m ahead; --move needs {FREE_DISTANCE_M} m of free space")


def measure_profile(robot: G1Robot) -> tuple[RobotProfile, list[DiagnosticResult]]:
    """``robot`` must have arm control, and use the finger order ``MIDDLE_FIRST``."""
    motion, sensors = ScriptedMotion(robot), robot.sensors
    results = {f"{side}_hand": _measure_finger_order(robot, motion, side) for side in SIDES}
    results["height_response"] = _measure_height_response(robot, motion)
    values = {name: value for name, (value, _) in results.items()}
    identity = {"interface": sensors.config.interface, "machine_type": sensors.subscriber.low_state.mode_machine}
    return RobotProfile.model_validate(identity | values), [result for _, result in results.values()]


def _measure_finger_order(robot: G1Robot, motion: ScriptedMotion, side: Side) -> tuple[str | None, DiagnosticResult]:
    """Close two fingers in turn, and compare where the depth image changes. The camera's offset cancels."""
    start, sign = motion.joints, 1 if side == "right" else -1
    rotation = Rotation.from_euler("xyz", _HAND_RPY_RAD * (sign, 1, sign)).as_matrix()
    T_base_hand = make_pose(
        rotation, _HAND_POSITION_M * (1, sign, 1) + (0, 0, robot.posture().base_height - STANDING_HEIGHT)
    )
    open_joints = motion.solve_ik(description.set_gripper(start, side, 0.0), {side: T_base_hand})
    motion.move_joints(open_joints, 0.4)
    open_frame, offsets = _capture_median_frame(robot, motion), []
    for motors in _FINGER_MOTORS:
        joints = open_joints.copy()
        joints[FINGERS[side]][motors] = description.HAND_CLOSED[side][motors]
        motion.move_joints(joints, 0.4)
        offsets.append(_locate_change(open_frame, _capture_median_frame(robot, motion), side))
    motion.move_joints(start, 0.1)
    spacing, check = offsets[1] - offsets[0], f"{side} finger order"
    if not _FINGER_SPACING_RANGE_M[0] < abs(spacing) < _FINGER_SPACING_RANGE_M[1]:
        found = (
            "no finger motion was seen"
            if np.isnan(spacing)
            else f"the fingers are {1000 * abs(spacing):.0f} mm apart, not 57"
        )
        return None, DiagnosticResult(check, False, found, f"empty the hand and retry, or set --{side}-hand")
    order = MIDDLE_FIRST if spacing > 0 else INDEX_FIRST
    return order, DiagnosticResult(check, True, f"{order} (fingers {1000 * abs(spacing):.0f} mm apart)")


def _capture_median_frame(robot: G1Robot, motion: ScriptedMotion) -> Observation:
    frames = []
    for _ in range(_FRAME_COUNT):
        motion.move_joints(motion.joints, 0.0)
        frames.append(robot.observe())
    depth = np.sort([frame.depth for frame in frames], axis=0)[_FRAME_COUNT // 2]
    return replace(frames[-1], depth=depth, T_world_base=None)


def _locate_change(before: Observation, after: Observation, side: Side) -> float:
    """Return the median z, in the hand's frame, of the points near the hand that have gone; NaN if there are none."""
    frame = DepthFrame(before)
    points, rows, columns = frame.sample_grid(320)
    change = DepthFrame(after).get_depth(rows, columns) - frame.get_depth(rows, columns)
    points = transform_points(invert_pose(before.hands[side].T_base_hand), points[change > _MIN_DEPTH_CHANGE_M])
    points = points[np.linalg.norm(points, axis=1) < _HAND_RADIUS_M]
    return float(np.median(points[:, 2])) if len(points) > _MIN_CHANGED_FRACTION * len(rows) else np.nan


def _measure_height_response(robot: G1Robot, motion: ScriptedMotion) -> tuple[str, DiagnosticResult]:
    """Command a lower height and then the initial one, and compare both with the height from the leg joints."""

    def measure_height() -> float:
        heights = []
        for _ in range(4):
            motion.move_joints(motion.joints, 0.0)
            heights.append(robot.sensors.subscriber.state.height)
        return float(np.mean(heights))

    start, changes = measure_height(), []
    for change in (-_HEIGHT_STEP_M, 0.0):
        robot.send_height_probe(start + change)
        motion.move_joints(motion.joints, _HEIGHT_SETTLING_TIME_S)
        changes.append(measure_height() - start)
    commanded_mm, lowered_mm, restored_mm = np.rint(1000 * np.array([-_HEIGHT_STEP_M, *changes])).astype(int)
    found = f"commanded {commanded_mm} and 0 mm, measured {lowered_mm} and {restored_mm} mm"
    if np.allclose(changes, (-_HEIGHT_STEP_M, 0.0), rtol=0, atol=_HEIGHT_TOLERANCE_M):
        return "metres", DiagnosticResult("height", True, f"{found}; --height-control is available")
    if np.allclose(changes, 0.0, atol=_HEIGHT_TOLERANCE_M):
        return "ignored", DiagnosticResult("height", None, found, "run without --height-control")
    return "other", DiagnosticResult(
        "height", None, found, "restore the stance with the remote; run without --height-control"
    )
