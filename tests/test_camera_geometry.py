"""The fitted camera pose, and the checks of axes, depth buffers and alignment, on ray-traced and real frames."""

import math
from dataclasses import replace

import camera_geometry
import numpy as np
import pytest
from scene_renderer import CAMERA, SceneRenderer, ball, ball_to_basket, basket, block, camera_pose, make_planar_frame

from potvla import PotvlaError
from potvla.perception.table_fit import DepthGrid, fit_camera_pose

OBJECTS = ball(0.65, 0.15), basket(0.68, -0.1)
WALL = block(1.05, 0, (0.1, 6, 3), -0.75, query=None)
PICTURE = block(0.99, 0, (0.02, 0.3, 0.2), 0.15, query=None)
VIEWS = {
    "oblique": camera_pose(),
    "shallow": camera_pose(0.35, z=1.1),
    "level": camera_pose(0.0, z=0.95),
    "overhead": camera_pose(math.pi / 2, x=0.55, z=1.5),
}


def render(view, bodies, roll_degrees=0):
    T_base_cam = VIEWS[view] @ make_planar_frame(yaw=math.radians(roll_degrees))
    return SceneRenderer(T_base_cam=T_base_cam).render_frame(*bodies)


def measure_fit_error(frame, table_point=None):
    """Return the error of the fitted up direction in degrees, after checking the height."""
    T_base_cam = fit_camera_pose(DepthGrid(frame.depth, frame.camera), 0.75, table_point).T_base_cam
    assert T_base_cam[2, 3] == pytest.approx(frame.T_base_cam[2, 3], abs=0.01)
    return math.degrees(math.acos(min(T_base_cam[2, :3] @ frame.T_base_cam[2, :3], 1)))


@pytest.mark.parametrize("roll_degrees", [0, 180])
@pytest.mark.parametrize("walls", [(), (WALL,)], ids=["open", "wall"])
@pytest.mark.parametrize("view", VIEWS)
def test_pose_is_fitted_to_the_table(view, walls, roll_degrees):
    assert measure_fit_error(render(view, (*OBJECTS, *walls), roll_degrees)) < 0.5


@pytest.mark.parametrize("roll_degrees", [0, 45, 90, 180])
@pytest.mark.parametrize(
    "bodies", [(), (WALL,), (WALL, PICTURE), (WALL, PICTURE, OBJECTS[0]), (WALL, PICTURE, *OBJECTS)], ids=len
)
@pytest.mark.parametrize("view", ["shallow", "level"])
def test_pose_is_right_or_refused(view, bodies, roll_degrees):
    frame = render(view, bodies, roll_degrees)
    try:
        assert measure_fit_error(frame) < 1
    except PotvlaError as error:
        assert "--table-point" in str(error)
        point_cam = np.linalg.inv(frame.T_base_cam) @ (0.6, 0.06, 0.75, 1)
        assert measure_fit_error(frame, tuple(CAMERA.project(point_cam[None, :3])[0])) < 1


@pytest.mark.parametrize(("point", "cause"), [((500, 10), "within 240 x 180"), ((120, 5), "not on a plane")])
def test_invalid_table_point_is_refused(point, cause):
    with pytest.raises(PotvlaError, match=cause):
        measure_fit_error(render("level", OBJECTS), point)


def test_real_first_frames_are_fitted_within_3_degrees(data):
    frames = camera_geometry.load_frames("moving/*", 1) + camera_geometry.load_frames("tabletop/learn?2", 1)
    assert len(frames) == 9 and all(next(camera_geometry.measure_errors(frame)) < 3 for frame in frames)


@pytest.mark.parametrize("view", VIEWS)
def test_opengl_axes_are_refused(view):
    frame = render(view, (*OBJECTS, WALL))
    ball_to_basket().update(frame)
    ball_to_basket().update(render(view, (*OBJECTS, WALL), 180))
    with pytest.raises(PotvlaError, match=r"T_base_cam.*OpenGL"):
        ball_to_basket().update(replace(frame, T_base_cam=frame.T_base_cam @ np.diag([1, -1, -1, 1])))


def test_camera_that_looks_up_at_a_ceiling_is_accepted():
    frame = SceneRenderer(T_base_cam=camera_pose(-1.3)).render_frame(block(0, 0, (8, 8, 0.1), 1.85, query=None))
    assert ball_to_basket().update(frame).status == "uncertain"


@pytest.mark.parametrize(
    ("view", "near"), [("oblique", 0.01), ("oblique", 0.08), ("overhead", 0.01), ("oblique", None)]
)
def test_normalized_depth_is_refused(view, near):
    frame = render(view, OBJECTS)
    metres = replace(frame, camera=replace(CAMERA, depth_scale=1.0), depth=frame.depth / 1000)
    ball_to_basket().update(metres)
    normalized = (1 - near / metres.depth) / (1 - near / 50) if near else metres.depth / metres.depth.max()
    with pytest.raises(PotvlaError, match="normalised"):
        ball_to_basket().update(replace(metres, depth=normalized))


@pytest.mark.parametrize(
    ("focal_length", "baseline_m", "flip", "cause"),
    [(127, 0.015, 1, "scaled by 1.[56]"), (200, 0.05, 1, "shifted"), (200, 0, -1, "flipped vertically")],
)
def test_unaligned_depth_is_refused_with_its_cause(focal_length, baseline_m, flip, cause):
    renderer = SceneRenderer(
        replace(CAMERA, fx=focal_length, fy=focal_length), camera_pose() @ make_planar_frame(baseline_m)
    )
    frame, depth = render("oblique", OBJECTS), renderer.render_frame(*OBJECTS).depth
    with pytest.raises(PotvlaError, match=f"{cause}.*depth_camera"):
        ball_to_basket().update(replace(frame, depth=depth, color=frame.color[::flip].copy()))
