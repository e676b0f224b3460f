"""The loop in the simulator: how it ends, and what it leaves behind."""

import signal
from dataclasses import replace

import numpy as np
import pytest

from potvla import read_recording
from potvla.action import ActionChunk
from potvla.bench.task_registry import find_plan
from potvla.bench.teachers.teacher import Teacher
from potvla.bench.trial import Trial, TrialConfig
from potvla.bench.variants import VariantPolicy
from potvla.cli.run import run_trial
from potvla.robots.sim.robot import SimRobot

TASK = "two-balls-to-basket"
SETUP = TrialConfig(find_plan(TASK), TASK, 1)


class Misbehaving(Teacher):
    def __init__(self, fault):
        self.fault = fault

    def predict_chunk(self, request):
        chunk = super().predict_chunk(request)
        return self.fault(chunk) or chunk if request.observation.t > 0.5 else chunk


class Slow:
    """Stands still in chunks of four seconds, and notes when it is asked."""

    def __init__(self):
        self.asked = []

    def predict_chunk(self, request):
        self.asked.append(request.observation.t)
        return ActionChunk(
            np.tile(request.command.joints, (40, 1)), np.zeros((40, 3)), np.full(40, request.command.base_height), 0.1
        )


@pytest.fixture
def sent(monkeypatch):
    commands, send = [], SimRobot.send
    monkeypatch.setattr(SimRobot, "send", lambda robot, command: (commands.append(command), send(robot, command)))
    return commands


def with_subtasks(setup, **changes):
    subtasks = tuple(subtask.model_copy(update=changes) for subtask in setup.plan.subtasks)
    return replace(setup, plan=setup.plan.model_copy(update={"subtasks": subtasks}))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda chunk: replace(chunk, joints=chunk.joints * np.nan), "NaN"),
        (lambda chunk: 1 / 0, "raised ZeroDivisionError"),
        (lambda chunk: "go left", "ActionChunk"),
        (lambda chunk: signal.raise_signal(signal.SIGINT), "Ctrl-C"),
    ],
    ids=["nan", "exception", "no chunk", "ctrl-c"],
)
def test_fault_stops_robot_and_saves_run(tmp_path, sent, potvla_json, fault, cause):
    answer = run_trial(SETUP, VariantPolicy(Misbehaving(fault), None), tmp_path, False)
    assert (answer.code, answer.data["status"], answer.data["reason"]) == (1, "failed", "safety_stop")
    assert cause in answer.data["detail"] and cause in (tmp_path / "report.html").read_text()
    assert len(sent) == 31 and sent[-2].base_velocity.any()
    assert not sent[-1].base_velocity.any() and (sent[-1].joints == sent[-2].joints).all()
    assert len(read_recording(tmp_path)) == 5
    _, verified, _ = potvla_json("verify", tmp_path / "task.yaml", tmp_path)
    assert (verified["status"], verified["reason"]) == ("failed", "safety_stop")


def test_frozen_camera_stops_robot(sent):
    trial = Trial(SETUP)
    first = trial.robot.observe()
    trial.robot.observe = lambda: replace(first, t=trial.world.time)
    result, success = trial.run(Teacher())
    assert (result.status, success) == ("failed", False) and "old frame" in result.detail and result.seconds < 2
    assert not any(command.base_velocity.any() for command in sent[20:])


def test_displacement_interrupts_chunk():
    policy, trial = Slow(), Trial(with_subtasks(SETUP, horizon=40, timeout_s=3.5, on_failure={}))
    pushed = []

    def listen(observation, verdict):
        if verdict.t == 2.0:
            nearest_left = max((0, 1), key=lambda prop: trial.world.get_prop_pose(prop)[1, 3])
            trial.perturbations.start_push(nearest_left)
        pushed.extend([verdict.t] * (verdict.status == "uncertain"))

    trial.run(policy, listen)
    assert policy.asked[0] == 0.0 and 2.0 < policy.asked[1] <= 2.8 and policy.asked[1] == pushed[0]


def test_missing_object_fails_after_search(sent):
    setup = with_subtasks(SETUP, timeout_s=6.0, on_failure={})
    objects = setup.plan.objects | {"ball_1": setup.plan.objects["ball_1"].model_copy(update={"query": "unicorn"})}
    policy, recoveries = Slow(), []
    trial = Trial(replace(setup, plan=setup.plan.model_copy(update={"objects": objects})))
    result, success = trial.run(policy, lambda _, verdict: recoveries.append(verdict.recovery))
    assert (result.status, result.reason, success) == (
        "failed",
        "timeout",
        False,
    ) and "ball_1 has not been seen" in result.detail
    assert (
        "reobserve" in recoveries and max(policy.asked) <= 2.0 and any(command.base_velocity.any() for command in sent)
    )


def test_done_requires_confirmation_period(sent):
    verdicts = []
    result, success = Trial(SETUP).run(Teacher(), lambda _, verdict: verdicts.append(verdict))
    first_done = verdicts[1 + max(index for index, verdict in enumerate(verdicts) if verdict.status != "done")]
    assert (result.status, success) == ("done", True) and 0.75 <= result.seconds - first_done.t < 1.0
    assert not any(command.base_velocity.any() for command in sent[-15:])


def test_goal_violated_during_confirmation_is_not_done():
    trial, done = Trial(with_subtasks(SETUP, retries=0)), []

    def spill(_, verdict):
        if verdict.status == "done" and not done:
            done.append(verdict.t)
            ball = trial.world.model.body("prop0")
            trial.world.data.qpos[trial.world.model.jnt_qposadr[ball.jntadr[0]] + 1] += 0.4

    result, success = trial.run(Teacher(), spill)
    assert done and (result.status == "done") == success and result.seconds > done[0] + 1.0


def test_frozen_camera_during_confirmation_ends_run():
    trial = Trial(SETUP)

    def freeze(observation, verdict):
        if verdict.status == "done":
            trial.robot.observe = lambda: replace(observation, t=trial.world.time)

    result, _ = trial.run(Teacher(), freeze)
    assert result.status == "failed" and "old frame" in result.detail


def test_schedule_reports_done_without_verifier():
    result, success = Trial(SETUP).run(Slow(), schedule={"pick": 0.4, "place": 0.6})
    assert (result.status, result.seconds, success) == ("done", 2.0, False)
