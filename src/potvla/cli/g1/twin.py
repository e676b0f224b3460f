import gc
import math
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from queue import SimpleQueue
from typing import Any

import numpy as np

from potvla.bench import scoring
from potvla.bench.task_registry import find_plan
from potvla.bench.trial import Trial, TrialConfig
from potvla.cli.g1.arguments import Twin
from potvla.cli.output import CommandResult, print_status
from potvla.errors import PotvlaError
from potvla.net.rpc import serve_in_thread
from potvla.robots.g1 import twin
from potvla.robots.g1.config import G1Config
from potvla.robots.sim import sensor_noise
from potvla.robots.sim.world import World

_CALIBRATION, _BALL_SCENE = "calibration", "two-balls-to-basket"


def run_command(command: Twin) -> CommandResult:
    if not 64 <= command.width <= 640:
        raise PotvlaError(f"--width: expected 64 to 640, got {command.width}")
    scene = _BALL_SCENE if command.scene == _CALIBRATION else command.scene
    plan = find_plan(scene)
    trial = Trial(TrialConfig(plan, scene, command.seed))
    layout = replace(trial.world.scene, robot=(-1.0, 0.0, 0.0)) if command.scene == _CALIBRATION else trial.world.scene
    world = World(layout, command.legs, compensate_sway=False)
    T_nominal_cam = sensor_noise.sample_extrinsic_error(
        trial.rng, command.camera_error[0], math.radians(command.camera_error[1])
    )
    robot = twin.Twin(
        world, G1Config(interface=command.interface, domain=command.domain), trial.rng, command.width, T_nominal_cam
    )
    robot.set_faults(command.faults)
    if command.scene == _CALIBRATION:
        twin.hold_ball(robot)
    score_requests: SimpleQueue[Future[bool]] = SimpleQueue()

    def get_ground_truth(_: Any) -> dict[str, Any]:
        score_requests.put(success := Future[bool]())
        return {"success": success.result(10), "T_torso_cam": robot.T_torso_cam, "T_world_base": world.T_world_base}

    with (
        serve_in_thread({**robot.endpoints, "truth": get_ground_truth}, "127.0.0.1", command.port) as address,
        suppress(KeyboardInterrupt),
    ):
        options = f"--interface {command.interface} --domain {command.domain} --camera {address}"
        gc.freeze()  # A full garbage collection would stall the state topics.
        print_status(f"The twin is up: {options}. Ctrl-C ends it.")
        while True:
            robot.step_in_real_time()
            if not score_requests.empty():
                score_requests.get().set_result(
                    scoring.Scorer(world, plan).evaluate_success(replace(robot.command, base_velocity=np.zeros(3)))
                )
    return CommandResult({"seconds": world.time}, "")
