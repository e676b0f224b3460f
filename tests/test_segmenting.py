"""Following objects by depth between masks, and masks that come late."""

import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from scene_renderer import AWAY, SceneRenderer, ball, basket, hand, make_occluder, make_planar_frame, place, plan

from potvla import Monitor, RecordingWriter
from potvla.cli import segmentation
from potvla.cli.main import main
from potvla.plan.file import plan_text

PLAN = plan({"ball": "ball", "basket": "basket"}, place())
OUTSIDE, INSIDE = ball(0.5, 0.18), ball(0.52, -0.13, 0.006)


class OracleSegmenter:
    """A segmenter that knows the renderer's masks, and can be made to wait."""

    def __init__(self):
        self.renderer, self.masks, self.calls, self.go = SceneRenderer(), {}, [], threading.Event()
        self.go.set()

    def render_frame(self, *bodies, **options):
        shot = self.renderer.render_frame(*bodies, **options)
        self.masks[shot.t] = shot.detections
        return replace(shot, detections=None)

    def segment(self, observation, prompts):
        self.calls.append(prompts)
        assert self.go.wait(30)
        return self.masks[observation.t]


def update_until_masks_arrive(monitor, make_observation):
    for _ in range(3000):
        time.sleep(0.01)
        verdict = monitor.update(make_observation())
        if monitor.late_masks:
            return verdict
    pytest.fail("the segmenter's masks did not arrive")


def test_the_segmenter_is_idle_while_depth_confirms_the_memory():
    oracle = OracleSegmenter()
    monitor = Monitor(PLAN, oracle)
    verdicts = [monitor.update(oracle.render_frame(basket(), OUTSIDE)) for _ in range(20)]
    assert len(oracle.calls) == 2 and all(verdict.objects["ball"].visible for verdict in verdicts)
    assert oracle.calls[0][0].box is None and oracle.calls[1][0].box is not None
    verdicts = [monitor.update(oracle.render_frame(basket(), INSIDE)) for _ in range(8)]
    assert verdicts[-1].status == "done" and 3 <= len(oracle.calls) <= 5


def test_depth_corrects_drifting_odometry_between_masks():
    oracle = OracleSegmenter()
    monitor = Monitor(PLAN, oracle)
    for step in range(15):
        shot = oracle.render_frame(basket(), OUTSIDE, base=make_planar_frame(y=0.004 * step))
        state = monitor.update(replace(shot, T_world_base=make_planar_frame(y=0.006 * step))).objects["ball"]
    assert len(oracle.calls) == 2
    assert np.linalg.norm(state.box.centre - (OUTSIDE.centre - (0, 0.056, 0))) < 0.01


def test_an_object_that_is_removed_between_masks_is_not_confirmed():
    oracle = OracleSegmenter()
    monitor = Monitor(PLAN, oracle)
    assert [monitor.update(oracle.render_frame(basket(), INSIDE)) for _ in range(5)][-1].status == "done"
    assert monitor.update(oracle.render_frame(basket())).status == "uncertain"


def test_late_masks_are_lifted_with_their_own_frames_depth_and_pose():
    oracle = OracleSegmenter()
    oracle.go.clear()
    monitor = Monitor(PLAN, oracle, background=True)
    for step in range(5):  # The base walks and turns while the segmenter works, and the loop does not wait.
        base = make_planar_frame(-0.03 * step, 0.03 * step, yaw=-0.05 * step)
        assert monitor.update(oracle.render_frame(basket(), OUTSIDE, base=base)).objects["ball"].box is None
    oracle.go.set()
    state = update_until_masks_arrive(monitor, lambda: oracle.render_frame(basket(), OUTSIDE, base=base)).objects[
        "ball"
    ]
    assert state.visible and state.box.centre == pytest.approx(
        np.linalg.solve(base, [*OUTSIDE.centre, 1])[:3], abs=0.008
    )


