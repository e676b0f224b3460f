"""The camera's pose from views of a ball, with no robot."""

import numpy as np
import pytest

pytest.importorskip("potvla.robots.g1.dds", reason="needs `make install-g1`")

from scene_renderer import SceneRenderer, ball, block, make_planar_frame
from scipy.spatial.transform import Rotation

from potvla import PotvlaError
from potvla.perception.depth_frame import DepthFrame
from potvla.robots.g1.calibrate import CalibrationSample, solve_camera_pose
from potvla.robots.g1.model import description
from potvla.robots.g1.model.kinematics import get_kinematics
from potvla.robots.g1.sphere_detection import Sphere, detect_sphere


@pytest.mark.parametrize("size", [0.055, 0.066, 0.085])
def test_sphere_detection_is_unbiased_near_finger(size):
    renderer, held = SceneRenderer(noise=0.0015), ball(0.3, 0.03, lift=0.2, size=size)
    finger = block(0.3, 0.04 + size / 2, (0.08, 0.02, 0.02), lift=0.2 + size / 2)
    points = DepthFrame(renderer.render_frame(held, finger)).sample_grid(240)[0]
    T = renderer.T_base_cam
    sphere = detect_sphere((points[np.linalg.norm(points - held.centre, axis=1) < 0.1] - T[:3, 3]) @ T[:3, :3])
    assert sphere.radius == pytest.approx(size / 2, abs=0.0004)
    assert np.linalg.norm(T[:3, :3] @ sphere.centre + T[:3, 3] - held.centre) < 0.0006


def make_views(seed, max_rotation=0.5):
    """A camera that is off by 2 cm and 3 degrees; and its views of a ball that slips in jumps and is twice mistaken."""
    rng = np.random.default_rng(seed)
    torso, camera = get_kinematics().compute_frame_poses(description.make_rest_joints(), 0.0, "torso", "camera")
    T_nominal_cam = make_planar_frame(0.012, -0.012, 0.01)
    T_nominal_cam[:3, :3] = Rotation.from_rotvec(np.radians([2, -2, 1])).as_matrix()
    T_torso_cam, in_hand, views = np.linalg.solve(torso, camera) @ T_nominal_cam, np.array([0.01, 0.0, 0.02]), []
    normals = rng.normal((0, 0, -3), 1, (60, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    for index in range(36):
        T_cam_hand = make_planar_frame(*rng.uniform((-0.1, -0.08, 0.35), (0.1, 0.08, 0.5)))
        T_cam_hand[:3, :3] = Rotation.from_rotvec(rng.uniform(-max_rotation, max_rotation, 3)).as_matrix()
        in_hand = in_hand + rng.normal(0, 0.003 if index % 6 == 5 else 0.0002, 3)
        centre = (T_cam_hand @ [*in_hand, 1])[:3] + 0.06 * (index in (7, 20))
        views.append(
            CalibrationSample(np.linalg.inv(T_torso_cam @ T_cam_hand), Sphere(centre, 0.033, centre + 0.033 * normals))
        )
    return T_torso_cam, views


@pytest.mark.parametrize("seed", range(4))
def test_calibration_tolerates_ball_slip(seed):
    T_torso_cam, views = make_views(seed)
    result = solve_camera_pose(views)
    error = np.linalg.solve(T_torso_cam, result.T_torso_cam)
    assert np.linalg.norm(error[:3, 3]) < 0.0015 and np.degrees(Rotation.from_matrix(error[:3, :3]).magnitude()) < 0.15
    assert result.views <= 34 and 0.0005 < result.residual < 0.003


def test_degenerate_views_are_rejected():
    with pytest.raises(PotvlaError, match="too alike"):
        solve_camera_pose(make_views(0, max_rotation=0.002)[1])
    with pytest.raises(PotvlaError, match="showed in 5 views"):
        solve_camera_pose(make_views(0)[1][:5])
