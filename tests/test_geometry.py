import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from potvla.geometry import Box, invert_pose, make_planar_pose, make_pose, transform_points, validate_pose
from potvla.memory import box_relations

numbers = st.floats(-3, 3)
vectors = st.tuples(numbers, numbers, numbers).map(np.array)
sides = st.tuples(*[st.floats(0.02, 0.5)] * 3).map(np.array)
boxes = st.builds(Box, vectors.map(lambda v: v / 20), sides, numbers)


@given(vectors, vectors, vectors)
def test_transforms_agree_with_scipy_and_invert(turn, shift, point):
    T = make_pose(Rotation.from_rotvec(turn).as_matrix(), shift)
    assert transform_points(T, point) == pytest.approx(Rotation.from_rotvec(turn).apply(point) + shift)
    assert invert_pose(T) == pytest.approx(np.linalg.inv(T), abs=1e-9)


@given(boxes, numbers, numbers, numbers)
def test_a_moved_box_has_the_moved_corners(box, x, y, yaw):
    T = make_planar_pose(x, y, yaw)
    assert box.transform(T).get_corners() == pytest.approx(transform_points(T, box.get_corners()), abs=1e-9)


@given(boxes, vectors)
def test_distance_to_a_box_is_to_its_nearest_point(box, point):
    grid = np.stack(np.meshgrid(*[np.linspace(-0.5, 0.5, 21)] * 3), axis=-1).reshape(-1, 3) * box.extent
    points = Rotation.from_euler("z", box.yaw).apply(grid) + box.centre
    assert box.distance(point) == pytest.approx(np.linalg.norm(points - point, axis=1).min(), abs=0.025)


@given(boxes, boxes, st.booleans(), numbers, numbers, numbers)
def test_relations_do_not_depend_on_where_the_scene_stands(item, other, is_round, x, y, yaw):
    T = make_planar_pose(x, y, yaw)
    expected = box_relations.compute_containment_distance(item, other, is_round)
    moved = box_relations.compute_containment_distance(item.transform(T), other.transform(T), is_round)
    assert moved == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        (np.eye(3), "4 x 4"),
        (np.full((4, 4), np.nan), "finite"),
        (np.diag([1.0, 1, -1, 1]), "rotation"),
        (np.diag([2.0, 2, 2, 1]), "rotation"),
        (make_planar_pose(1, 2, 0.3).T, "transposed"),
    ],
)
def test_a_pose_that_is_not_rigid_is_refused(matrix, cause):
    with pytest.raises(ValueError, match=cause):
        validate_pose(matrix)
