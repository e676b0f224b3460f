"""An arm's hand from its joint states, and the weight-free segmenter."""

from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import pytest
from scene_renderer import SceneRenderer

from potvla import PotvlaError
from potvla.arms.hands import HandEstimator
from potvla.arms.settings import load_arm
from potvla.perception.segmenter import Prompt
from potvla.perception.segmenter_factory import create_segmenter

SO101_NAMES = [f"{name}.pos" for name in ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll")]
SO101_NAMES.append("gripper.pos")
INERTIAL = '<inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/></inertial>'
LIMIT = '<limit lower="-3" upper="3" effort="1" velocity="1"/>'
URDF = f"""<robot name="arm">
{"".join(f'<link name="{name}">{INERTIAL}</link>' for name in ("base", "upper", "lower", "tool", "other"))}
<joint name="slide" type="prismatic"><parent link="upper"/><child link="lower"/>{LIMIT}
  <origin xyz="0.1 0 0.2" rpy="0.3 -0.5 1.1"/></joint>
<joint name="pan" type="revolute"><parent link="base"/><child link="upper"/><axis xyz="0 0.6 0.8"/>{LIMIT}
  <origin xyz="0 0.05 0.1"/></joint>
<joint name="branch" type="continuous"><parent link="upper"/><child link="other"/></joint>
<joint name="roll" type="continuous"><parent link="lower"/><child link="tool"/><axis xyz="0 0 -1"/>
  <origin xyz="0 0 0.3" rpy="1 0.2 0"/></joint>
</robot>"""


def make_estimator(name, names, directory=Path()):
    return HandEstimator(load_arm(name, directory), names, names)


def test_urdf_pose_matches_mujoco(tmp_path):
    (tmp_path / "arm.urdf").write_text(URDF)
    (tmp_path / "arm.yaml").write_text(
        "urdf: arm.urdf\nlink: tool\ngrasp_point_m: [0, 0, 0.1]\nangle_unit: deg\nstate_names: {roll: q2}\n"
        "gripper: {name: jaw, open: 1, closed: 0}"
    )
    estimator = make_estimator("arm.yaml", ["jaw", "q2", "arm_slide.pos", "pan"], tmp_path)
    T_base_hand = estimator.estimate_hands(0, np.array([1, 50, 0.07, -20]), None)["right"].T_base_hand
    model = mujoco.MjModel.from_xml_string(URDF)
    data = mujoco.MjData(model)
    for name, position in {"roll": np.radians(50), "slide": 0.07, "pan": np.radians(-20)}.items():
        data.joint(name).qpos = position
    mujoco.mj_kinematics(model, data)
    rotation = data.body("tool").xmat.reshape(3, 3)
    assert T_base_hand[:3] == pytest.approx(np.column_stack([rotation, data.body("tool").xpos + 0.1 * rotation[:, 2]]))


def test_franka_ready_pose_matches_the_published_one():
    estimator = make_estimator("franka", [*(f"panda_joint{index}" for index in range(1, 8)), "gripper"])
    state = np.append(np.pi / 4 * np.array([0, -1, 0, -3, 0, 2, 1]), 0.08)
    T_base_hand = estimator.estimate_hands(0, state, None)["right"].T_base_hand
    assert T_base_hand[:3] == pytest.approx(np.array([[1, 0, 0, 0.307], [0, -1, 0, 0], [0, 0, -1, 0.487]]), abs=1e-3)


def test_so101_pose_matches_its_urdf():
    """The expected position is that of gripper_frame_link in so101_new_calib.urdf, as MuJoCo computes it."""
    arm = load_arm("so101", Path()).model_copy(update={"grasp_point_m": (0, 0, 0)})
    hand = HandEstimator(arm, SO101_NAMES, SO101_NAMES).estimate_hands(0, np.array([20, -30, 40, 50, 60, 0]), None)
    assert hand["right"].T_base_hand[:3, 3] == pytest.approx((0.232092, -0.077721, 0.069842), abs=1e-5)


@pytest.mark.parametrize("fps", [10, 30, 90])
@pytest.mark.parametrize("object_width", [0, 40])
def test_only_a_stall_is_holding(fps, object_width):
    """The gripper is told to close at 0 s and to open at 2 s. It responds after 0.1 s, at 100 units a second."""
    estimator, holding_times = make_estimator("so101", SO101_NAMES), []
    for t in np.arange(0, 3, 1 / fps):
        opening = np.clip(110 - 100 * t, object_width, 100) + 100 * max(t - 2.1, 0)
        state, action = np.append(np.zeros(5), min(opening, 100)), np.append(np.zeros(5), 100 * (t >= 2))
        holding_times += [t] * estimator.estimate_hands(t, state, action)["right"].holding
    expected = [pytest.approx(0.87, abs=0.04), pytest.approx(1.95, abs=0.051)] if object_width else []
    assert holding_times[:1] + holding_times[-1:] == expected


@pytest.mark.parametrize(
    ("preset", "names", "state", "cause"),
    [
        ("so101", SO101_NAMES[1:], [], "one state channel for 'shoulder_pan'"),
        ("franka", [*(f"joint_{index}" for index in range(1, 8)), "gripper"], [45] * 7 + [0], "angle_unit"),
        ("franka", [*(f"joint_{index}" for index in range(1, 8)), "gripper"], [0] * 7 + [1], r"0\.08 \(open\)"),
        ("so-101", [], [], "so101"),
    ],
)
def test_mismatched_state_is_refused(preset, names, state, cause):
    with pytest.raises(PotvlaError, match=cause):
        make_estimator(preset, names).estimate_hands(0, np.array(state), None)


def test_color_segmenter_separates_objects_and_bridges_a_gap():
    frame, segmenter = SceneRenderer().render_frame(), create_segmenter("color")
    color = np.full_like(frame.color, 128)
    color[10:30, 10:30] = color[100:120, 10:30] = (200, 20, 30)
    color[50:90, 100:160] = (20, 60, 200)
    color[:, 128:132] = 128
    detections = segmenter.segment(replace(frame, color=color), [Prompt("a", "Red cube"), Prompt("b", "blue tray")])
    assert [(each.query, each.mask.sum()) for each in detections] == [("Red cube", 400)] * 2 + [("blue tray", 40 * 56)]
    for queries, cause in ((["cube"], "one of red"), (["red cube", "red bowl"], "cannot distinguish")):
        with pytest.raises(PotvlaError, match=cause):
            segmenter.segment(frame, [Prompt(query, query) for query in queries])