def test_late_masks_do_not_bring_back_what_has_gone_since():
    oracle = OracleSegmenter()
    oracle.go.clear()
    monitor = Monitor(PLAN, oracle, background=True)
    monitor.update(oracle.render_frame(basket(), INSIDE))
    monitor.update(oracle.render_frame(basket()))
    oracle.go.set()
    verdict = update_until_masks_arrive(monitor, lambda: oracle.render_frame(basket()))
    assert verdict.status == "uncertain" and verdict.objects["ball"].gone


def test_depth_does_not_confirm_a_knocked_object_that_masks_no_longer_find():
    oracle, stand_in = OracleSegmenter(), replace(INSIDE, query=None)
    monitor = Monitor(PLAN, oracle)
    monitor.update(oracle.render_frame(basket(), INSIDE, hands=AWAY))
    for _ in range(3):  # Behind a board, a hand swaps it for something of the same shape.
        monitor.update(
            oracle.renderer.render_frame(basket(), stand_in, make_occluder(INSIDE), hands=hand(INSIDE, False))
        )
    verdicts = [monitor.update(oracle.render_frame(basket(), stand_in, hands=AWAY)) for _ in range(8)]
    assert {verdict.status for verdict in verdicts} == {"uncertain"}


def test_prompt_kind_says_whether_depth_shows_the_object():
    oracle = OracleSegmenter()
    monitor = Monitor(PLAN, oracle, every_frame=True)
    for item in (OUTSIDE, OUTSIDE, INSIDE):
        monitor.update(oracle.render_frame(basket(), item))
    kinds = [[prompt.kind for prompt in prompts] for prompts in oracle.calls]
    assert kinds == [["initial", "initial"], ["located", "located"], ["predicted", "located"]]


def test_object_moving_towards_camera_is_segmented_at_once():
    oracle = OracleSegmenter()
    monitor = Monitor(PLAN, oracle)
    assert [monitor.update(oracle.render_frame(basket(), INSIDE)) for _ in range(6)][-1].status == "done"
    x, y, z = INSIDE.centre + 0.3 * ((0, 0, 1.3) - INSIDE.centre)
    lifted = INSIDE.at(x, y, z - INSIDE.centre[2] + INSIDE.lift)
    verdicts = [monitor.update(oracle.render_frame(basket(), lifted)) for _ in range(8)]
    assert "done" not in {verdict.status for verdict in verdicts[2:]}


@pytest.mark.parametrize(("options", "is_every_frame"), [((), True), (("--segment", "on-demand"), False)])
@pytest.mark.parametrize("output_name", ["out", "clip"])
def test_verify_stores_masks_for_a_run_without_model(
    tmp_path, monkeypatch, potvla_json, output_name, options, is_every_frame
):
    oracle, writer, task = OracleSegmenter(), RecordingWriter(tmp_path / "clip"), tmp_path / "task.yaml"
    for item in [OUTSIDE] * 6 + [INSIDE] * 6:
        writer.add(oracle.render_frame(basket(), item))
    task.write_text(plan_text(PLAN))
    source = (tmp_path / "clip" / "recording.json").read_bytes()
    monkeypatch.setattr(segmentation, "create_segmenter", lambda *_: oracle)
    output = tmp_path / output_name
    for _ in range(2):
        oracle.calls.clear()
        first = potvla_json("verify", task, tmp_path / "clip", "--segmenter", "sam2", "--out", output, *options)
    assert first[0] == 0 and (len(oracle.calls) == 12) == is_every_frame
    assert (tmp_path / "clip" / "recording.json").read_bytes() == source
    monkeypatch.setattr(segmentation, "create_segmenter", None)
    stored = output if output_name == "out" else output / "segmented"
    assert potvla_json("verify", task, stored, "--out", output)[:2] == first[:2]
    assert (output / "segmented" / "recording.json").exists()


@pytest.mark.parametrize("option", [("--model", "x"), ("--detector-model", "x"), ("--segment", "on-demand")])
def test_segmenter_option_without_segmenter_is_rejected(option, capfd):
    assert main(["verify", "chip-box-to-basket", "builtin:example", *option]) == 2
    assert f"{option[0]} requires --segmenter" in capfd.readouterr().err
